"""The same work through each way in: `invoke`, sync tools and calls, streams, replay, start-up."""

import asyncio
import os
import shutil
import statistics
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

from agent_runtime import Agent, Policy, Risk, tool
from agent_runtime.testing import FunctionModel
from benchmarks.speed.growth import path_of
from benchmarks.speed.ours import Ours
from benchmarks.speed.race import rates
from benchmarks.speed.workload import CENTS, Shop, converse

ROOT = Path(__file__).parents[2]

CTRLRUN_POLICY = """
schema: ctrlrun.policy/v2
actions:
  refund:
    effect: "refund:{order_id}"
    rules:
      - when: {cents_gte: 0, cents_lte: 50000}
        decision: allow
      - decision: deny
"""


async def invoke(places, scale):
    import ctrlrun

    found, numbers = {}, count()
    for kind in ("memory", "sqlite"):
        shop = Shop()
        runtime = Ours(shop, places.fresh(kind), history=None)
        store = ctrlrun.InMemoryStateStore()
        if kind == "sqlite":
            store = ctrlrun.SQLiteStateStore(path_of(places.fresh(kind)))
            # Its default, NORMAL, can lose a claim in a power cut. Ours cannot.
            store._connection().execute("PRAGMA synchronous = FULL")
        control = ctrlrun.Control(ctrlrun.Policy.from_yaml(CTRLRUN_POLICY), store)
        protected = ctrlrun.protect("refund", effect="refund:{order_id}", control=control)(shop.pay)

        async def ours(times, agent=runtime.agent):
            for _ in range(times):
                order = f"A{next(numbers)}"
                args = {"order_id": order, "cents": CENTS}
                if (await agent.invoke("refund", args, user="ana", key=order)).state != "done":
                    raise AssertionError("It did not pay")

        async def theirs(times, protected=protected):
            with ctrlrun.context(agent="support"):
                for _ in range(times):
                    protected(order_id=f"A{next(numbers)}", cents=CENTS)

        rate = await rates({"ours": ours, "ctrlrun": theirs})
        await runtime.close()
        found[f"{kind}: our ms a call"] = 1000 / rate["ours"]
        found[f"{kind}: times ctrlrun's rate"] = rate["ours"] / rate["ctrlrun"]
    return found


class Blocking(Ours):
    async def say(self, conversation, text, message_id):
        self.agent.step_sync(conversation, text, user=conversation, message_id=message_id)


class Streaming(Ours):
    async def say(self, conversation, text, message_id):
        async for _ in self.agent.stream(
            conversation, text, user=conversation, message_id=message_id
        ):
            pass


async def ways_in(places, scale):
    """Each as a multiple of the time that `step` takes with async tools, on SQLite."""
    runtimes = {
        "step": Ours(Shop(), places.fresh("sqlite")),
        "sync tools": Ours(Shop(), places.fresh("sqlite"), sync_tools=True),
        "step_sync": Blocking(Shop(), places.fresh("sqlite")),
        "stream": Streaming(Shop(), places.fresh("sqlite")),
        "100 tools": Ours(Shop(), places.fresh("sqlite"), more_tools=98),
    }
    works = {name: lambda n, r=runtime: converse(r, n) for name, runtime in runtimes.items()}
    rate = await rates(works)
    found = {name: rate["step"] / rate[name] for name in list(rate)[1:]}
    plain = {"sync tools": works["sync tools"]}
    before = await rates(plain)
    async with _stalled(200):
        during = await rates(plain)
    for runtime in runtimes.values():
        await runtime.close()
    name = "sync tools, beside 200 stalled tools and 200 stalled models, against alone"
    return found | {name: before["sync tools"] / during["sync tools"]}


@asynccontextmanager
async def _stalled(each):
    over = threading.Event()
    stuck = tool(risk=Risk.READ, timeout=600)(lambda: over.wait())
    model = FunctionModel(lambda _: asyncio.sleep(600))
    agent = Agent(
        model, tools=[stuck], policy=Policy(version="1", allow=[stuck]), store="memory://"
    )
    calls = [agent.invoke(stuck, {}, user="ana", key=str(n)) for n in range(each)]
    calls += [agent.step(str(n), "Hello", user="ana") for n in range(each)]
    waiting = asyncio.gather(*calls, return_exceptions=True)
    await asyncio.sleep(0.5)
    yield
    over.set()
    waiting.cancel()
    await asyncio.wait([waiting])
    waiting.exception()
    await agent.close()


async def replaying(places, scale):
    shipped, folder = sorted(ROOT.glob("scenarios/*.yaml")), Path(places.folder, "project")
    shutil.copytree(ROOT / "scenarios", folder, ignore=shutil.ignore_patterns("*.yaml"))
    total = 1_000 // scale
    for number in range(total):
        shutil.copy(shipped[number % len(shipped)], folder / f"{number}.yaml")
    return {f"seconds for {total:,} scenarios": _seconds(*CLI, "replay", folder)}


CLI = (Path(sys.executable).with_name("agent-runtime"),)


def _seconds(*command):
    started = time.perf_counter()
    # With bytecode cached, as it is for an installed package.
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=ROOT, env=variables)
    return time.perf_counter() - started


async def start_up(places, scale):
    python = (sys.executable, "-c")
    commands = {
        "baseline": (*python, "import asyncio; from pydantic import BaseModel"),
        "import agent_runtime": (*python, "import agent_runtime"),
        "from agent_runtime import Agent": (*python, "from agent_runtime import Agent"),
        "agent-runtime --version": (*CLI, "--version"),
        "agent-runtime --help": (*CLI, "--help"),
    }
    rounds = [{name: _seconds(*command) for name, command in commands.items()} for _ in range(9)]
    seconds = {name: statistics.median(each[name] for each in rounds) for name in commands}
    baseline = seconds.pop("baseline")
    return {name: each / baseline for name, each in seconds.items()} | {
        "baseline, seconds": baseline
    }
