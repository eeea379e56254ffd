"""Two conversations refund one order at once, one of them on facts from before the other paid."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest

from agent_runtime import Policy, Settings, allow, deny
from tests.faults.processes import Worker, durable, forks
from tests.faults.shop import Pause
from tests.world import raising


def without_history():
    """No rule reads history, so the order's own version is all that stands in the way."""
    policy = Policy(version="test.1", allow=["get_order"])

    @policy.rule("refund")
    def refundable(call):
        return deny("Too much.") if call.args.cents > call.facts.refundable else allow()

    return policy


@pytest.fixture
def shop(make_shop):
    return make_shop(policy=without_history())


async def both(shop, second=70_000):
    return await shop.ask(60_000), await shop.ask(second, chat="another")


@pytest.mark.parametrize("second", [70_000, 60_000])
async def test_facts_loaded_before_the_other_paid_are_not_acted_on(shop, second):
    quick, slow = await both(shop, second)
    shop.loading = loaded = Pause()
    pressing = asyncio.create_task(shop.press(slow, agent=shop.worker()))
    await loaded.reached.wait()
    await shop.press(quick)
    loaded.go.set()
    assert (await pressing).outcome == "denied"
    await shop.at_rest()
    assert shop.amounts == [60_000]


async def test_facts_loaded_before_a_payment_whose_reply_was_lost_are_not_acted_on(shop):
    quick, slow = await both(shop)
    shop.loading, shop.after = Pause(), raising(TimeoutError())
    pressing = asyncio.create_task(shop.press(slow, agent=shop.worker()))
    await shop.loading.reached.wait()
    await shop.press(quick)
    await shop.agent.sweep()
    shop.loading.go.set()
    assert (await pressing).outcome == "denied"
    await shop.at_rest()
    assert shop.amounts == [60_000]


@pytest.mark.parametrize(("second", "paid"), [(70_000, [60_000]), (30_000, [60_000, 30_000])])
@pytest.mark.parametrize("waits", [True, False])
async def test_the_second_waits_for_a_running_payment(shop, second, paid, waits):
    first, other = await both(shop, second)
    shop.before = paying = Pause()
    pressing = asyncio.create_task(shop.press(first))
    await paying.reached.wait()
    hasty = replace(Settings(), resource_wait=timedelta(milliseconds=1))
    waiting = asyncio.create_task(shop.press(other, shop.worker(settings=None if waits else hasty)))
    if waits:
        await asyncio.wait([waiting], timeout=0.03)
    else:  # The sweep takes it over.
        assert "under way" in (await waiting).reply
    assert shop.amounts == []
    paying.go.set()
    await asyncio.gather(pressing, waiting)
    assert len(await shop.at_rest()) == 2
    assert (shop.amounts, await shop.inbox()) == (paid, [])


async def press_on_the_same_facts(shop, turn, barrier):
    async def loading(ctx):
        shop.loading = None
        barrier.wait(60)

    shop.loading = loading
    return await shop.press(turn, shop.worker(policy=without_history()))


@durable
async def test_processes_that_all_saw_the_whole_balance_do_not_overdraw_it(
    shop, store_url, tmp_path
):
    turns = [await shop.ask(40_000 + n, chat=f"chat{n}") for n in range(4)]
    barrier = forks.Barrier(len(turns))
    workers = [Worker(press_on_the_same_facts, store_url, tmp_path, t, barrier) for t in turns]
    outcomes = sorted(worker.result().outcome for worker in workers)
    assert (outcomes, len(shop.amounts)) == (["completed"] * 2 + ["denied"] * 2, 2)
    await shop.at_rest()
