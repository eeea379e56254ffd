"""The runtime's own reading of a customer's reply. It needs no model, and trusts none.

A reply agrees when it holds a yes, has no cue of refusal, condition or doubt anywhere, and the
rest is remarks, requests for information, or the plan restated (see restatement.py). A clause
that is none of these costs one more question, and never a payment.
"""

import re
from collections.abc import Sequence
from enum import StrEnum
from functools import cached_property, lru_cache
from itertools import pairwise

from agent_runtime.core.language import ACTIONS, PAUSES, SYLLABLES, Language, Lexicon, Word, tokens
from agent_runtime.core.restatement import Shown

MAX_PLAIN_LENGTH = 100
MAX_AGREEMENT_LENGTH = 1_000
_MAX_REMEMBERED = 1_000


class Plain(StrEnum):
    """What a message means when it means one thing only."""

    YES = "yes"
    NO = "no"
    WITHDRAW = "withdraw"
    PERSON = "person"


_REFUSING = {"no", "withdraw", "refusal"}
_CUES = {"hedge", "regret", "symbol", *_REFUSING}
_POLITE = {"courtesy", "pause"}
_APART = {"yes", "okay", "wish", "joiner", *_POLITE}
_BEFORE_YES = {"filler", *_APART}
_UNFINISHED = {"article", "link", "joiner", "source", "target", "wish"}
# For each meaning: the roles that carry it, and the others that may stand beside them.
_PLAIN = (
    (Plain.YES, {"yes", "okay"}, _POLITE),
    (Plain.NO, {"no"}, {"regret", *_POLITE}),
    (Plain.WITHDRAW, {"withdraw"}, {"no", "regret", *_POLITE}),
    (Plain.PERSON, {"person"}, {"no", "regret", "question", *_POLITE}),
)
_ASCII_PAUSES = bytes.maketrans(b",.!;:-~?_", b" " * 9)


class Reader:
    """Reads in all its languages at once. The word lists are compiled on first use."""

    def __init__(self, languages: Sequence[Language]) -> None:
        self._languages = tuple(languages)

    @cached_property
    def _lexicon(self) -> "_Lexicon":
        return _compile(self._languages)

    def plain(self, text: str) -> Plain | None:
        """The meaning of a message that is one stock answer and courtesy, and nothing else."""
        lexicon = self._lexicon
        if len(text) > MAX_PLAIN_LENGTH:
            return None
        if text in lexicon.answers:
            return lexicon.answers[text]
        if not lexicon.may_be_plain(text):
            return None
        roles = {word.role for word in lexicon.read(text)}
        fitting = (it for it, carry, others in _PLAIN if roles & carry and roles - carry <= others)
        meaning = next(fitting, None)
        # Only stock words get here, so nothing personal is kept.
        if len(lexicon.answers) < _MAX_REMEMBERED:
            lexicon.answers[text] = meaning
        return meaning

    def agrees(self, text: str, summary: str) -> bool:
        """Whether the message is a yes to the whole plan, with no refusal, condition or change.

        `summary` is the plan as it was shown, one line an action.
        """
        if len(text) > MAX_AGREEMENT_LENGTH:
            return False
        words = self._lexicon.read(text)
        answer, remarks, asides = _divide(words)
        if (
            any(word.role in _CUES for word in words)
            or any(word.role in ("question", "aside_word") for word in answer + remarks)
            or not (_says_yes(answer) and _is_whole(answer))
        ):
            return False
        shown = Shown([self._lexicon.read(line) for line in summary.splitlines()])
        return shown.is_restated(answer) and shown.covers(remarks) and shown.answers(asides)

    def refuses(self, text: str) -> bool:
        """Whether the message holds any wording of refusal or withdrawal."""
        roles = {word.role for word in self._lexicon.read(text)}
        return not roles.isdisjoint({"cancel", *_REFUSING})


class _Lexicon(Lexicon):
    def __init__(self, languages: Sequence[Language]) -> None:
        super().__init__(languages)
        self.answers: dict[str, Plain | None] = {}
        roles = {role for _, carriers, others in _PLAIN for role in carriers | others}
        keys = (key for key, word in self.words.items() if word.role in roles)
        self._plain_tokens = {"?", *PAUSES}.union(*keys)
        self._plain_bytes = {token.encode() for token in self._plain_tokens}
        letters = re.escape("".join(token for token in self._plain_tokens if len(token) == 1))
        self._other_syllable = re.compile(f"[{SYLLABLES}](?<![{letters}])")

    def may_be_plain(self, text: str) -> bool:
        """A quick look that rules out nearly every ordinary message."""
        if (straight := text.replace("’", "'")).isascii():
            words = straight.encode().lower().translate(_ASCII_PAUSES, b"'`").split()
            return self._plain_bytes.issuperset(words)
        return not self._other_syllable.search(text) and self._plain_tokens.issuperset(tokens(text))


_compile = lru_cache(maxsize=16)(_Lexicon)


def _divide(words: list[Word]) -> tuple[list[Word], list[Word], list[Word]]:
    """The answer, the remarks, and the requests for information.

    The last two run from a listed opening to the end of the clause. The answer keeps the opening.
    """
    answer: list[Word] = []
    others: dict[str, list[Word]] = {"remark": [], "aside": []}
    part = answer
    for word in words:
        if word.role in ("pause", "joiner", "wish", *others):
            answer.append(word)
            part = others.get(word.role, answer)
        else:
            part.append(word)
            part = answer if word.role == "question" else part
    return answer, others["remark"], others["aside"]


def _says_yes(answer: list[Word]) -> bool:
    roles = ["pause", *(word.role for word in answer)]
    if any(role == "yes" and before in _BEFORE_YES for before, role in pairwise(roles)):
        return True
    # "OK, how long will it take?" is still deciding, and "OK, I understand" only listens.
    restates = "aside" not in roles and any(role in ACTIONS for role in roles)
    return "okay" in roles and (restates or _APART.issuperset(roles))


def _is_whole(answer: list[Word]) -> bool:
    """Whether no word is left hanging, or is used in another sense than the listed one."""
    roles = [word.role for word in answer]
    content = [*(role for role in roles if role not in _POLITE), "end"]
    return (
        "person" not in roles
        # "Correct" is a yes, and "correct the order" is not.
        and all(b in _APART or b in ACTIONS for a, b in pairwise(roles) if a == "okay")
        and all(b == "aside" for a, b in pairwise(content) if a == "also")
        # "Yes, and": the rest is still being typed.
        and not any(a in _UNFINISHED for a, b in pairwise(content) if b == "end")
    )
