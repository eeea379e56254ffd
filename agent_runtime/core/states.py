"""The five states of a case and the only moves between them.

The model's choices, the diagram and the property tests all read this one table.
"""

from enum import StrEnum

from transitions import Machine


class State(StrEnum):
    COLLECT = "collect"
    CONFIRM = "confirm"
    EXECUTE = "execute"
    DONE = "done"
    FAILED = "failed"


class Status(StrEnum):
    """Where one action stands."""

    PLANNED = "planned"
    RUNNING = "running"
    OK = "ok"
    FAILED = "failed"
    UNKNOWN = "unknown"
    SKIPPED = "skipped"


class Outcome(StrEnum):
    """Why a case ended."""

    COMPLETED = "completed"
    DECLINED = "declined"
    DENIED = "denied"
    CHANGED = "changed"
    REJECTED = "rejected"
    EXPIRED = "expired"
    FAILED = "failed"
    HANDED_OFF = "handed_off"


class Waiting(StrEnum):
    CUSTOMER = "customer"
    STAFF = "staff"
    RECONCILIATION = "reconciliation"


# Python 3.11 is slow to find an enum's member. FAILED is in three of them, so it keeps its prefix.
COLLECT, CONFIRM, EXECUTE, DONE = State.COLLECT, State.CONFIRM, State.EXECUTE, State.DONE
PLANNED, RUNNING, OK, UNKNOWN = Status.PLANNED, Status.RUNNING, Status.OK, Status.UNKNOWN

MACHINE = Machine(
    model=None,
    states=State,
    initial=State.COLLECT,
    auto_transitions=False,
    transitions=[
        ["propose", State.COLLECT, State.CONFIRM],
        ["give_up", State.COLLECT, State.FAILED],
        ["revise", State.CONFIRM, State.COLLECT],
        ["start", State.CONFIRM, State.EXECUTE],
        ["call_off", State.CONFIRM, State.FAILED],
        ["complete", State.EXECUTE, State.DONE],
        ["stop", State.EXECUTE, State.FAILED],
    ],
)

MOVES: dict[tuple[State, State], str] = {
    (State[move.source], State[move.dest or move.source]): name
    for name, event in MACHINE.events.items()
    for moves in event.transitions.values()
    for move in moves
}
"""The name of each legal move, by where it starts and ends."""

FINAL = frozenset(State) - {source for source, _ in MOVES}

CHOICES: dict[State, tuple[State, ...]] = {
    state: (state, *(dest for source, dest in MOVES if source is state))
    for state in (State.COLLECT, State.CONFIRM)
}
"""What the model may propose, in the states where it is asked at all."""


def diagram() -> str:
    """The table as a Mermaid state diagram."""
    moves = [f"{source.name} --> {dest.name}: {name}" for (source, dest), name in MOVES.items()]
    return "\n    ".join(["stateDiagram-v2", f"[*] --> {State.COLLECT.name}", *moves])
