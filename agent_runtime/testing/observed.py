"""What was seen from outside the runtime: the checker's notes, and what invariants are shown."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from agent_runtime.core.journal import Entry
from agent_runtime.testing.jobs import Job


@dataclass(slots=True)
class Effect:
    """A tool that really ran."""

    tool: str
    args: Mapping[str, Any]
    user: str | None
    facts: Any
    at: datetime
    key: str
    """The idempotency key. A lookup has none."""
    approved: bool
    """A reviewer approved its plan."""


@dataclass(slots=True)
class Snapshot:
    """What an invariant is shown, after each step in which a tool ran."""

    deps: Any
    """The agent's own `deps`: its fake services."""
    folder: Path
    actions: list[Effect] = field(default_factory=list)
    """Write and irreversible calls that took effect or may have, once for each key."""
    lookups: list[Effect] = field(default_factory=list)


Invariant = Callable[[Snapshot], object]
"""Fails by raising, as `assert` does, or by returning False."""


@dataclass(slots=True)
class Seen:
    """A journal entry, as it was committed."""

    conversation: str
    kind: str
    case: str
    state: str
    at: float
    detail: dict[str, Any]
    payload: dict[str, Any]

    @classmethod
    def of(cls, entry: Entry) -> "Seen":
        place = entry.conversation, entry.kind, entry.case or "", str(entry.state)
        return cls(*place, entry.at.timestamp(), entry.detail, entry.payload or {})


@dataclass(slots=True, eq=False)
class SeenChat:
    id: str
    user: str | None
    anonymous: bool
    plans: list["SeenPlan"] = field(default_factory=list)
    last_said: Seen | None = None
    message_ids: set[str] = field(default_factory=set)
    undelivered: set[tuple[str, str]] = field(default_factory=set)
    """What was said while no customer was waiting, and has yet to reach `on_turn`."""


@dataclass(slots=True, eq=False)
class SeenCase:
    id: str
    chat: SeenChat
    state: str = "collect"
    states: set[str] = field(default_factory=lambda: {"collect"})
    plan: "SeenPlan | None" = None
    slots: set[str] | None = field(default_factory=set)
    """Those that accepted proposals set. None once a proposal could not be read as JSON."""
    owed_a_word: bool = False


@dataclass(slots=True, eq=False)
class SeenPlan:
    id: str
    case: SeenCase
    actions: list["SeenAction"] = field(default_factory=list)
    agreed: bool = False
    """The customer sent something that can be a yes to it."""
    consented: bool = False
    """The journal says so."""
    approved: set[tuple[str, str]] = field(default_factory=set)
    """What a reviewer other than the customer saw and approved: rule and reason."""


@dataclass(slots=True, eq=False)
class SeenAction:
    id: str
    tool: str
    args: dict[str, Any]
    line: str
    plan: SeenPlan
    status: str = "planned"
    statuses: set[str] = field(default_factory=lambda: {"planned", "skipped"})
    at: float = 0
    """When its status last changed."""
    by_reviewer: bool = False
    claim: "SeenClaim | None" = None
    resends: int = 0
    calls: int = 0
    effect: bool | None = False
    """Whether it really happened. None: the real tool raised, so nobody knows."""
    senders: list[Job] = field(default_factory=list)

    @property
    def on_its_way(self) -> bool:
        return any(job.paused for job in self.senders)


@dataclass(slots=True)
class SeenClaim:
    """How things stood at the moment when an action was marked as running."""

    at: float
    verdict: Seen | None
    past: list[tuple[SeenAction, str, float]]
    in_doubt: list[SeenAction]
    fresh_facts: list[Any] = field(default_factory=list)
    """Loaded by the checker at that moment. Empty where there is no loader, or it failed."""
    resource: str | None = None
