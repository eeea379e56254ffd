"""The runtime's own reading of a customer's reply. It needs no model, and trusts none.

A reply agrees only if every word of it is accounted for: a language lists it as harmless, or it
repeats the plan. So wording that nobody foresaw costs one more question, and never a payment.
"""

import re
from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import cached_property, lru_cache
from itertools import pairwise, permutations

from agent_runtime.core.language import (
    ACTIONS,
    CURRENCIES,
    PAUSES,
    SYLLABLES,
    Language,
    Lexicon,
    Word,
    tokens,
)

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
_UNFINISHED = {"link", "joiner", "source", "target"}
_HARMLESS = {"filler", "thing", *_UNFINISHED, *_POLITE}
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
_MOVES = {"change", "exchange", "upgrade", "downgrade"}
_ID = re.compile(r"[a-z]+\d\w*")
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s")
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
        if aside and answer and answer[-1].role == "joiner":
            answer.pop()
        lines = [self._lexicon.read(_BULLET.sub("", line)) for line in summary.splitlines()]
        plan = [line for line in lines if line]
        # "OK, how long will it take?" is still deciding, and "OK, I understand" only listens.
        goes_on = aside or (_texts(answer, "filler", "thing") and not _actions(answer))
        needed = _YES - {"okay"} if goes_on else _YES
        return (
            any(word.role in needed for word in answer)
            and _all_known(answer, len(plan))
            and _same_actions(answer, plan)
            and _same_details(answer, plan)
            and _no_choice(answer, plan)
            and _whole_plan(answer, plan)
            and _only_asks(aside, plan)
        )

    def refuses(self, text: str) -> bool:
        """Whether the message holds any wording of refusal or withdrawal."""
        roles = {word.role for word in self._lexicon.read(text)}
        return not roles.isdisjoint({"cancel", *_REFUSING})


class _Lexicon(Lexicon):
    def __init__(self, languages: Sequence[Language]) -> None:
        super().__init__(languages)
        self.answers: dict[str, Plain] = {}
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
_Words = Sequence[Word]


def _all_known(answer: _Words, plan_length: int) -> bool:
    allowed = {*_YES, *_HARMLESS, *_DETAILS, *ACTIONS, *(["every"] if plan_length > 1 else [])}
    roles = ["pause", *(word.role for word in answer), "pause"]
    if next(role for role in reversed(roles) if role != "pause") in _UNFINISHED:
        return False  # "Yes, and": the rest is still being typed.
    apart = _YES | _POLITE
    return allowed.issuperset(roles) and all(
        # "Correct" is a yes, and "correct the amount" is not.
        before in apart and (after in apart or after in ACTIONS)
        for before, role, after in zip(roles, roles[1:], roles[2:], strict=False)
        if role == "okay"
    )


def _texts(words: _Words, *roles: str) -> set[str]:
    return {word.text for word in words if word.role in roles}


def _actions(words: _Words) -> list[str]:
    return [word.role for word in words if word.role in ACTIONS]


def _same_actions(answer: _Words, plan: Sequence[_Words]) -> bool:
    shown = {action for line in plan for action in _actions(line)}
    # "Cancel it" calls a plan off, unless cancelling is what the plan is mainly about.
    cancels = any(_actions(line)[:1] == ["cancel"] for line in plan)
    planned = shown if cancels else shown - {"cancel"}
    said = set(_actions(answer))
    things = _texts(answer, "thing")
    if cancels and things and "cancel" not in said:
        return False  # "Go ahead with the order" may mean: do not cancel it.
    steps = pairwise(word.role for word in answer if word.role != "link")
    adds = len(things) > 1 or ("joiner", "thing") in steps
    if adds and things.difference(*(_texts(line, "thing") for line in plan)):
        return False  # "Yes, and the ticket"
    for before, role in pairwise(["pause", *(word.role for word in answer)]):
        if role in ACTIONS and role not in planned:
            # "Go ahead with the return" is the customer's own name for a refund.
            is_name = before == "naming" and len(said) == len(plan) == 1
            has_rival = role not in shown and any({role, other} in _RIVALS for other in shown)
            if has_rival or not is_name:
                return False
    return True


def _details(words: _Words) -> Iterator[tuple[str, str | None]]:
    """Each detail, and its side if "from" or "to" comes before it in its clause."""
    side = None
    for role, text in words:
        if role in ("source", "target"):
            side = role
        elif role == "pause" or role in ACTIONS:
            side = None
        elif role in _DETAILS:
            yield text, side


def _same_details(answer: _Words, plan: Sequence[_Words]) -> bool:
    shown = [detail for line in plan for detail in _details(line)]
    amounts = {text for text, _ in shown if text[0] in CURRENCIES}
    numbers = amounts or {text for text, _ in shown if text.replace(".", "").isdecimal()}
    # "40" repeats "$40".
    bare = {text[1:]: text for text in amounts}
    said = [(bare.get(text, text), side) for text, side in _details(answer)]
    # Picking one of several amounts is a change: "Refund $20 of the $40 paid", "yes, $40".
    if (repeated := numbers.intersection(text for text, _ in said)) and repeated != numbers:
        return False
    if len(amounts) == len(plan) == 1:
        said = [(text, side) for text, side in said if text not in amounts]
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


def _no_choice(answer: _Words, plan: Sequence[_Words]) -> bool:
    """Whether the reply avoids picking among the details of one line."""
    said = _texts(answer, *_DETAILS)
    for line in plan:
        # "Exchange blue for red", "yes, blue"
        is_bare = not (_actions(answer) or _texts(answer, "thing", "term", "target"))
        if is_bare and _MOVES.intersection(_actions(line)) and said & _texts(line, "unknown"):
            return False
        # "Return the lamp and the bottle", "yes, the lamp"
        for items in _lists(line):
            if len({said.isdisjoint(item) for item in items if item}) > 1:
                return False
    return True


def _lists(line: _Words) -> Iterator[list[set[str]]]:
    """Each run of details, divided into items at its commas and at "and"."""
    items: list[set[str]] = [set()]
    for role, text in line:
        if role == "joiner" or text in (",", "、"):
            items.append(set())
        elif role in _DETAILS:
            items[-1].add(text)
        elif role != "symbol" and (items[-1] or role not in ("link", "thing")):
            yield items
            items = [set()]
    yield items


def _whole_plan(answer: _Words, plan: Sequence[_Words]) -> bool:
    """To say more of one line than of another ("yes, A1001") may be to choose between them."""
    said = _mentions(answer)
    of_each = {frozenset(said & _mentions(line)) for line in plan}
    return not any(one < other for one, other in permutations(of_each, 2))


def _mentions(words: _Words) -> set[str]:
    return {*_actions(words), *_texts(words, "thing", *_DETAILS)}


def _only_asks(aside: _Words, plan: Sequence[_Words]) -> bool:
    """Whether what follows the answer asks for information, which cannot alter the plan."""
    if not aside:
        return True
    opening = next((w.role for w in aside if w.role != "also" and w.role not in _POLITE), None)
    allowed = {"also", "aside", "aside_word", "question", *_HARMLESS}
    shown = {mention for line in plan for mention in _mentions(line)}
    # "Where is A1002?" is harmless. "Tell me when A1002 is refunded" is not.
    any_id = not _actions(aside) and not _texts(aside, "target")
    return opening == "aside" and all(
        role in allowed
        or (role in ACTIONS and role in shown)
        or (role in _DETAILS and (text in shown or (any_id and _ID.fullmatch(text))))
        for role, text in aside
    )
