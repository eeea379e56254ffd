from datetime import UTC, datetime

import pytest

from agent_runtime import Agent, Context, InvalidInput, Policy, Risk, deny, tool
from agent_runtime.testing import ScriptedModel, files, record, replay
from agent_runtime.testing.projects import open_project
from agent_runtime.testing.world import World
from tests.kit import shop
from tests.kit.conftest import ROOT
from tests.kit.test_files import SHIPPED
from tests.world import call, propose

NOT_ALONE = {
    ("doubt-stays-doubt", 1),  # It hangs on a resource that another conversation holds.
    ("splitting", 0),  # Only the kit's way of planting an earlier action.
}


def without_services(factory):
    def broken(folder):
        return factory(folder).replace(deps=None, checks=[])

    return broken


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_every_conversation_of_every_shipped_scenario_replays_from_its_recording(path, tmp_path):
    project, scenario = open_project(ROOT, None, None), files.read(path).scenario
    with World(project.factory, scenario) as world:
        for step in scenario.steps:
            world.apply(step)
        for number, id in enumerate(world.checker.chats):
            if (path.stem, number) not in NOT_ALONE:
                text = world.look(lambda agent, id=id: record(agent, id))
                (tmp_path / f"{number}.yaml").write_text(text, encoding="utf-8")

    def factory(folder):
        agent = project.factory(folder)
        agent.deps.orders = agent.deps.refund = None
        return agent

    report = replay(tmp_path, factory=factory)
    assert [run.problems for run in report.failed] == []


@pytest.fixture
async def recorded(tmp_path):
    refund = call("refund", order_id="A1", cents=600)
    model = ScriptedModel(["not JSON", {"calls": [call("order", order_id="A1")]}, propose(refund)])
    agent = shop.factory(tmp_path, store=f"sqlite:///{tmp_path}/a.db").replace(model=model)
    await agent.step("chat", "Refund it", user="ana", message_id="m1")
    await agent.step("chat", "yes", user="ana")
    (tmp_path / "chat.yaml").write_text(await record(agent, "chat"))
    yield agent, tmp_path / "chat.yaml"
    await agent.close()


async def test_a_recording_calls_no_live_tool_and_shows_where_a_new_policy_departs(recorded):
    _, path = recorded
    assert not replay(path, factory=without_services(shop.factory)).failed
    stricter = Policy(version="2", allow=[shop.order, shop.voucher, shop.gift])
    stricter.rule(shop.refund)(lambda call: deny("No.") if call.facts.left > 500 else None)
    [run] = replay(path, factory=lambda folder: shop.factory(folder, policy=stricter)).runs
    assert any("step 1: verdict: expected allow, got deny" in each for each in run.problems)


async def test_an_erased_conversation_cannot_be_recorded(recorded):
    agent, _ = recorded
    await agent.erase("ana")
    with pytest.raises(InvalidInput, match="erased"):
        await record(agent, "chat")


async def test_a_guest_is_identified_and_handed_off_again_on_untyped_facts(tmp_path):
    @tool(risk=Risk.READ, anonymous=True)
    def sign_in(ctx: Context, email: str):
        ctx.identify(ctx.deps[email])

    @tool(risk=Risk.READ)
    def transfer(ctx: Context):
        ctx.hand_off()

    transfer.facts(lambda ctx: {"known": ctx.user in ctx.deps.values()})
    policy = Policy(version="1", allow=[sign_in])
    policy.rule(transfer)(lambda call: None if call.facts["known"] else deny("Who?"))
    model = ScriptedModel([{"calls": [call("sign_in", email="a")]}, {"calls": [call("transfer")]}])
    options = {"store": "memory://", "clock": lambda: datetime(2020, 1, 1, tzinfo=UTC)}
    agent = Agent(model, tools=[sign_in, transfer], policy=policy, deps={"a": "ana"}, **options)
    assert (await agent.step("chat", "I am a", user=None)).outcome == "handed_off"
    (tmp_path / "chat.yaml").write_text(await record(agent, "chat"))
    assert not replay(tmp_path, factory=without_services(lambda _: agent)).failed
