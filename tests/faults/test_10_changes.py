"""The order, the price, the policy or the tools change while a plan waits."""

import pytest

from agent_runtime import Policy, Risk, deny, escalate, tool
from tests.world import raising


@pytest.fixture(params=["the yes", "the approval", "the sweep"])
async def waiting(request, shop):
    """A plan that waits for one of these. Returns what takes it further, on a given worker."""
    if request.param == "the approval":
        turn = await shop.agree(60_000)
        return lambda agent: shop.approve(turn, agent)
    turn = await shop.ask(40_000)
    if request.param == "the yes":
        return lambda agent: shop.press(turn, agent)
    shop.loading = raising(ConnectionError())
    await shop.press(turn)
    shop.loading = None

    async def sweep(agent):
        shop.wait(minutes=1)
        await agent.sweep()
        return await shop.status(turn)

    return sweep


def judging(verdict):
    policy = Policy(version="test.2", allow=["get_order"])
    policy.rule("refund")(lambda call: verdict)
    return policy


async def nothing_ran(shop, inbox=()):
    assert len(await shop.at_rest()) == 1
    assert (shop.amounts, await shop.inbox()) == ([], list(inbox))


@pytest.mark.parametrize("order", [["ana", 1000], ["bo", 100_000]], ids=["shrinks", "moves"])
async def test_the_order_changes(shop, waiting, order):
    shop.orders["ana-1"] = order
    assert (await waiting(shop.agent)).outcome == "denied"
    await nothing_ran(shop)


async def test_the_policy_now_denies(shop, waiting):
    turn = await waiting(shop.worker(policy=judging(deny("Refunds are paused."))))
    assert "Refunds are paused." in turn.reply
    verdict = (await shop.entries("verdict", "ana"))[-1]
    assert (verdict.detail["decision"], verdict.detail["policy"]) == ("deny", "test.2")
    await nothing_ran(shop)


async def test_the_policy_now_escalates_for_a_reason_that_nobody_approved(shop, waiting):
    await waiting(shop.worker(policy=judging(escalate("New accounts need a look"))))
    await nothing_ran(shop, ["approval"])


async def test_a_deploy_removes_the_tool(shop, waiting):
    turn = await waiting(shop.worker(tools=shop.tools[:1]))
    assert "no longer available" in turn.reply
    await nothing_ran(shop)


async def test_a_deploy_changes_the_tools_arguments(shop, waiting):
    @tool(risk=Risk.IRREVERSIBLE, resource="order:{order_id}")
    def refund(order_id: str, cents: int, currency: str = "eur"):
        shop.paid.append((order_id, cents, currency))

    assert (await waiting(shop.worker(tools=[refund]))).outcome == "denied"
    await nothing_ran(shop)


class TestALineThatShowsThePrice:
    @pytest.fixture
    def shop(self, make_shop):
        return make_shop(refund_options={"confirm": "Refund {cents} of {facts.refundable}"})

    async def test_the_price_changes(self, shop, waiting):
        shop.orders["ana-1"][1] = 90_000
        turn = await waiting(shop.agent)
        assert (turn.outcome, shop.amounts, await shop.inbox()) == ("changed", [], [])
        assert turn.reply.startswith("Not done: ")


async def test_the_order_changes_between_two_actions(shop):
    async def after(ctx):
        shop.orders["ana-2"][1] = 0

    shop.after = after
    assert (await shop.agree(4000, 3000)).outcome == "denied"
    await shop.at_rest()
    assert shop.amounts == [4000]


async def test_facts_that_stay_unreadable_end_in_expiry(shop):
    turn = await shop.ask(4000)
    shop.loading = raising(ConnectionError())
    assert "under way" in (await shop.press(turn)).reply
    shop.wait(hours=24)
    await nothing_ran(shop)
    assert "expired" in list(shop.told)[-1]


async def test_a_payment_in_doubt_outlasts_its_tool(shop):
    shop.after = raising(TimeoutError())
    turn = await shop.agree(4000)
    shop.agent = shop.worker(tools=shop.tools[:1])
    await shop.at_rest()
    assert await shop.inbox() == ["unknown"]
    assert (await shop.rule(turn, applied=True)).state == "done"
    await shop.check()
