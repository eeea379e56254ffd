"""Whether the words beside a yes restate the plan that was shown, or change it.

Only the plan as shown can run, so a reply need not match it word for word. It must not name
another action or detail, swap the sides of a move, or pick a part.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise, permutations

from agent_runtime.core.language import ACTIONS, CURRENCIES, Word

_Words = Sequence[Word]
_DETAILS = ("detail", "unknown")
_THINGS = ("thing", "item")
_OTHERS = set(ACTIONS) - {"cancel"}
_MOVES = {"change", "exchange", "upgrade", "downgrade"}
# What customers call an action besides its name: "go ahead with the return" for a refund.
_ALSO_CALLED = {
    "book": {"pay"},
    "change": {"exchange", "upgrade", "downgrade"},
    "downgrade": {"change"},
    "exchange": {"change"},
    "refund": {"send_back"},
    "send_back": {"refund"},
    "upgrade": {"change"},
}
_ID = re.compile(r"[a-z]+\d\w*")
# Patterns of roles: "return the desk lamp and the bag", or "the keyboard exchange".
_NAME = "(?:unknown ){1,3}"
_NAMES = f"(?:article )+{_NAME}(?:(?:joiner )+(?:article )*{_NAME})*"
_NAMED = re.compile(f"action {_NAMES}|{_NAMES}action")


class Shown:
    """A plan as the customer saw it, one line an action."""

    def __init__(self, lines: Sequence[_Words]) -> None:
        self._lines = [line for line in lines if line]
        self._words = [word for line in lines for word in line]
        self._details = _texts(self._words, *_DETAILS)
        self._amounts = {text for text in self._details if text[0] in CURRENCIES}
        self._details |= {amount[1:] for amount in self._amounts}  # "40" repeats "$40".
        self._actions = set(_actions(self._words))
        # "Cancel it" calls off a line that opens with another verb: "Book it, free to cancel".
        if not any("cancel" in _actions(ln) and ln[0].role not in _OTHERS for ln in lines):
            self._actions.discard("cancel")
        if self._amounts and "refund" not in self._actions:
            self._actions.add("pay")
        self._size = sum(map(_count_items, self._lines))

    def is_restated(self, answer: _Words) -> bool:
        return (
            self.covers(answer)
            and self._names_fit(answer)
            and not self._adds(answer)
            and not self._reverses(answer)
            and not self._picks(answer)
        )

    def covers(self, words: _Words) -> bool:
        """Whether the plan has every number, listed detail and action in these words."""
        nouns = {noun for action in self._actions for noun in _ALSO_CALLED.get(action, ())}
        if not self._actions:
            nouns = {"change"}
        return _texts(words, "detail") <= self._details and all(
            role in self._actions or (role in nouns and before in ("article", "filler", "unknown"))
            for before, role in pairwise(["pause", *(word.role for word in words)])
            if role in ACTIONS
        )

    def answers(self, asides: _Words) -> bool:
        """As `covers`, but anyone may ask about a refund, or where another order is."""
        if not _actions(asides) and not _texts(asides, "target"):
            asides = [word for word in asides if not _ID.fullmatch(word.text)]
        return self.covers([word for word in asides if word.role != "refund"])

    def _names_fit(self, answer: _Words) -> bool:
        """Unlisted words must repeat the plan, or name each item that it gives only by number."""
        if _texts(answer, "unknown") <= self._details:
            return True
        if _texts(self._words, "unknown") or not _texts(self._words, "item"):
            return False
        shape = "".join(
            "action " if role in ACTIONS else "joiner " if text == "," else f"{role} "
            for role, text in answer
        )
        rest = _NAMED.sub("", shape)
        return "unknown" not in rest and len(re.findall(_NAME, shape)) == self._size

    def _adds(self, answer: _Words) -> bool:
        """Whether the reply miscounts ("both" of one thing), or adds: "yes, and the ticket"."""
        steps = pairwise(word for word in answer if word.role != "article")
        joined = _texts([word for before, word in steps if before.role == "joiner"], *_THINGS)
        miscounts = _texts(answer, "every" if self._size < 2 else "single")
        return bool(miscounts) or not joined <= _texts(self._words, *_THINGS)

    def _reverses(self, answer: _Words) -> bool:
        """Whether the reply asks for what the plan does away with."""
        acts = set(_actions(answer))
        if "cancel" in self._actions - acts and _texts(answer, *_THINGS):
            return True  # "Go ahead with the order"
        if "exchange" in self._actions - acts and acts & {"refund", "send_back"}:
            return True  # "Refund it", where only the difference in price is refunded
        moves = [pair for ln in self._lines if _MOVES & {*_actions(ln)} for pair in _sides(ln)]
        new = {word for word, side in moves if side == "target"}
        old = {word for word, side in moves if side in ("object", "source")} - new if new else ()
        # To a change from economy to business: "change it to economy", or "yes, economy".
        return any(
            side == "target" or (side != "source" and not _actions(clause))
            for clause in _split(answer, lambda word: word.role == "pause")
            for word, side in _sides(clause)
            if word in old and word.role in _DETAILS
        )

    def _picks(self, answer: _Words) -> bool:
        """Whether the reply chooses among the plan's amounts, items or lines, or mixes lines."""
        said = _mentions(answer)
        said |= {amount for amount in self._amounts if amount[1:] in said}
        numbers = self._amounts or {text for text in self._details if text.isdecimal()}
        lines = [_mentions(line) for line in self._lines]
        choices = [lines, [{number} for number in numbers]]
        choices += [items for line in self._lines for items in _lists(line)]
        parts = _split(answer, lambda word: word.role in ("joiner", "pause"))
        mixes = not all(_within_one(_mentions(part), lines) for part in parts)
        return mixes or any(_favours(said, options) for options in choices)


def _texts(words: _Words, *roles: str) -> set[str]:
    return {word.text for word in words if word.role in roles}


def _actions(words: _Words) -> list[str]:
    return [word.role for word in words if word.role in ACTIONS]


def _mentions(words: _Words) -> set[str]:
    return {*_actions(words), *_texts(words, *_THINGS, *_DETAILS)}


def _split(words: _Words, divides: Callable[[Word], bool]) -> list[_Words]:
    return [list(run) for is_divider, run in groupby(words, divides) if not is_divider]


def _favours(said: set[str], options: Sequence[set[str]]) -> bool:
    """To say more of one option than of another ("yes, A1001") may be to choose between them."""
    return any(a < b for a, b in permutations({frozenset(said & one) for one in options}, 2))


def _within_one(said: set[str], lines: Sequence[set[str]]) -> bool:
    shared = [said & line for line in lines]
    return not lines or set().union(*shared) in shared


def _sides(words: _Words) -> Iterator[tuple[Word, str | None]]:
    """Each word, and whether it is an action's object, or comes after "from" or "to"."""
    side = None
    for word in words:
        is_stop = word.role == "pause" and word.text not in ",:"
        if word.role in ACTIONS or word.text == ";":
            side = "object"
        elif word.role in ("source", "target"):
            side = word.role
        elif is_stop or word.role in ("link", "yes", "wish"):
            side = None
        yield word, side


def _lists(line: _Words) -> Iterator[list[set[str]]]:
    """What a line lists: details divided by commas and "and", or parts divided by semicolons."""
    items: list[set[str]] = [set()]
    for role, text in [*line, Word("pause", ".")]:
        if role == "joiner" or text in (",", "、"):
            items.append(set())
        elif role in _DETAILS and text[0] not in CURRENCIES:
            items[-1].add(text)
        elif role != "symbol" and (items[-1] or role not in ("article", *_THINGS)):
            # What stands before a colon is a label: "color: red, size: 9".
            yield [item for item in (items[:-1] if text == ":" else items) if item]
            items = [set()]
    # A part goes by its first details, since the last part runs on into the rest of the line.
    parts = _split(line, lambda word: word.text == ";")
    runs = (_split(part, lambda word: word.role not in _DETAILS) for part in parts)
    yield [_texts(run[0], *_DETAILS) for run in runs if run]


def _count_items(line: _Words) -> int:
    # The commas of a new address divide no items.
    acted_on = [Word("link", "") if side == "target" else word for word, side in _sides(line)]
    return max(1, *map(len, _lists(acted_on)))
