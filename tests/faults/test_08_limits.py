"""A limit of $500 in 30 days, split over conversations or over the actions of one plan."""

import asyncio

from agent_runtime import NoEffect
from agent_runtime.runtime import ledger
from tests.faults.shop import Pause
from tests.world import raising


async def test_conversations_that_all_saw_an_empty_history_share_the_limit(shop):
    turns = [await shop.ask(20_000, order=n, chat=f"chat{n}") for n in (1, 2, 3)]

    async def tap(point):
        if point == "before commit":
            await judged()

    judged, shop.tap = Pause(3), tap
    pressing = asyncio.gather(*(shop.press(turn, shop.worker()) for turn in turns))
    await judged.reached.wait()
    judged.go.set()
    await pressing
    await shop.at_rest()
    assert (shop.amounts, await shop.inbox()) == ([20_000, 20_000], ["approval"])


async def test_the_actions_of_one_plan_add_up_before_any_of_them_runs(shop):
    turn = await shop.agree(20_000, 20_000, 20_000)
    await shop.at_rest()
    assert (turn.waiting_for, shop.amounts) == ("staff", [])
    await shop.approve(turn)
    assert shop.amounts == [20_000] * 3
    await shop.check()


async def test_another_conversation_uses_up_the_limit_between_two_actions(shop):
    turn = await shop.ask(20_000, 20_000)
    shop.before = paying = Pause()
    pressing = asyncio.create_task(shop.press(turn))
    await paying.reached.wait()
    await shop.agree(25_000, order=3, chat="another")
    paying.go.set()
    assert (await pressing).waiting_for == "staff"
    await shop.at_rest()
    assert shop.amounts == [25_000, 20_000]


async def test_a_payment_in_doubt_keeps_its_share_until_it_is_disproved(shop):
    shop.before = raising(TimeoutError())
    await shop.agree(40_000)
    shop.before = None
    shop.wait(days=90)
    assert (await shop.agree(20_000, order=2, chat="second")).waiting_for == "staff"
    shop.found = raising(NoEffect())
    await shop.agent.sweep()
    assert (await shop.agree(20_000, order=3, chat="third")).state == "done"
    await shop.at_rest()
    assert shop.amounts == [20_000]


async def test_a_payment_that_settles_while_a_long_history_is_read_still_counts(shop, monkeypatch):
    monkeypatch.setattr(ledger, "PAGE", 1)
    shop.after = raising(TimeoutError())
    doubts = [await shop.agree(20_000, order=n, chat=f"chat{n}") for n in (1, 2)]
    shop.after = None
    turn = await shop.ask(20_000, order=3)

    async def tap(point):
        if point == "after scan":
            shop.tap = None
            for doubt in doubts:
                await shop.rule(doubt, applied=True)

    shop.tap = tap
    assert (await shop.press(turn)).waiting_for == "staff"
    assert shop.amounts == [20_000, 20_000]
