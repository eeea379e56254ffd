"""What callers get back. A turn's messages, its summary and its events are for the customer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

from pydantic import computed_field

from agent_runtime.core.states import Outcome, State, Status, Waiting
from agent_runtime.core.usage import Usage

BETWEEN_MESSAGES = "\n\n"


class Author(StrEnum):
    CUSTOMER = "customer"
    """Only in a transcript: a turn holds what was said to the customer."""
    MODEL = "model"
    RUNTIME = "runtime"
    STAFF = "staff"


@dataclass(slots=True)
class Message:
    text: str
    author: Author


@dataclass(slots=True)
class Action:
    id: str
    """Also its idempotency key."""
    tool: str
    args: Mapping[str, Any]
    status: Status
    result: Any = None
    """What the tool returned, as JSON. It may hold more than the customer should see."""


@dataclass(slots=True)
class Plan:
    id: str
    summary: str
    """One line for each action."""
    actions: list[Action]


@dataclass(slots=True)
class Turn:
    conversation: str
    user: str | None
    reference: str
    """The case's id, which the customer is given to quote."""
    state: State
    messages: list[Message]
    slots: dict[str, Any]
    plan: Plan | None
    waiting_for: Waiting | None
    outcome: Outcome | None
    usage: Usage = field(default_factory=Usage)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def reply(self) -> str:
        return BETWEEN_MESSAGES.join(message.text for message in self.messages)


@dataclass(slots=True)
class Delta:
    """More of the reply. Those since the last `Reset` add up to the turn's `reply`."""

    text: str
    author: Author


@dataclass(slots=True)
class Progress:
    """A lookup has started."""

    tool: str


@dataclass(slots=True)
class Reset:
    """The text so far is taken back."""


Event = Delta | Progress | Reset


@dataclass(slots=True)
class Record:
    """What a check holds a proposal against."""

    user: str | None
    text: str
    """The customer's message."""
    state: State
    slots: Mapping[str, Any]
    plan: Plan | None
    actions: list[Action]
    """This conversation's latest finished actions, and all that are under way."""
    deps: Any


@dataclass(slots=True)
class Escalation:
    """Why an action needs a reviewer. For staff only."""

    action: str
    rule: str
    reason: str


@dataclass(slots=True)
class Said:
    """A message in a transcript."""

    seq: int
    at: datetime
    author: Author
    text: str
