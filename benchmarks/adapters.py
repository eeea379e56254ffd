"""Time a call through each adapter against the same call through its bare SDK, on loopback.

Run `python -m benchmarks.adapters`. The figure is the ratio of the median times, with retries and
pricing included. The server answers at once, so this is the worst case.
"""

import asyncio
import json
from functools import partial
from operator import attrgetter
from statistics import median
from time import perf_counter

import httpx2

from agent_runtime.models.base import ChatMessage, Request, ToolSpec
from agent_runtime.models.provider import Prompt
from agent_runtime.models.registry import as_model
from agent_runtime.models.shaping import conversation
from tests.models.loopback import MODELS, Loopback, Say

CALLS = 200
METHODS = {
    "openai": "responses.create",
    "anthropic": "messages.create",
    "gemini": "aio.models.generate_content",
}


class Unchecked(Loopback):
    def answer(self, provider, body):
        return Say(json.dumps({"reply": "Your order is on its way."}))


def request() -> Request:
    def record(*names):
        fields = {name: {"type": "string"} for name in names}
        return {"type": "object", "properties": fields, "required": list(names)}

    tools = [ToolSpec(f"tool_{n}", "Look something up.", record("id", "why")) for n in range(5)]
    messages = [ChatMessage(role, "Where is my order? " * 5) for role in ["user", "assistant"] * 5]
    return Request("Help the customer. " * 50, messages[:-1], tools, record("next_state", "reply"))


async def compare(server: Loopback, provider: str) -> tuple[float, float]:
    """The median seconds of the adapter and of the SDK, which take turns."""
    model, asked = server.model(provider), request()
    shape = model._ways(asked)[0]
    messages = conversation(asked.messages, shape, model.name)
    body = model.body(Prompt(asked.system + shape.instructions, messages, shape, 1024))
    async with httpx2.AsyncClient() as http:
        create = attrgetter(METHODS.get(provider, "chat.completions.create"))
        client = model.connect(http)
        calls = [partial(as_model(model).generate, asked), partial(create(client), **body)]
        times = [[], []]
        for _ in range(CALLS):
            for call, taken in zip(calls, times, strict=True):
                start = perf_counter()
                await call()
                taken.append(perf_counter() - start)
    return median(times[0]), median(times[1])


def measure() -> dict[str, tuple[float, float]]:
    with Unchecked() as server:
        return {provider: asyncio.run(compare(server, provider)) for provider in MODELS}


def run() -> dict[str, float]:
    return {provider: ours / bare for provider, (ours, bare) in measure().items()}


if __name__ == "__main__":
    for provider, (ours, bare) in measure().items():
        print(f"{provider:18} {ours / bare:.2f}x  {ours * 1e3:.2f} ms against {bare * 1e3:.2f} ms")
