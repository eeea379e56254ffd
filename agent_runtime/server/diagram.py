"""The table of states as boxes and arrows, with the path that one case took."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import hypot

from agent_runtime.core.journal import Entry
from agent_runtime.core.states import MOVES, State

HALF_WIDTH, HALF_HEIGHT = 46, 16

CENTRES: dict[State, tuple[float, float]] = {
    State.COLLECT: (68, 22),
    State.CONFIRM: (68, 112),
    State.EXECUTE: (68, 202),
    State.DONE: (68, 292),
    State.FAILED: (236, 112),
}


@dataclass
class Arrow:
    name: str
    start: tuple[float, float]
    end: tuple[float, float]
    taken: bool


def arrows(entries: Iterable[Entry]) -> list[Arrow]:
    taken = {entry.detail["move"] for entry in entries if entry.kind == "move"}
    return [Arrow(name, *_ends(*move), name in taken) for move, name in MOVES.items()]


def _ends(source: State, dest: State) -> tuple[tuple[float, float], tuple[float, float]]:
    (x, y), (to_x, to_y) = CENTRES[source], CENTRES[dest]
    dx, dy = to_x - x, to_y - y
    # The share of the line that a box hides, and a step aside where a move has a way back.
    hidden = 1 / max(abs(dx) / (HALF_WIDTH + 4), abs(dy) / (HALF_HEIGHT + 4))
    x -= 12 * dy / hypot(dx, dy) if (dest, source) in MOVES else 0
    return (x + dx * hidden, y + dy * hidden), (x + dx * (1 - hidden), y + dy * (1 - hidden))
