"""What the speed rests on, as counts."""

import gc
import subprocess
import sys
import weakref

import agent_runtime
from agent_runtime import Forbidden
from benchmarks.speed.ours import Ours
from benchmarks.speed.workload import LINES, Shop, converse
from tests.proxy import Proxy
from tests.world import World


async def test_a_refund_takes_at_most_twelve_round_trips_to_postgresql(postgres):
    with Proxy(postgres.fresh_url()) as proxy:
        runtime, trips = Ours(Shop(), proxy.url), []
        await converse(runtime, 1)
        # After the first, the customer has a history to read. The last moves between workers.
        for order in ("first", "second", "third"):
            before = proxy.round_trips
            for number, line in enumerate(LINES):
                text = line.format(order=order)
                agent = runtime.agent.replace() if order == "third" else runtime.agent
                await agent.step(order, text, user="ana", message_id=str(number))
            trips.append(proxy.round_trips - before)
        await runtime.close()
    assert (trips, list(runtime.shop.paid)) == ([9, 11, 12], ["first", "second", "third"])


async def test_a_chat_turn_stores_under_two_kilobytes(tmp_path):
    runtime = Ours(Shop(), f"sqlite:///{tmp_path}/a.db")
    for number in range(300):
        await runtime.say("chat", "Thanks. And what about my other question?", f"m{number}")
    await runtime.close()
    assert (tmp_path / "a.db").stat().st_size / 300 < 2_000


async def test_an_agent_is_freed_though_its_owner_keeps_an_error_that_it_raised():
    world = World()
    await world.plan()
    try:
        await world.say("Hello", user="bo")
    except Forbidden as error:
        world.error = error  # Its traceback leads through the turn's objects back to the agent.
    alive = weakref.ref(world.agent)
    del world
    gc.collect()
    assert alive() is None


def test_building_an_agent_loads_no_sdk_driver_or_framework():
    program = """
import sys
from agent_runtime import Agent
from agent_runtime.testing import ScriptedModel
Agent(ScriptedModel([{"reply": "Hi"}]), store="memory://").step_sync("c", "Hello", user="ana")
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = "openai anthropic google sqlalchemy psycopg redis fastapi starlette hypothesis typer"
    assert "agent_runtime.agent" in loaded
    assert [name for name in heavy.split() if name in loaded] == []


def test_the_public_names_are_these():
    assert agent_runtime.__all__ == [
        *("Agent", "AgentError", "Call", "ConfigError", "Conflict", "Context", "Delta", "Fallback"),
        *("Forbidden", "History", "InboxItem", "InvalidInput", "Model", "ModelError", "NoEffect"),
        *("NotFound", "Outcome", "OutputError", "Pending", "Policy", "Progress", "Proposal"),
        *("Record", "Request", "Reset", "Risk", "Settings", "State", "Status", "StoreError"),
        *("Tool", "Turn", "Verdict", "Waiting", "allow", "deny", "escalate", "extract"),
        *("extract_sync", "get_model", "load_toml", "tool"),
    ]
    assert [getattr(agent_runtime, name).__name__ for name in agent_runtime.__all__] == (
        agent_runtime.__all__
    )
