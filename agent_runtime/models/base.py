"""The one interface that every model has, whoever serves it. Users can implement it too."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from msgspec import Struct, field

from agent_runtime.core.usage import Usage


@dataclass(slots=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema."""


class ToolCall(Struct):
    id: str
    name: str
    arguments: str
    """JSON as the model wrote it, so that the one reader judges it."""


@dataclass(slots=True)
class Opaque:
    """Reasoning that a provider wants back unchanged. Every other provider drops it."""

    provider: str
    data: Any


class ChatMessage(Struct):
    role: Literal["user", "assistant", "tool"]
    text: str
    calls: Sequence[ToolCall] = ()
    """An assistant's calls. One tool message for each follows, in the same order."""
    call: ToolCall | None = None
    """The call that a tool message answers."""
    opaque: Opaque | None = None
    note: bool = False
    """A user message that the runtime wrote, not the customer."""


class Request(Struct):
    system: str
    messages: list[ChatMessage]
    tools: Sequence[ToolSpec] = ()
    schema: dict[str, Any] | None = None
    """The JSON Schema of the answer's text. An agent sends the same `schema` and `tools` objects
    every time, so work that is derived from them can be kept."""
    max_tokens: int = 1024


class Response(Struct):
    text: str = ""
    calls: Sequence[ToolCall] = ()
    stop: Literal["done", "truncated", "refused"] = "done"
    usage: Usage = field(default_factory=lambda: Usage(1))
    opaque: Opaque | None = None
    model: str = ""
    """The name of the model that answered, where that is one of several."""


OnText = Callable[[str | None], Awaitable[None]]
"""Takes the answer's text piece by piece. None takes back all that was given so far."""


class Model(Protocol):
    @property
    def name(self) -> str:
        """As `provider:name`."""

    async def generate(self, request: Request, on_text: OnText | None = None) -> Response:
        """Answer once, streaming if `on_text` is given. Cancelling closes the stream.

        Raises `ContextOverflow` for a prompt that is too long and `ModelError` for other failures.
        """


def estimate_tokens(text: str) -> int:
    """A count that errs high and needs no vocabulary: a token to three bytes, in any script."""
    return len(text.encode(errors="replace")) // 3 + 1
