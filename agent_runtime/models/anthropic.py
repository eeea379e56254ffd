"""Anthropic's Messages API, with prompt caching on."""

import json
from collections import defaultdict
from collections.abc import Mapping
from itertools import groupby
from typing import Any, ClassVar

import anthropic
import httpx2

from agent_runtime.core.errors import ContextOverflow
from agent_runtime.core.usage import Usage
from agent_runtime.models.base import ChatMessage, ToolCall
from agent_runtime.models.provider import Answer, Events, Prompt, Provider, Stop
from agent_runtime.models.shaping import arguments
from agent_runtime.models.strict import ANTHROPIC

_CACHE = {"type": "ephemeral"}
_FIELD_OF_DELTA = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class Anthropic(Provider[anthropic.AsyncAnthropic]):
    prefix = "anthropic"
    priced_as = "anthropic"
    dialect = ANTHROPIC
    modes = ("schema", "prompt")
    stops: ClassVar[Mapping[str, Stop]] = {
        "end_turn": "done",
        "tool_use": "done",
        "max_tokens": "truncated",
        "refusal": "refused",
    }

    def connect(self, http: httpx2.AsyncClient) -> anthropic.AsyncAnthropic:
        return anthropic.AsyncAnthropic(
            api_key=self._api_key,
            base_url=self.base_url,
            max_retries=0,
            timeout=http.timeout,
            http_client=http,
        )

    async def exchange(
        self, client: anthropic.AsyncAnthropic, prompt: Prompt, stream: bool
    ) -> Events:
        body = self.body(prompt)
        if not stream:
            message = _data(await client.messages.create(**body))
            yield _answer(message.get("stop_reason"), message["content"], message["usage"])
            return
        # Raw events, since the SDK's stream helper completes arguments that were cut off.
        blocks: dict[int, dict[str, Any]] = {}
        pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
        used: dict[str, Any] = {}
        reason, ended = None, False
        async with await client.messages.create(**body, stream=True) as events:
            async for event in events:
                if event.type == "content_block_delta":
                    if field := _FIELD_OF_DELTA.get(event.delta.type):
                        pieces[event.index, field].append(piece := getattr(event.delta, field))
                        if field == "text":
                            yield piece
                elif event.type == "content_block_start":
                    blocks[event.index] = _data(event.content_block)
                    yield blocks[event.index].get("text", "")
                elif event.type == "message_start":
                    used = _data(event.message.usage)
                elif event.type == "message_delta":
                    reason = event.delta.stop_reason
                    used |= _data(event.usage)
                ended |= event.type == "message_stop"
        for (index, field), parts in pieces.items():
            blocks[index][field] = blocks[index].get(field, "") + "".join(parts)
        yield _answer(reason if ended else None, list(blocks.values()), used)

    def body(self, prompt: Prompt) -> dict[str, Any]:
        shape = prompt.shape
        sides = groupby(prompt.messages, lambda m: "assistant" if m.role == "assistant" else "user")
        body: dict[str, Any] = {
            "model": self.model,
            "max_tokens": prompt.max_tokens,
            "messages": [
                {"role": role, "content": [block for m in messages for block in _blocks(m)]}
                for role, messages in sides
            ],
            "cache_control": _CACHE,
        }
        if prompt.system:
            # A mark of its own, so that all conversations share the tools and the system prompt.
            body["system"] = [{"type": "text", "text": prompt.system, "cache_control": _CACHE}]
        if shape.tools:
            body["tools"] = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": tool.parameters,
                }
                | ({"strict": True} if tool.strict else {})
                for tool in shape.tools
            ]
        if shape.mode == "schema":
            body["output_config"] = {"format": {"type": "json_schema", "schema": shape.schema}}
        return body


def _data(value: anthropic.BaseModel) -> dict[str, Any]:
    return value.to_dict(exclude_none=True, warnings=False)


def _blocks(message: ChatMessage) -> list[dict[str, Any]]:
    if message.opaque:
        return list(message.opaque.data)
    if message.call:
        return [{"type": "tool_result", "tool_use_id": message.call.id, "content": message.text}]
    said: list[dict[str, Any]] = [{"type": "text", "text": message.text}] if message.text else []
    return said + [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments(call)}
        for call in message.calls
    ]


def _answer(reason: str | None, blocks: list[dict[str, Any]], used: dict[str, Any]) -> Answer:
    if reason == "model_context_window_exceeded":
        raise ContextOverflow("The prompt left the model no room to finish its answer.")
    calls = []
    for block in blocks:
        if block["type"] == "tool_use":
            written = block.pop("partial_json", "") or json.dumps(block["input"])
            calls.append(ToolCall(block["id"], block["name"], written))
            block["input"] = arguments(calls[-1])
    read, writes = (used.get(f"cache_{kind}_input_tokens", 0) for kind in ("read", "creation"))
    usage = Usage(
        input_tokens=used.get("input_tokens", 0) + read + writes,
        output_tokens=used.get("output_tokens", 0),
        cached_tokens=read,
    )
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    # A blank text block is rejected when it is sent back.
    replay = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    return Answer(reason, text, calls, usage, replay, writes)
