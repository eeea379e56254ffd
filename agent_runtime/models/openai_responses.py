"""OpenAI's Responses API. Nothing is stored there, so reasoning comes back encrypted."""

from collections.abc import Mapping
from typing import Any, ClassVar

import openai

from agent_runtime.core.usage import Usage
from agent_runtime.models.base import ChatMessage, ToolCall
from agent_runtime.models.failures import cut_short, from_response
from agent_runtime.models.openai_chat import OnOpenAI
from agent_runtime.models.provider import Answer, Events, Prompt, Stop


class OpenAIResponses(OnOpenAI):
    prefix = "openai"
    stops: ClassVar[Mapping[str, Stop]] = {
        "completed": "done",
        "max_output_tokens": "truncated",
        "content_filter": "refused",
    }

    async def exchange(self, client: openai.AsyncOpenAI, prompt: Prompt, stream: bool) -> Events:
        body = self.body(prompt)
        if not stream:
            response = await client.responses.create(**body)
            yield _answer(response, response.output)
            return
        finished: list[Any] = []
        last, aside = None, False
        async with await client.responses.create(**body, stream=True) as events:
            async for event in events:
                if event.type == "response.output_text.delta" and not aside:
                    yield event.delta
                elif event.type == "response.output_item.added":
                    aside = getattr(event.item, "phase", None) == "commentary"
                elif event.type == "response.output_item.done":
                    finished.append(event.item)
                elif event.type == "error":
                    raise from_response(200, event.to_dict(warnings=False), {})
                elif event.type in ("response.completed", "response.incomplete", "response.failed"):
                    last = event.response
        if last is None:
            raise cut_short()
        yield _answer(last, finished or last.output)

    def body(self, prompt: Prompt) -> dict[str, Any]:
        shape = prompt.shape
        # Not `instructions`: JSON mode looks for the word "JSON" in the input alone.
        system = [{"role": "system", "content": prompt.system}] if prompt.system else []
        body: dict[str, Any] = {
            "model": self.model,
            "input": system + [item for message in prompt.messages for item in _items(message)],
            "max_output_tokens": prompt.max_tokens,
            "store": False,
        }
        if shape.tools:
            body["tools"] = [{"type": "function", **tool._asdict()} for tool in shape.tools]
        if shape.mode == "schema":
            answer = {"name": "answer", "schema": shape.schema, "strict": True}
            body["text"] = {"format": {"type": "json_schema", **answer}}
        elif shape.mode == "json":
            body["text"] = {"format": {"type": "json_object"}}
        return body


def _items(message: ChatMessage) -> list[dict[str, Any]]:
    if message.opaque:
        return list(message.opaque.data)
    if message.call:
        return [
            {"type": "function_call_output", "call_id": message.call.id, "output": message.text}
        ]
    said = [{"role": message.role, "content": message.text}] if message.text else []
    return said + [
        {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments}
        for c in message.calls
    ]


def _answer(response: Any, output: list[Any]) -> Answer:
    if response.error:
        raise from_response(200, response.error.to_dict(warnings=False), {})
    items = [item.to_dict(exclude_none=True, warnings=False) for item in output]
    parts = [
        part
        for item in items
        if item["type"] == "message" and item.get("phase") != "commentary"
        for part in item["content"]
    ]
    calls = [
        ToolCall(item["call_id"], item["name"], item.get("arguments") or "{}")
        for item in items
        if item["type"] == "function_call"
    ]
    reason = response.incomplete_details.reason if response.incomplete_details else response.status
    if any(part["type"] == "refusal" for part in parts):
        reason = "content_filter"
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    # Without its content, a reasoning item refers to something that was never stored.
    whole = all("encrypted_content" in item for item in items if item["type"] == "reasoning")
    used = response.usage
    usage = used and Usage(
        input_tokens=used.input_tokens or 0,
        output_tokens=used.output_tokens or 0,
        cached_tokens=getattr(used.input_tokens_details, "cached_tokens", 0) or 0,
    )
    text = "".join(part.get("text", "") for part in parts)
    return Answer(reason, text, calls, usage, items if whole else None)
