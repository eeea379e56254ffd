"""What the API takes, and what it tells a customer: only the fields that are named here."""

from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import BaseModel, ConfigDict

from agent_runtime.core.states import Outcome, State, Status, Waiting
from agent_runtime.core.turns import Message, Said

LAST_SEQ = 2**31 - 1

After = Annotated[
    int, Query(ge=-LAST_SEQ, le=LAST_SEQ, description="A `seq`. Negative counts from the end.")
]
Limit = Annotated[int, Query(ge=1, le=200)]
Cursor = Annotated[str | None, Query(description="The `cursor` of the last item of a page.")]


class _Taken(BaseModel, extra="forbid", strict=True):
    pass


class Text(_Taken):
    text: str


class Approval(_Taken):
    seen: str
    """The `token` of the inbox item that the reviewer read."""


class Rejection(_Taken):
    reason: str = ""


class Offer(_Taken):
    args: dict[str, Any]
    action_id: str | None = None
    seen: str | None = None
    note: str = ""


class Resolution(_Taken):
    applied: bool
    note: str = ""
    result: Any = None


class _Told(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class CustomerAction(_Told):
    """Without its result, which is whatever the tool returned."""

    id: str
    tool: str
    args: dict[str, Any]
    status: Status


class CustomerPlan(_Told):
    id: str
    summary: str
    actions: list[CustomerAction]


class CustomerTurn(_Told):
    conversation: str
    reference: str
    state: State
    messages: list[Message]
    reply: str
    slots: dict[str, Any]
    plan: CustomerPlan | None
    waiting_for: Waiting | None
    outcome: Outcome | None


class Transcript(_Told):
    messages: list[Said]
    turn: CustomerTurn | None


class Health(_Told):
    status: Literal["ok"] = "ok"
