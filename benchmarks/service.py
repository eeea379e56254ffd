"""What HTTP adds to a refund, and whether the console slows down as the store fills.

    python -m benchmarks.service [SMALL LARGE]

Each server is a process of its own, on SQLite with a stand-in model. One client sends one request
at a time, the sides take turns, and each figure is a median. Filling the store takes some minutes.
"""

import asyncio
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from itertools import count
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from agent_runtime import Agent, Policy, Risk, allow, escalate, tool
from agent_runtime.server import Limits, Tokens, create_app
from agent_runtime.server.bodies import Text
from agent_runtime.server.running import listen
from agent_runtime.testing import FunctionModel

TOKENS = Tokens("a secret for nothing but this benchmark")
EACH_CUSTOMER = 25
PAGES = {
    "inbox": "/console",
    "list": "/console/conversations",
    "search": "/console/conversations?q=customer-0",
    "overview": "/console/overview",
}


def build(file: Path) -> Agent:
    """A message is "ORDER CENTS". More than 500 dollars needs a reviewer."""

    @tool(risk=Risk.IRREVERSIBLE, resource="order:{order}")
    async def refund(order: str, cents: int) -> str:
        """Refund an order."""
        return "paid"

    policy = Policy(version="benchmark")

    @policy.rule(refund)
    def limit(call):
        return escalate("Over the limit") if call.args.cents > 500_00 else allow()

    def propose(request):
        order, cents = next(m for m in request.messages if not m.note).text.split()
        return {"calls": [{"tool": "refund", "args": {"order": order, "cents": int(cents)}}]}

    return Agent(FunctionModel(propose), tools=[refund], policy=policy, store=f"sqlite:///{file}")


async def converse(agent: Agent, number: int, cents: int) -> None:
    user = f"customer-{number // EACH_CUSTOMER}"
    turn = await agent.step(f"c{number}", f"A{number} {cents}", user=user)
    turn = await agent.confirm(turn.plan.id, user=user)
    assert turn.outcome == "completed" or turn.waiting_for == "staff"


async def fill(file: Path, size: int) -> None:
    """Real conversations: nine in ten are paid, and the tenth waits in the inbox."""
    numbers = iter(range(size))

    async def work() -> None:
        for number in numbers:
            await converse(agent, number, 40_00 if number % 10 else 600_00)

    async with build(file) as agent:
        await asyncio.gather(*(work() for _ in range(64)))


def bare_app() -> FastAPI:
    app = FastAPI()

    @app.post("/echo")
    async def echo(body: Text) -> Text:
        return body

    return app


def service_app(file: Path) -> FastAPI:
    limits = Limits(requests_per_minute=10**9, messages_per_minute=10**9)
    return create_app(build(file), auth=TOKENS, limits=limits)


def _serve(make: Callable[[], FastAPI], listener) -> None:
    config = uvicorn.Config(make(), log_level="warning", timeout_keep_alive=600)
    uvicorn.Server(config).run([listener])


@contextmanager
def server(make: Callable[[], FastAPI], token: str) -> Iterator[Callable[..., bytes]]:
    """Start a server, and give a function that sends it a request."""
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def send(path: str, body: object = None) -> bytes:
        content = None if body is None else json.dumps(body).encode()
        connection.request("GET" if body is None else "POST", path, content, headers)
        response = connection.getresponse()
        assert response.status == 200, response.read()
        return response.read()

    with listen("127.0.0.1", 0) as listener:
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=(make, listener))
        process.start()
        try:
            with closing(HTTPConnection(*listener.getsockname(), timeout=60)) as connection:
                yield send
        finally:
            process.terminate()
            process.join()


def medians(rounds: int, *sides: Callable[[], object]) -> list[float]:
    """Milliseconds for each side, after one round to warm up."""
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(rounds + 1):
        for side, taken in zip(sides, times, strict=True):
            began = time.perf_counter()
            side()
            taken.append((time.perf_counter() - began) * 1000)
    return [statistics.median(taken[1:]) for taken in times]


def refunds(folder: Path, rounds: int) -> dict[str, float]:
    numbers, agent, token = count(), build(folder / "library.db"), TOKENS.issue("ana")
    with (
        server(partial(service_app, folder / "http.db"), token) as service,
        server(bare_app, token) as bare,
        asyncio.Runner() as runner,
    ):

        def over_http() -> None:
            number = next(numbers)
            sent = service(f"/api/conversations/c{number}/messages", {"text": f"A{number} 4000"})
            done = service(f"/api/plans/{json.loads(sent)['plan']['id']}/confirm", {})
            assert json.loads(done)["outcome"] == "completed"

        http, library, echoes = medians(
            rounds,
            over_http,
            lambda: runner.run(converse(agent, next(numbers), 40_00)),
            lambda: [bare("/echo", {"text": "A1 4000"}) for _ in range(2)],
        )
        runner.run(agent.close())
    return {
        "refund over HTTP, ms": http,
        "refund over HTTP / through the library": http / library,
        "refund over HTTP / two bare FastAPI requests": http / echoes,
        "refund over HTTP / both of those": http / (library + echoes),
    }


def pages(folder: Path, sizes: tuple[int, int], rounds: int) -> dict[str, float]:
    figures, files = {}, [folder / "small.db", folder / "large.db"]
    for file, size in zip(files, sizes, strict=True):
        asyncio.run(fill(file, size))
    with ExitStack() as stack:
        token = TOKENS.issue("reviewer", "staff")
        servers = [stack.enter_context(server(partial(service_app, f), token)) for f in files]
        for name, path in PAGES.items():
            small, large = medians(rounds, *(partial(send, path) for send in servers))
            figures[f"{name} with {sizes[1]:,} conversations, ms"] = large
            figures[f"{name} with {sizes[1]:,} / with {sizes[0]:,}"] = large / small
    return figures


def run(small: int = 1_000, large: int = 100_000, rounds: int = 30) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        return refunds(Path(folder), 10 * rounds) | pages(Path(folder), (small, large), rounds)


if __name__ == "__main__":
    for name, figure in run(*map(int, sys.argv[1:])).items():
        print(f"{name:50} {figure:8.2f}")
