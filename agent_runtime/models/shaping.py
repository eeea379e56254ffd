"""Fit a request to what a server can do, before any provider's wire format is written.

Tools travel natively, or inside the answer's schema where a server cannot combine the two. The
answer is held to its schema, to JSON, or by the prompt alone.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from agent_runtime.core.proposals import Refused
from agent_runtime.models.base import ChatMessage, ToolCall, ToolSpec
from agent_runtime.models.reading import read_object
from agent_runtime.models.schemas import Schema, inline, sketch
from agent_runtime.models.strict import Dialect, Strict

Mode = Literal["schema", "json", "prompt"]


class WireTool(NamedTuple):
    name: str
    description: str
    parameters: Schema
    strict: bool


@dataclass(frozen=True, slots=True)
class Shape:
    """All that follows from a request's tools and schema, and so is the same on every call."""

    mode: Mode
    schema: Schema | None
    """The strict schema, in the mode `schema`."""
    tools: Sequence[WireTool]
    instructions: str
    """What to append to the system prompt."""
    blank: dict[str, Any]
    """An answer that says nothing, for showing past calls in the answer's own form."""


def shapes(
    schema: Schema | None,
    tools: Sequence[ToolSpec],
    *,
    modes: Sequence[Mode],
    dialect: Dialect,
    fold: bool,
    shows_schema: bool,
) -> list[Shape]:
    """The ways to send these, the strictest first."""
    if schema is None:
        return [Shape("prompt", None, _native(tools, Strict(dialect)), "", {})]
    answer = inline(schema)
    shown, manual = answer, ""
    if fold and tools:
        call = {"tool": {"type": "string"}, "args": {"type": "object"}}
        shown = _with_calls(answer, [_closed(call)])
        manual = _manual(tools)
        answer = _with_calls(answer, [_call_schema(tool) for tool in tools])
        tools = ()
    outline = f"\n\nAnswer with one JSON object and nothing else, of this shape:\n{sketch(shown)}"
    if tools:
        outline += "\nTo use a tool, call it as usual."
    fields = answer.get("properties", {}).items()
    blank = {name: "" if name == "reply" else node.get("enum", [None])[0] for name, node in fields}
    found: list[Shape] = []
    for mode in modes:
        strict = Strict(dialect)
        enforced = strict.convert(answer, answer=True) if mode == "schema" else None
        if mode != "schema" or enforced:
            told = manual + ("" if enforced and shows_schema else outline)
            # Only the first way has strict tools, since it may be a tool that a server rejects.
            native = _native(tools, None if found else strict)
            found.append(Shape(mode, enforced, native, told, blank))
    return found


def _native(tools: Sequence[ToolSpec], strict: Strict | None) -> list[WireTool]:
    wired = []
    for tool in tools:
        enforced = strict.convert(inline(tool.parameters)) if strict else None
        wired.append(
            WireTool(tool.name, tool.description, enforced or tool.parameters, bool(enforced))
        )
    return wired


def _closed(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _call_schema(tool: ToolSpec) -> Schema:
    return _closed({"tool": {"enum": [tool.name]}, "args": inline(tool.parameters)})


def _with_calls(answer: Schema, calls: list[Schema]) -> Schema:
    """`calls` goes before `slots` and `reply`, so that the reply is still written last."""
    before = dict(answer.get("properties", {}))
    after = {name: before.pop(name) for name in ("slots", "reply") if name in before}
    listed = {"type": "array", "items": calls[0] if len(calls) == 1 else {"anyOf": calls}}
    return answer | {
        "properties": {**before, "calls": listed, **after},
        "required": [*answer.get("required", ()), "calls"],
    }


def _manual(tools: Sequence[ToolSpec]) -> str:
    lines = [
        f"- {tool.name} {sketch(inline(tool.parameters | {'description': ''}))}: "
        + " ".join(tool.description.split())
        for tool in tools
    ]
    return '\n\nTools, with their args. To use one, put it in "calls":\n' + "\n".join(lines)


def conversation(messages: Sequence[ChatMessage], shape: Shape, owner: str) -> list[ChatMessage]:
    """The messages as every server takes them.

    They start and end on the user's side, none is empty, and plain ones of one role are joined.
    Only `owner`'s reasoning is kept. Without native tools, calls and results become text.
    """
    sent: list[ChatMessage] = []
    waiting: list[ToolCall] = []
    for message in messages:
        own = message.opaque if message.opaque and message.opaque.provider == owner else None
        text = message.text if message.text.strip() else "" if message.calls else "(nothing)"
        if message.role == "tool" and waiting:
            message = ChatMessage("tool", text, call=waiting.pop(0))
        elif message.role == "tool":
            name = message.call.name if message.call else "a tool"
            message = ChatMessage("user", f"Result of {name}: {text}")
        elif message.calls and not shape.tools:
            message = ChatMessage("assistant", _calls_as_text(message, shape.blank))
        else:
            calls = message.calls if own else _portable(message.calls, len(sent))
            message = ChatMessage(message.role, text, calls, opaque=own)
            waiting = list(calls)
        if sent and sent[-1].role == message.role != "tool" and not (sent[-1].opaque or own):
            joined = "\n\n".join(filter(None, [sent[-1].text, message.text]))
            sent[-1] = replace(message, text=joined)
        else:
            sent.append(message)
    if not sent or sent[0].role != "user":
        sent.insert(0, ChatMessage("user", "(The conversation begins.)"))
    if sent[-1].role == "assistant":
        sent.append(ChatMessage("user", "(Go on.)"))
    return sent


def _portable(calls: Sequence[ToolCall], position: int) -> list[ToolCall]:
    """Another model's ids may be missing, repeated or too long, and its arguments not JSON."""
    return [
        ToolCall(
            f"call{position:03}{index:02}",
            re.sub(r"[^\w-]", "_", call.name, flags=re.ASCII)[:64] or "_",
            json.dumps(arguments(call), ensure_ascii=False),
        )
        for index, call in enumerate(calls)
    ]


def arguments(call: ToolCall) -> dict[str, Any]:
    """For showing a past call only. One that could not be read has already been refused."""
    return _object_or(call.arguments, {})


def _object_or(text: str, default: dict[str, Any]) -> dict[str, Any]:
    try:
        return read_object(text)
    except Refused:
        return default


def _calls_as_text(message: ChatMessage, blank: dict[str, Any]) -> str:
    """As the model would have written it, since a small model copies what it sees."""
    said = _object_or(message.text, {"reply": message.text})
    said["calls"] = [{"tool": call.name, "args": arguments(call)} for call in message.calls]
    return json.dumps(blank | said, ensure_ascii=False)
