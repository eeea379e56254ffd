"""What all providers share. Each adds only its SDK's client and its wire format."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, TypeVar

import httpx2

from agent_runtime.core.errors import ModelError
from agent_runtime.core.usage import Usage
from agent_runtime.models import prices
from agent_runtime.models.asking import MAX_TOKENS
from agent_runtime.models.base import (
    ChatMessage,
    OnText,
    Opaque,
    Request,
    Response,
    ToolCall,
    estimate_tokens,
)
from agent_runtime.models.failures import ProviderError, cut_short, from_response
from agent_runtime.models.shaping import Mode, Shape, conversation, shapes
from agent_runtime.models.strict import PERMISSIVE, Dialect

Client = TypeVar("Client")
Stop = Literal["done", "truncated", "refused"]

_ABOUT_SCHEMA = re.compile(r"schema|response_format|text\.format|output_config|grammar", re.I)
_ABOUT_REASONING = re.compile(r"signature|reasoning|thinking|different conversation", re.I)


@dataclass(slots=True)
class Prompt:
    system: str
    messages: list[ChatMessage]
    shape: Shape
    max_tokens: int


@dataclass(slots=True)
class Answer:
    """What a provider said, before it is judged."""

    reason: str | None
    """Why it stopped, in the provider's word. None if it never said."""
    text: str
    calls: Sequence[ToolCall]
    usage: Usage | None
    replay: Any = None
    """What to send back in place of the text and the calls, as JSON data."""
    cache_writes: int = 0


Events = AsyncGenerator[str | Answer, None]


class Provider(ABC, Generic[Client]):
    """One call to one provider, with the SDK's retries off. Any event loop may use it."""

    prefix: ClassVar[str]
    priced_as: ClassVar[str | None]
    stops: ClassVar[Mapping[str, Stop]]
    """Any other reason for stopping is a failure."""
    modes: ClassVar[Sequence[Mode]] = ("schema", "json", "prompt")
    dialect: ClassVar[Dialect] = PERMISSIVE
    shows_schema: ClassVar[bool] = True
    """Whether the server shows the model the schema that it enforces."""
    thinking_room: ClassVar[int] = 4096
    """Reasoning counts against the token limit, and would leave the answer none."""
    default_timeout: ClassVar[float] = 120.0
    wants_retries = True

    def __init__(
        self, model: str, *, base_url: str | None, api_key: str, timeout: float | None = None
    ) -> None:
        self.name = f"{self.prefix}:{model}"
        self.model = model
        self.base_url = base_url
        self.timeout = timeout or self.default_timeout
        self._api_key = api_key
        self._shapes: dict[tuple[int, int], tuple[object, list[Shape]]] = {}
        self._clients: dict[
            asyncio.AbstractEventLoop, tuple[Client, AsyncGenerator[Client, None]]
        ] = {}

    @abstractmethod
    def connect(self, http: httpx2.AsyncClient) -> Client:
        """The SDK's client."""

    @abstractmethod
    def exchange(self, client: Client, prompt: Prompt, stream: bool) -> Events:
        """Send the prompt. Yield the text as it comes, if streaming, and then the answer."""

    def combines_tools_and_schema(self) -> bool:
        return True

    def failure(self, error: Exception) -> ModelError | None:
        """What an SDK's error means, if a server answered."""
        if not hasattr(error, "body") or (error.body is None and not hasattr(error, "response")):
            return None
        response = getattr(error, "response", None)
        status, headers = (response.status_code, response.headers) if response else (200, {})
        return from_response(status, error.body, headers)

    async def generate(self, request: Request, on_text: OnText | None = None) -> Response:
        ways = self._ways(request)
        way, owner = 0, self.name
        limit = max(request.max_tokens, min(request.max_tokens + self.thinking_room, MAX_TOKENS))
        untried = list(ways)
        while True:
            shape = untried[way]
            messages = conversation(request.messages, shape, owner)
            prompt = Prompt((request.system + shape.instructions).strip(), messages, shape, limit)
            outcome = await self._send(prompt, on_text)
            if isinstance(outcome, Answer):
                # Only an answer proves that the stricter ways were what the server rejected.
                ways[:] = untried[way:]
                return await self._judge(outcome, prompt)
            if _ABOUT_REASONING.search(outcome.detail) and any(m.opaque for m in messages):
                # Reasoning is bound to all before it, so trimming the history spoils it.
                owner = ""
            elif _ABOUT_SCHEMA.search(outcome.detail) and untried[way + 1 :]:
                way += 1
            else:
                raise outcome

    def _ways(self, request: Request) -> list[Shape]:
        key = id(request.schema), id(request.tools)
        if not (kept := self._shapes.get(key)):
            ways = shapes(
                request.schema,
                request.tools,
                modes=self.modes,
                dialect=self.dialect,
                fold=not self.combines_tools_and_schema(),
                shows_schema=self.shows_schema,
            )
            if len(self._shapes) >= 64:
                self._shapes.clear()
            # Holding both objects keeps their ids from being used again.
            kept = self._shapes[key] = (request.schema, request.tools), ways
        return kept[1]

    async def _send(self, prompt: Prompt, on_text: OnText | None) -> Answer | ProviderError:
        """The answer, or a rejection that came before any text and may be put right."""
        client = await self._client()
        deadline = asyncio.get_running_loop().time() + self.timeout
        spoke = False
        async with aclosing(self.exchange(client, prompt, on_text is not None)) as events:
            while True:
                try:
                    # One deadline for the whole answer: keep-alives never trip a read timeout.
                    async with asyncio.timeout_at(deadline):
                        event = await anext(events)
                except Exception as error:
                    outcome = self._explain(error)
                    break
                if isinstance(event, Answer):
                    return event
                if event and on_text:
                    spoke = True
                    await on_text(event)
        if isinstance(outcome, ProviderError) and outcome.bad_request and not spoke:
            return outcome
        # Raised out here, so that the SDK's error and what it quotes are not attached.
        raise outcome

    def _explain(self, error: Exception) -> ModelError:
        if isinstance(error, ModelError):
            return error
        if isinstance(error, TimeoutError):
            return ProviderError(f"No whole answer came within {self.timeout:g} seconds.")
        return self.failure(error) or ProviderError(
            f"No readable answer came ({type(error).__name__}). Check the URL and the network.",
            detail=str(error),
        )

    async def _judge(self, answer: Answer, prompt: Prompt) -> Response:
        if not answer.reason:
            raise cut_short()
        stop = self.stops.get(answer.reason)
        if not stop:
            raise ProviderError(f"The model stopped for the reason {answer.reason[:48]!r}.")
        # A server that reports no usage must not get round the conversation's budget.
        usage = answer.usage or Usage(
            input_tokens=estimate_tokens(prompt.system + "".join(m.text for m in prompt.messages)),
            output_tokens=estimate_tokens(answer.text + "".join(c.arguments for c in answer.calls)),
        )
        usage.model_calls = 1
        if self.priced_as:
            usage.cost = await prices.cost(self.priced_as, self.model, usage, answer.cache_writes)
        # The calls of an unfinished answer may look whole, and are not.
        calls = answer.calls if stop == "done" else ()
        # Reasoning that nothing follows is rejected when it is sent back.
        keep = answer.replay and stop == "done" and (calls or answer.text.strip())
        opaque = Opaque(self.name, answer.replay) if keep else None
        return Response(answer.text, calls, stop, usage, opaque, self.name)

    async def _client(self) -> Client:
        """A connection pool belongs to one event loop, so each loop gets a client."""
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            for other in list(self._clients):
                if other.is_closed():
                    self._clients.pop(other, None)
            lifetime = self._lifetime()
            self._clients[loop] = await anext(lifetime), lifetime
        return self._clients[loop][0]

    async def _lifetime(self) -> AsyncGenerator[Client, None]:
        """A generator, because a loop closes its generators as it ends, and so the sockets."""
        http = httpx2.AsyncClient(
            timeout=httpx2.Timeout(self.timeout, connect=5),
            limits=httpx2.Limits(max_connections=1000, max_keepalive_connections=100),
        )
        try:
            yield self.connect(http)
        finally:
            await http.aclose()

    async def close(self) -> None:
        """Close this event loop's connections. The next call opens new ones."""
        if held := self._clients.pop(asyncio.get_running_loop(), None):
            await held[1].aclose()
