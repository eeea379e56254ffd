"""The runtime's own reading of a customer's reply. It needs no model, and trusts none.

A reply agrees only if every word of it is accounted for: a language lists it as harmless, or it
repeats the plan. So wording that nobody foresaw costs one more question, and never a payment.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import cached_property, lru_cache
from itertools import permutations
from typing import NamedTuple

from agent_runtime.core.language import ACTIONS, ROLES, Language

MAX_PLAIN_LENGTH = 100
MAX_AGREEMENT_LENGTH = 1_000
_MAX_REMEMBERED = 1_000


class Plain(StrEnum):
    """What a message means when it means one thing only."""

    YES = "yes"
    NO = "no"
    WITHDRAW = "withdraw"
    PERSON = "person"


_YES = {"yes", "okay", "naming"}
_REFUSING = {"no", "withdraw", "refusal"}
_POLITE = {"courtesy", "pause"}
_HARMLESS = {"filler", "thing", "source", "target", *_POLITE}
_DETAILS = {"unknown", "term"}
# For each meaning: the roles that carry it, and the others that may stand beside them.
_PLAIN = (
    (Plain.YES, {"yes", "okay"}, _POLITE),
    (Plain.NO, {"no"}, {"regret", *_POLITE}),
    (Plain.WITHDRAW, {"withdraw"}, {"no", "regret", *_POLITE}),
    (Plain.PERSON, {"person"}, {"no", "regret", "question", *_POLITE}),
)
# Customers choose between these, so the name of one never stands for a plan to do the other.
_RIVALS = (
    *({"cancel", other} for other in ACTIONS if other not in ("cancel", "refund", "send_back")),
    {"refund", "exchange"},
    {"refund", "pay"},
    {"send_back", "exchange"},
    {"upgrade", "downgrade"},
)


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
        if known := lexicon.answers.get(text):
            return known
        if not lexicon.may_be_plain(text):
            return None
        roles = {word.role for word in lexicon.read(text)}
        for meaning, carriers, others in _PLAIN:
            if roles & carriers and roles - carriers <= others:
                # Only stock phrases get here, so nothing personal is kept.
                if len(lexicon.answers) < _MAX_REMEMBERED:
                    lexicon.answers[text] = meaning
                return meaning
        return None

    def agrees(self, text: str, summary: str) -> bool:
        """Whether the message is a yes to the whole plan, with no refusal, condition or change.

        `summary` is the plan as it was shown, one line an action.
        """
        if len(text) > MAX_AGREEMENT_LENGTH:
            return False
        words = self._lexicon.read(text)
        cut = next((i for i, w in enumerate(words) if w.role in ("also", "aside")), len(words))
        answer, aside = words[:cut], words[cut:]
        lines = [self._lexicon.read(_BULLET.sub("", line)) for line in summary.splitlines()]
        plan = [line for line in lines if line]
        # "OK, how long will it take?" is still deciding. "Yes, how long will it take?" is not.
        needed = _YES - {"okay"} if aside else _YES
        return (
            any(word.role in needed for word in answer)
            and _all_known(answer, len(plan))
            and _same_actions(answer, plan)
            and _same_details(answer, plan)
            and _whole_plan(answer, plan)
            and _only_asks(aside, plan)
        )

    def refuses(self, text: str) -> bool:
        """Whether the message holds any wording of refusal or withdrawal."""
        roles = {word.role for word in self._lexicon.read(text)}
        return not roles.isdisjoint({"cancel", *_REFUSING})


class _Word(NamedTuple):
    """A listed phrase or a lone token. The role of a word for an action is that action."""

    role: str
    text: str


_Words = Sequence[_Word]


def _all_known(answer: _Words, plan_length: int) -> bool:
    allowed = {*_YES, *_HARMLESS, *_DETAILS, *ACTIONS, *(["every"] if plan_length > 1 else [])}
    roles = ["pause", *(word.role for word in answer), "pause"]
    apart = _YES | _POLITE
    return allowed.issuperset(roles) and all(
        # "Correct" is a yes, and "correct the amount" is not.
        before in apart and (after in apart or after in ACTIONS)
        for before, role, after in zip(roles, roles[1:], roles[2:], strict=False)
        if role == "okay"
    )


def _actions(words: _Words) -> list[str]:
    return [word.role for word in words if word.role in ACTIONS]


def _same_actions(answer: _Words, plan: Sequence[_Words]) -> bool:
    planned = {action for line in plan for action in _actions(line)}
    # "Cancel it" calls a plan off, unless cancelling is what the plan is mainly about.
    if not any(_actions(line)[:1] == ["cancel"] for line in plan):
        planned.discard("cancel")
    said = set(_actions(answer))
    previous = "pause"
    for role, _ in answer:
        if previous == "naming" and role == "thing" and "cancel" in planned:
            return False  # "Go ahead with the order" may mean: do not cancel it.
        if role in ACTIONS and role not in planned:
            # "Go ahead with the return" is the customer's own name for a refund.
            is_name = previous == "naming" and len(said) == len(plan) == 1
            if not is_name or any({role, action} in _RIVALS for action in planned):
                return False
        previous = role
    return True


def _details(words: _Words) -> Iterator[tuple[str, str | None]]:
    """Each detail, and its side if "from" or "to" comes before it in its clause."""
    side = None
    for role, text in words:
        if role in ("source", "target"):
            side = role
        elif role == "pause":
            side = None
        elif role in _DETAILS:
            yield text, side


def _same_details(answer: _Words, plan: Sequence[_Words]) -> bool:
    shown = [detail for line in plan for detail in _details(line)]
    amounts = {text for text, _ in shown if _is_amount(text)}
    said = list(_details(answer))
    # "40" repeats "$40".
    bare = {text[1:]: text for text in amounts}
    said = [(bare.get(text, text), side) for text, side in said]
    # Picking one of several amounts is a change: "Refund $20 of the $40 paid", "yes, $40".
    if (repeated := amounts.intersection(text for text, _ in said)) and repeated != amounts:
        return False
    if len(plan) == 1:
        said = [detail for detail in said if len(amounts) > 1 or detail[0] not in amounts]
    has_sides = any(side for _, side in shown)
    # One pass over the plan, so details in another order do not match: they may be swapped.
    ahead = iter(shown)
    return all(
        any(
            text == shown_text
            and (side == shown_side or not has_sides or (side, shown_side) == (None, "target"))
            for shown_text, shown_side in ahead
        )
        for text, side in said
    )


def _whole_plan(answer: _Words, plan: Sequence[_Words]) -> bool:
    """To say more of one line than of another ("yes, A1001") may be to choose between them."""
    said = _mentions(answer)
    of_each = {frozenset(said & _mentions(line)) for line in plan}
    return not any(one < other for one, other in permutations(of_each, 2))


def _mentions(words: _Words) -> set[str]:
    return {*_actions(words), *(w.text for w in words if w.role in _DETAILS or w.role == "thing")}


def _only_asks(aside: _Words, plan: Sequence[_Words]) -> bool:
    """Whether what follows the answer asks for information, which cannot alter the plan."""
    if not aside:
        return True
    opening = next((w.role for w in aside if w.role != "also" and w.role not in _POLITE), None)
    allowed = {"also", "aside", "aside_word", "question", *_HARMLESS}
    shown = {mention for line in plan for mention in _mentions(line)}
    # "Where is A1002?" is harmless. "Tell me when A1002 is refunded" is not.
    any_id = not _actions(aside) and not any(word.role == "target" for word in aside)
    return opening == "aside" and all(
        role in allowed
        or (role in ACTIONS and role in shown)
        or (role in _DETAILS and _ID.fullmatch(text) and (any_id or text in shown))
        for role, text in aside
    )


# Chinese and Korean are read a character at a time, since spaces do not divide their words.
_SYLLABLES = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"
_CURRENCIES = "$€£¥₩₹"
_LETTER = rf"[^\W{_SYLLABLES}]"
_TOKEN = re.compile(rf"[{_CURRENCIES}]?\d+(?:[.,:/-]\d+)*{_LETTER}*|#?{_LETTER}+|\.{{2,}}|\S|\n")
_NUMBER = re.compile(rf"[{_CURRENCIES}]?(?:\d+|\d{{1,3}}(?:,\d{{3}})+)(?:\.\d\d)?")
_ID = re.compile(r"[a-z]+\d\w*")
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s")
_IGNORED = re.compile(r"[\u00ad\u200b-\u200f\u2060\ufe0f\ufeff]|(?<=\w)['‘’ʼ`](?=\w)")
_PAUSES = frozenset(",.!;:-–—~。、\n")
_ASCII_PAUSES = bytes.maketrans(b",.!;:-~?", b" " * 8)
_PIECE = 256


def _is_amount(token: str) -> bool:
    return len(token) > 1 and token[0] in _CURRENCIES


def _tokens(text: str) -> list[str]:
    if not text.isascii():
        # Normalising takes quadratic time on a long run of accents, so it gets short pieces.
        pieces = (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))
        text = "".join(unicodedata.normalize("NFKC", piece) for piece in pieces)
    return _TOKEN.findall(_IGNORED.sub("", text).casefold().strip())


def _unlisted(token: str) -> _Word:
    if token in _PAUSES:
        return _Word("pause", token)
    if token == "?":
        return _Word("question", token)
    if _NUMBER.fullmatch(token):
        return _Word("unknown", token.replace(",", "").removesuffix(".00"))
    return _Word("unknown" if token[-1].isalnum() else "symbol", token.removeprefix("#"))


class _Lexicon:
    def __init__(self, languages: Sequence[Language]) -> None:
        self.answers: dict[str, Plain] = {}
        self._words: dict[tuple[str, ...], _Word] = {}
        self._beginnings: set[tuple[str, ...]] = set()
        self._plain_tokens = {"?", *_PAUSES}
        plain_roles = {role for _, carriers, others in _PLAIN for role in carriers | others}
        # The first role wins, so a refusal in one language beats a yes in another.
        for role in (*ROLES[: ROLES.index("term")], *ACTIONS, *ROLES[ROLES.index("term") :]):
            for phrase in (p for language in languages for p in language.phrases(role)):
                tokens = tuple(_tokens(phrase))
                self._words.setdefault(tokens, _Word(role, " ".join(tokens)))
                self._beginnings.update(tokens[:end] for end in range(1, len(tokens) + 1))
                if role in plain_roles:
                    self._plain_tokens.update(tokens)
        self._plain_bytes = {token.encode() for token in self._plain_tokens if token.isascii()}

    def may_be_plain(self, text: str) -> bool:
        """A quick look that rules out nearly every ordinary message."""
        if text.isascii():
            words = text.encode().lower().translate(_ASCII_PAUSES, b"'`").split()
            return self._plain_bytes.issuperset(words)
        return self._plain_tokens.issuperset(_tokens(text))

    def read(self, text: str) -> list[_Word]:
        """Divide a text into the longest listed phrases, and the tokens between them."""
        tokens = tuple(_tokens(text))
        # A mark that opens a message can strike it out or negate it: "~~yes~~", "!yes".
        words = [_Word("symbol", tokens[0])] if tokens and tokens[0] in _PAUSES else []
        start = 0
        while start < len(tokens):
            word, after = None, start + 1
            for end in range(start + 1, len(tokens) + 1):
                if (phrase := tokens[start:end]) not in self._beginnings:
                    break
                if phrase in self._words:
                    word, after = self._words[phrase], end
            words.append(word or _unlisted(tokens[start]))
            start = after
        return words


_compile = lru_cache(maxsize=16)(_Lexicon)
