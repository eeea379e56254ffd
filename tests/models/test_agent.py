"""The refund agent through each provider's real SDK."""

import asyncio
import json

import pytest

import app
from agent_runtime import Delta, Fallback, Outcome, Progress, Reset, State
from tests.models.loopback import Raw, Say

LOOK = ("get_order", {"order_id": "A1001"})
REFUND = ("refund", {"order_id": "A1001", "cents": 4999})
QUESTION = "That is the ceramic teapot. " * 4 + "Shall I refund all of it?"


def written(state, reply="", *calls):
    listed = {"calls": [{"tool": tool, "args": args} for tool, args in calls]} if calls else {}
    return json.dumps({"next_state": state, "intent": None, **listed, "reply": reply})


def calling(provider, *calls):
    if provider == "openai-compatible":
        return Say(written("collect", "", *calls))
    return Say("One moment.", list(calls))


async def say(agent, text, streamed):
    if not streamed:
        return await agent.step("chat", text, user="ana"), []
    *events, turn = [event async for event in agent.stream("chat", text, user="ana")]
    shown = ""
    for event in events:
        shown = "" if isinstance(event, Reset) else shown + getattr(event, "text", "")
    assert shown == turn.reply
    return turn, events


@pytest.fixture
async def build(tmp_path):
    agents = []

    def build(model):
        agents.append(app.build(tmp_path, model=model, store="memory://", durable=False))
        return agents[-1]

    yield build
    for agent in agents:
        await agent.close()


@pytest.mark.parametrize("streamed", [False, True], ids=["step", "stream"])
async def test_a_refund_is_completed(server, provider, build, streamed):
    agent = build(server.model(provider))
    server.script = [
        calling(provider, LOOK, ("list_orders", {})),
        Say(written("collect", QUESTION)),
        calling(provider, ("refund", {"order_id": "A1001", "cents": -1})),
        calling(provider, REFUND),
    ]
    turn, events = await say(agent, "A1001 arrived broken", streamed)
    assert (turn.reply, turn.usage.model_calls) == (QUESTION, 2)
    if streamed:
        assert events[:2] == [Progress("get_order"), Progress("list_orders")]
        assert sum(isinstance(event, Delta) for event in events) > 3
    turn, _ = await say(agent, "All of it", streamed)
    assert (turn.state, turn.usage.retries, agent.deps.refunds()) == (State.CONFIRM, 1, [])
    turn, _ = await say(agent, "yes", streamed)
    assert turn.outcome is Outcome.COMPLETED
    assert [(r.order_id, r.cents) for r in agent.deps.refunds()] == [("A1001", 4999)]
    assert len({prefix(body) for body in server.requests}) == 1
    assert "Ceramic teapot" in json.dumps(server.requests[-1])


def prefix(body):
    """All of a request but its conversation. Of that, only the first message."""
    (key,) = body.keys() & {"messages", "input", "contents"}
    return json.dumps(body | {key: body[key][0]})


async def test_calls_written_in_the_text_work_everywhere(server, provider, build):
    server.script = [Say(written("collect", "", LOOK)), Say(written("collect", QUESTION))]
    turn, _ = await say(build(server.model(provider)), "A1001 arrived broken", False)
    assert turn.reply == QUESTION


async def test_another_provider_takes_over_half_way_through_a_stream(server, build):
    agent = build(Fallback([server.model("anthropic"), server.model("gemini")], tries=1))
    server.script = [
        Say(calls=[LOOK]),
        Say(written("collect", "Words that are taken back. " * 9), fault="cut"),
        Say(written("collect", QUESTION)),
    ]
    turn, events = await say(agent, "A1001 arrived broken", True)
    assert (turn.reply, events.count(Reset())) == (QUESTION, 1)


async def test_with_every_provider_down_the_case_is_intact(server, build):
    agent = build([server.model("openai"), server.model("deepseek")])
    server.script = [Say(calls=[REFUND]), Raw(401, {}), Raw(402, {})]
    offered, _ = await say(agent, "Refund A1001", False)
    turn, _ = await say(agent, "How long will it take?", False)
    assert "try again" in turn.reply and turn.plan.id == offered.plan.id
    assert (await agent.confirm(turn.plan.id, user="ana")).outcome is Outcome.COMPLETED


async def test_closing_the_agents_stream_closes_the_providers(server, provider, build):
    agent = build(server.model(provider))
    server.script = [Say(written("collect", QUESTION * 2), fault="hang")]
    events = agent.stream("chat", "Hello", user="ana")
    assert isinstance(await anext(events), Delta)
    await events.aclose()
    assert await asyncio.to_thread(server.hung_up.wait, 10)
    assert "abandoned" in [entry.kind for entry in await agent.journal("chat")]
