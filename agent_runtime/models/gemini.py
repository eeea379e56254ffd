"""Gemini's generateContent. The SDK gets declarations only, so it never runs a tool itself."""

import json
import re
from collections.abc import Mapping
from contextlib import AsyncExitStack, aclosing
from contextvars import ContextVar
from itertools import groupby
from typing import Any, ClassVar

import httpx2
from google import genai
from google.genai import errors, types

from agent_runtime.core.errors import ModelError
from agent_runtime.core.usage import Usage
from agent_runtime.models.base import ChatMessage, ToolCall
from agent_runtime.models.failures import from_response
from agent_runtime.models.provider import Answer, Events, Prompt, Provider, Stop
from agent_runtime.models.shaping import arguments

# Gemini demands a signature on past calls, and takes this one for calls that it did not make.
_UNSIGNED = "skip_thought_signature_validator"
_MADE_UP_ID = "unnamed"
_REFUSALS = "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR"

# Closing the SDK's stream leaves its connection open, and the model generating.
_cleanup: ContextVar[AsyncExitStack] = ContextVar("cleanup")


async def _close_afterwards(response: httpx2.Response) -> None:
    if cleanup := _cleanup.get(None):
        cleanup.push_async_callback(response.aclose)


class Gemini(Provider[genai.Client]):
    prefix = "gemini"
    priced_as = "google"
    stops: ClassVar[Mapping[str, Stop]] = {
        "STOP": "done",
        "MAX_TOKENS": "truncated",
        **dict.fromkeys(_REFUSALS.split(), "refused"),
    }

    def connect(self, http: httpx2.AsyncClient) -> genai.Client:
        http.event_hooks["response"].append(_close_afterwards)
        # Its own client would be aiohttp's where that is installed, which retries unasked.
        options = types.HttpOptions(
            base_url=self.base_url, timeout=int(self.timeout * 1000), httpx_async_client=http
        )
        return genai.Client(api_key=self._api_key, vertexai=False, http_options=options)

    def combines_tools_and_schema(self) -> bool:
        return not re.search(r"gemini-[12]\.", self.model)

    def failure(self, error: Exception) -> ModelError | None:
        if not isinstance(error, errors.APIError):
            return None
        headers = getattr(error.response, "headers", {})
        return from_response(error.code or 200, error.details, headers)

    async def exchange(self, client: genai.Client, prompt: Prompt, stream: bool) -> Events:
        body = self.body(prompt)
        said = _Said()
        if not stream:
            said.add(await client.aio.models.generate_content(**body))
        else:
            async with AsyncExitStack() as cleanup:
                cleanup.callback(_cleanup.reset, _cleanup.set(cleanup))
                chunks: Any = await client.aio.models.generate_content_stream(**body)
                async for chunk in await cleanup.enter_async_context(aclosing(chunks)):
                    yield said.add(chunk)
        yield Answer(said.reason, "".join(said.text), said.calls, said.usage, said.parts)

    def body(self, prompt: Prompt) -> dict[str, Any]:
        shape = prompt.shape
        config: dict[str, Any] = {
            "system_instruction": prompt.system or None,
            "max_output_tokens": prompt.max_tokens,
            "automatic_function_calling": {"disable": True},
            "response_json_schema": shape.schema,
        }
        if shape.mode != "prompt":
            config["response_mime_type"] = "application/json"
        if shape.tools:
            declarations = [
                {
                    "name": t.name,
                    "description": t.description,
                    "parameters_json_schema": t.parameters,
                }
                for t in shape.tools
            ]
            config["tools"] = [{"function_declarations": declarations}]
        # The results of parallel calls must share one turn, and share it with nothing else.
        contents = [
            {
                "role": "model" if role == "assistant" else "user",
                "parts": [part for message in messages for part in _parts(message)],
            }
            for role, messages in groupby(prompt.messages, lambda message: message.role)
        ]
        return {"model": self.model, "contents": contents, "config": config}


def _parts(message: ChatMessage) -> list[dict[str, Any]]:
    if message.opaque:
        return list(message.opaque.data)
    if call := message.call:
        return [{"function_response": {**_named(call), "response": {"output": message.text}}}]
    calls: list[dict[str, Any]] = [
        {"function_call": {**_named(call), "args": arguments(call)}} for call in message.calls
    ]
    if calls:
        calls[0]["thought_signature"] = _UNSIGNED
    return [{"text": message.text}, *calls] if message.text else calls


def _named(call: ToolCall) -> dict[str, str]:
    return {"name": call.name} | ({} if call.id.startswith(_MADE_UP_ID) else {"id": call.id})


class _Said:
    """Gathers an answer from a response, or from its chunks."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self.text: list[str] = []
        self.calls: list[ToolCall] = []
        self.parts: list[dict[str, Any]] = []
        self.usage: Usage | None = None

    def add(self, chunk: types.GenerateContentResponse) -> str:
        if used := chunk.usage_metadata:
            self.usage = Usage(
                input_tokens=used.prompt_token_count or 0,
                output_tokens=(used.candidates_token_count or 0) + (used.thoughts_token_count or 0),
                cached_tokens=used.cached_content_token_count or 0,
            )
        if chunk.prompt_feedback and chunk.prompt_feedback.block_reason:
            self.reason = "SAFETY"
        if not chunk.candidates:
            return ""
        candidate = chunk.candidates[0]
        if candidate.finish_reason:
            self.reason = candidate.finish_reason.value
        parts = (candidate.content.parts if candidate.content else None) or []
        for part in parts:
            if call := part.function_call:
                call_id = call.id or f"{_MADE_UP_ID}{len(self.calls)}"
                self.calls.append(ToolCall(call_id, call.name or "", json.dumps(call.args or {})))
            if part.text or call or part.thought_signature:
                self.parts.append(part.model_dump(mode="json", exclude_none=True))
        self.text.append("".join(part.text or "" for part in parts if not part.thought))
        return self.text[-1]
