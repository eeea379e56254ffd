"""What is stored: plain JSON, checked against these types whenever it is read.

A conversation's record holds its unsettled cases, so one version guards all that can still move.
Times are seconds since the epoch. Defaults are left out, so changing a field or its default
here changes the stored format.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal, TypeVar

from msgspec import MsgspecError, Struct, json

from agent_runtime.core.errors import StoreError
from agent_runtime.core.states import (
    COLLECT,
    CONFIRM,
    FINAL,
    PLANNED,
    RUNNING,
    UNKNOWN,
    Outcome,
    State,
    Status,
    Waiting,
)
from agent_runtime.core.turns import Action, Escalation, Message, Plan, Turn
from agent_runtime.core.usage import Usage
from agent_runtime.core.values import digest, jsonable

T = TypeVar("T")

Matter = Literal["approval", "unknown", "contradiction", "handoff"]

INVOKED = "invoke:"
"""How the id of a conversation that `invoke` made begins."""

IN_DOUBT = (RUNNING, UNKNOWN)


class Checked(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """An unknown field means a newer writer, and dropping it would lose data."""


class ActionRecord(Checked):
    id: str
    tool: str
    args: dict[str, Any]
    line: str
    """What the customer was shown, and agreed to."""
    given: dict[str, Any] | None = None
    """The arguments as they came, where that differs: a validator must not run twice."""
    status: Status = PLANNED
    result: Any = None
    receipt: str | None = None
    resource: str | None = None
    """The key of its resource, from the claim on. A read has none."""
    sent: float = 0
    sends: int = 0
    lease: float = 0
    """Until when a worker may be sending it."""
    pending: bool = False
    looks: int = 0
    due: float | None = None
    """When to reconcile next."""
    finding: str = ""
    """The latest evidence, for staff."""
    reviewed: bool = False
    """Its status is a reviewer's word."""
    contradicted: float | None = None
    """When late evidence went against how it had been settled."""

    @property
    def asked(self) -> dict[str, Any]:
        return self.args if self.given is None else self.given

    def public(self) -> Action:
        return Action(self.id, self.tool, dict(self.args), self.status, self.result)


class Review(Checked):
    """What a reviewer is asked about."""

    since: float
    escalations: list[Escalation]
    facts: dict[str, Any]
    """By action id."""

    @property
    def token(self) -> str:
        """Stands for exactly what a reviewer is shown."""
        return digest(*(f"{e.action} {e.rule} {e.reason}" for e in self.escalations))[:16]


class PlanRecord(Checked):
    id: str
    actions: list[ActionRecord]
    expires: float
    shown: bool = True
    """False for `invoke`, whose lines are fixed by the first look."""
    consented: bool = False
    review: Review | None = None
    approved: list[Escalation] = []
    due: float | None = None
    """When the sweep should take it further, if nobody else has."""
    postponed: int = 0

    @property
    def summary(self) -> str:
        return "\n".join([action.line for action in self.actions])

    @property
    def in_doubt(self) -> ActionRecord | None:
        for action in self.actions:
            if action.status in IN_DOUBT:
                return action
        return None

    def public(self) -> Plan:
        return Plan(self.id, self.summary, [action.public() for action in self.actions])


class Case(Checked):
    id: str
    state: State = COLLECT
    outcome: Outcome | None = None
    slots: dict[str, Any] = {}
    plan: PlanRecord | None = None
    plans: int = 0
    said: list[Message] = []
    """The latest messages to the customer."""
    handed_off: float | None = None
    erased: bool = False
    awaited: bool = False
    """A caller has heard only that it is under way, so all that it says goes to `on_turn`."""

    @property
    def actions(self) -> list[ActionRecord]:
        return self.plan.actions if self.plan else []

    @property
    def open(self) -> bool:
        """The customer's next message belongs to it."""
        return self.state not in FINAL and not (self.plan and self.plan.consented)

    @property
    def silent(self) -> bool:
        """It is being carried out, and has nothing to say yet."""
        return not (self.said or self.open or self.state in FINAL)

    @property
    def troubled(self) -> bool:
        """An action is in doubt, or a person has yet to see a contradiction."""
        for action in self.actions:
            if action.status in IN_DOUBT or action.contradicted is not None:
                return True
        return False

    @property
    def settled(self) -> bool:
        return self.state in FINAL and self.handed_off is None and not self.troubled

    @property
    def waiting_for(self) -> Waiting | None:
        if self.open:
            return Waiting.CUSTOMER
        if self.handed_off is not None or (self.plan and self.plan.review):
            return Waiting.STAFF
        for action in self.actions:
            if action.status is UNKNOWN:
                return Waiting.RECONCILIATION
        return None

    def due(self) -> list[float]:
        """The times at which the sweep has work here."""
        if self.plan is None:
            return []
        if action := self.plan.in_doubt:
            at = action.lease if action.status is RUNNING else action.due
            return [] if at is None else [at]
        if self.state in FINAL:
            return []
        return [self.plan.expires] if self.plan.due is None else [self.plan.expires, self.plan.due]

    def needs_person(self) -> list[tuple[Matter, float, ActionRecord | None]]:
        """Each matter here that waits for a person, since when, and its action."""
        matters: list[tuple[Matter, float, ActionRecord | None]] = []
        if self.handed_off is not None:
            matters.append(("handoff", self.handed_off, None))
        if self.plan and self.plan.review:
            matters.append(("approval", self.plan.review.since, None))
        for action in self.actions:
            if action.status is UNKNOWN:
                matters.append(("unknown", action.sent, action))
            elif action.contradicted is not None:
                matters.append(("contradiction", action.contradicted, action))
        return matters


class Notice(Checked):
    """A turn that `on_turn` has yet to take."""

    seq: int
    turn: Turn
    due: float
    failures: int = 0


class Conversation(Checked):
    id: str
    user: str | None
    anonymous: bool = False
    """It began without a user, so its id alone still opens it."""
    updated: float = 0
    seq: int = 0
    head: str = ""
    """The number and the hash of the journal's last entry."""
    cases: list[Case] = []
    """The unsettled ones, oldest first."""
    settled: Case | None = None
    """The case that the last commit settled. The next one files it, if there is a next."""
    latest: str | None = None
    """The case that last heard or said something."""
    asking: str | None = None
    """The plan whose summary is the last thing said, and when it was said."""
    asked: float = 0
    done: list[Action] = []
    """The last few actions that took effect."""
    outbox: list[Notice] = []
    window: int = 0
    """The model's history starts after this entry, and `summary` stands for what came before."""
    summary: str = ""
    model_calls: int = 0
    tokens: int = 0
    invoked: str | None = None
    """For `invoke`, the fingerprint of the one call that this key stands for."""
    erasing: bool = False
    """An erasure is waiting for its cases to settle."""
    erased: int = 0
    """The number of the last entry that was erased."""
    notifies: bool = False
    """A worker with an `on_turn` serves it, so others must keep turns for that one."""
    taken: dict[str, str] = {}
    """The latest message ids, each with the case that took it. Older ones have a `Seen`."""

    def spend(self, usage: Usage) -> None:
        self.model_calls += usage.model_calls
        self.tokens += usage.tokens

    @property
    def unstarted(self) -> list[Case]:
        """The cases that the customer has agreed to and can still withdraw."""
        return [case for case in self.cases if case.state is CONFIRM and not case.open]

    @property
    def erasable(self) -> bool:
        busy = any(c.troubled or (c.plan and c.state not in FINAL) for c in self.cases)
        return not (busy or self.handed_off)

    @property
    def owner(self) -> str:
        """Whose history its actions count in."""
        return f"guest:{self.id}" if self.user is None else f"user:{self.user}"

    @property
    def open_case(self) -> Case | None:
        for case in reversed(self.cases):
            if case.open:
                return case
        return None

    @property
    def handed_off(self) -> Case | None:
        for case in self.cases:
            if case.handed_off is not None:
                return case
        return None


class CaseFile(Checked):
    """Leads from a plan's id to its conversation, and keeps the case once it is settled."""

    conversation: str
    case: Case | None = None


class Seen(Checked):
    """A message id that was taken."""

    case: str


class Resource(Checked):
    holders: dict[str, float] = {}
    """Action id to the end of its lease. A holder without a live lease is in doubt."""
    last: dict[str, str] = {}
    """Action id to fingerprint, for the last plan that took effect here."""
    ruled_out: dict[str, str] = {}
    """The same for the last few that a reviewer called "not applied", and that may yet land."""


class Deed(Checked):
    """An action that did or may have happened, in its user's history."""

    id: str
    tool: str
    args: dict[str, Any] | None
    """None once erased."""
    status: Status
    at: float


encode = json.Encoder(enc_hook=jsonable).encode
_decoder: Callable[[Any], json.Decoder[Any]] = cache(json.Decoder)


def dump(record: object) -> str:
    return encode(record).decode()


def load(kind: type[T], key: str, body: str) -> T:
    try:
        record: T = _decoder(kind).decode(body)
    except (MsgspecError, RecursionError) as error:
        raise StoreError(
            f"The record {key!r} cannot be read ({error}), so nothing was run. "
            "Restore it from a backup, or upgrade if a newer release wrote it."
        ) from None
    return record
