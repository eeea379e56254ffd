"""Ask a model until its answer is accepted: the bounded retry behind proposals and `extract`."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from agent_runtime.core.errors import OutputError
from agent_runtime.core.proposals import Refused
from agent_runtime.core.usage import Usage
from agent_runtime.models.base import ChatMessage, Request, Response

T = TypeVar("T")

MAX_TOKENS = 16_384


async def ask(
    generate: Callable[[Request], Awaitable[Response]],
    request: Request,
    accept: Callable[[Response], Awaitable[T]],
    *,
    tries: int,
    usage: Usage,
    on_refused: Callable[[Response, str], None] | None = None,
) -> T:
    """Return what `accept` makes of an answer, or raise `OutputError` after `tries` answers.

    An answer for which `accept` raises `Refused` is appended to the request with the reason. The
    request only grows, because providers bind their reasoning blocks to all that came before.
    """
    reason = "No tries were left."
    for attempt in range(tries):
        response = await generate(request)
        usage.add(response.usage)
        if attempt:
            usage.retries += 1
            usage.retry_tokens += response.usage.tokens
        if response.stop == "done":
            try:
                return await accept(response)
            except Refused as refusal:
                reason = str(refusal)
            request.messages += _feedback(response, reason)
        elif response.stop == "truncated":
            reason = f"The answer was cut off at {request.max_tokens} tokens."
            request.max_tokens = max(request.max_tokens, min(request.max_tokens * 4, MAX_TOKENS))
        else:
            reason = "The model refused to answer."
        if not attempt:
            usage.first_try_failures += 1
        if on_refused:
            on_refused(response, reason)
        if response.stop == "refused":
            break
    raise OutputError(f"The model gave no usable answer. {reason}")


def _feedback(response: Response, reason: str) -> list[ChatMessage]:
    said = response.text if response.text.strip() or response.calls else "(nothing)"
    answer = ChatMessage("assistant", said, response.calls, opaque=response.opaque)
    text = f"That answer was refused and nothing was done. {reason} Answer again."
    results = [ChatMessage("tool", text, call=call) for call in response.calls]
    return [answer, *(results or [ChatMessage("user", text, note=True)])]
