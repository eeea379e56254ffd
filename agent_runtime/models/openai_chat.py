"""Chat Completions: OpenAI's own, DeepSeek, and servers such as vLLM, llama.cpp and Ollama."""

import os
import re
from collections.abc import Mapping
from typing import Any, ClassVar

import httpx2
import openai

from agent_runtime.core.usage import Usage
from agent_runtime.models.base import ChatMessage, ToolCall
from agent_runtime.models.provider import Answer, Events, Prompt, Provider, Stop
from agent_runtime.models.strict import OPENAI, PERMISSIVE


class OnOpenAI(Provider[openai.AsyncOpenAI]):
    priced_as: ClassVar[str | None] = "openai"
    dialect = OPENAI

    def connect(self, http: httpx2.AsyncClient) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(
            api_key=self._api_key or "none",
            base_url=self.base_url,
            default_headers=self.headers(),
            max_retries=0,
            timeout=http.timeout,
            http_client=http,
        )

    def headers(self) -> dict[str, Any]:
        return {}


class OpenAIChat(OnOpenAI):
    prefix = "openai-chat"
    stops: ClassVar[Mapping[str, Stop]] = {
        "stop": "done",
        "tool_calls": "done",
        "length": "truncated",
        "content_filter": "refused",
    }

    async def exchange(self, client: openai.AsyncOpenAI, prompt: Prompt, stream: bool) -> Events:
        body = self.body(prompt)
        said = _Said()
        if not stream:
            said.add(await client.chat.completions.create(**body), "message")
        else:
            body["stream_options"] = {"include_usage": True}
            async with await client.chat.completions.create(**body, stream=True) as chunks:
                async for chunk in chunks:
                    yield said.add(chunk, "delta")
        yield said.answer()

    def body(self, prompt: Prompt) -> dict[str, Any]:
        shape = prompt.shape
        system = [{"role": "system", "content": prompt.system}] if prompt.system else []
        body = {
            "model": self.model,
            "messages": [*system, *map(self.message, prompt.messages)],
            **self.options(prompt),
        }
        if shape.tools:
            body["tools"] = [
                {"type": "function", "function": tool._asdict()} for tool in shape.tools
            ]
        if shape.mode == "schema":
            answer = {"name": "answer", "schema": shape.schema, "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": answer}
        elif shape.mode == "json":
            body["response_format"] = {"type": "json_object"}
        return body

    def options(self, prompt: Prompt) -> dict[str, Any]:
        options: dict[str, Any] = {"max_completion_tokens": prompt.max_tokens}
        # From GPT-5.6 on, this endpoint takes tools only with reasoning off.
        if prompt.shape.tools and re.match(r"gpt-(5\.[6-9]|[6-9])", self.model):
            options["reasoning_effort"] = "none"
        return options

    def message(self, message: ChatMessage) -> dict[str, Any]:
        wire: dict[str, Any] = {"role": message.role, "content": message.text}
        if message.call:
            wire["tool_call_id"] = message.call.id
        if message.calls:
            wire["tool_calls"] = [
                {
                    "id": c.id,
                    "type": "function",
                    "function": {"name": c.name, "arguments": c.arguments},
                }
                for c in message.calls
            ]
        return wire


class _Elsewhere(OpenAIChat):
    """Another company's server, which must get nothing that was set up for OpenAI."""

    dialect = PERMISSIVE

    def headers(self) -> dict[str, Any]:
        custom = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
        names = [line.partition(":")[0].strip() for line in custom if ":" in line]
        names += ["OpenAI-Organization", "OpenAI-Project"]
        withheld = {name: openai.omit for name in names if name.lower() != "authorization"}
        return {**withheld, "Authorization": f"Bearer {self._api_key or 'none'}"}

    def options(self, prompt: Prompt) -> dict[str, Any]:
        return {"max_tokens": prompt.max_tokens}

    def body(self, prompt: Prompt) -> dict[str, Any]:
        body = super().body(prompt)
        for tool in body.get("tools", ()):
            del tool["function"]["strict"]
        return body


class DeepSeek(_Elsewhere):
    prefix = "deepseek"
    priced_as = "deepseek"
    modes = ("json", "prompt")

    def message(self, message: ChatMessage) -> dict[str, Any]:
        wire = super().message(message)
        if message.role == "assistant":
            # Demanded once tools are involved, even if it is empty.
            wire["reasoning_content"] = message.opaque.data if message.opaque else ""
        return wire


class Compatible(_Elsewhere):
    prefix = "openai-compatible"
    priced_as = None
    shows_schema = False
    # Local servers have small contexts, and vLLM counts the whole limit against them.
    thinking_room = 0
    default_timeout = 600.0
    temperature: float | None = None

    def options(self, prompt: Prompt) -> dict[str, Any]:
        sampling = {} if self.temperature is None else {"temperature": self.temperature}
        return super().options(prompt) | sampling

    def combines_tools_and_schema(self) -> bool:
        # The schema's grammar leaves the model no way to write a native call.
        return False


class _Said:
    """Gathers an answer from a completion, or from its chunks."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self.refused = False
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[ToolCall] = []
        self.open_calls: dict[int | None, ToolCall] = {}
        self.usage: Usage | None = None

    def add(self, chunk: Any, field: str) -> str:
        if used := chunk.usage:
            details = used.prompt_tokens_details
            cached = (
                details.cached_tokens if details else getattr(used, "prompt_cache_hit_tokens", 0)
            )
            self.usage = Usage(
                input_tokens=used.prompt_tokens or 0,
                output_tokens=used.completion_tokens or 0,
                cached_tokens=cached or 0,
            )
        if not chunk.choices:
            return ""
        self.reason = chunk.choices[0].finish_reason or self.reason
        part = getattr(chunk.choices[0], field)
        if part is None:
            return ""
        self.refused |= bool(part.refusal)
        self.reasoning.append(getattr(part, "reasoning_content", None) or "")
        for piece in part.tool_calls or ():
            index = getattr(piece, "index", None)
            call = self.open_calls.get(index)
            # Some servers give every call the same index, and tell them apart by id.
            if field == "message" or not call or (piece.id and piece.id != call.id):
                call = self.open_calls[index] = ToolCall(piece.id or "", "", "")
                self.calls.append(call)
            if piece.function:
                call.name = piece.function.name or call.name
                call.arguments += piece.function.arguments or ""
        self.text.append(part.content or "")
        return self.text[-1]

    def answer(self) -> Answer:
        for call in self.calls:
            call.arguments = call.arguments or "{}"
        # A refusal ends with an ordinary "stop".
        reason = "content_filter" if self.refused else self.reason
        return Answer(reason, "".join(self.text), self.calls, self.usage, "".join(self.reasoning))
