"""What a model may say. A proposal decides nothing: the runtime accepts or refuses it whole."""

from enum import StrEnum
from typing import Any

from msgspec import Struct
from pydantic import ValidationError

from agent_runtime.core.states import State
from agent_runtime.core.values import Unfit


class Refused(Exception):
    """A model's answer is not accepted. The message is the reason, written for the model."""


class Intent(StrEnum):
    """What the customer wants beyond the move itself."""

    HAND_OFF = "hand_off"
    """To speak to a person."""
    WITHDRAW = "withdraw"
    """To call off a plan that they agreed to and that has not started."""
    MORE = "more"
    """Something else as well as the plan that they just agreed to."""


class ProposedCall(Struct, forbid_unknown_fields=True, omit_defaults=True):
    tool: str
    args: dict[str, Any] = {}


class Proposal(Struct, forbid_unknown_fields=True, omit_defaults=True):
    next_state: State | None = None
    """None stays put, or asks for CONFIRM where there are actions."""
    intent: Intent | None = None
    calls: list[ProposedCall] = []
    slots: dict[str, Any] = {}
    """A patch: a slot that is left out or null keeps its value."""
    reply: str = ""


def explain(error: Exception) -> str:
    """Where and why validation failed, without the values, which may be a customer's."""
    if not isinstance(error, ValidationError):
        return (
            str(error) if isinstance(error, Unfit) else f"validating raised {type(error).__name__}"
        )
    problems = error.errors(include_url=False, include_input=False, include_context=False)
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))[:80] or 'value'}: {problem['msg']}"
        for problem in problems[:8]
    )
