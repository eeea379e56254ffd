"""Reading a model's answer as a proposal. It is not yet held against anything."""

from functools import cache
from typing import Any

from msgspec import ValidationError, convert, json

from agent_runtime.core.proposals import Intent, Proposal, ProposedCall, Refused
from agent_runtime.core.states import CHOICES, State
from agent_runtime.core.values import cut
from agent_runtime.models.base import Response
from agent_runtime.models.reading import drop_nulls, read_object
from agent_runtime.models.schemas import Schema

# Only the first mistake is found, so the model is told the whole shape.
_SHAPE = (
    f"Its keys are `next_state` ({', '.join(sorted(CHOICES[State.CONFIRM]))}), `intent` (null, "
    f"{', '.join(Intent)}), `calls` (a list of `tool` and `args`), `slots` and `reply` (text)."
)


def read_proposal(response: Response) -> Proposal:
    """Calls arrive as the provider's own or inside the object, and beside them text is optional."""
    if not response.calls:
        return _validate(read_object(response.text))
    has_object = "{" in response.text and "next_state" in response.text
    proposal = _validate(read_object(response.text)) if has_object else Proposal()
    if proposal.calls:
        raise Refused("Make calls as tool calls only, not in the JSON as well.")
    proposal.calls = [
        ProposedCall(call.name, read_object(call.arguments.strip() or "{}"))
        for call in response.calls
    ]
    return proposal


def _validate(data: dict[str, Any]) -> Proposal:
    try:
        return convert(data, Proposal)
    except ValidationError:
        data = drop_nulls(_schema(), data)
    # Providers do not guarantee the letter case of an enum, even under a strict schema.
    for name in ("next_state", "intent"):
        if isinstance(data.get(name), str):
            data[name] = data[name].lower()
    try:
        return convert(data, Proposal)
    except ValidationError as error:
        problem = cut(str(error), 300)
        raise Refused(f"The answer does not fit the schema: {problem}. {_SHAPE}") from None


@cache
def _schema() -> Schema:
    return json.schema(Proposal)
