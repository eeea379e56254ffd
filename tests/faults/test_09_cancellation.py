"""The caller cancels at every await: around each store call, the model, the facts and the tool."""

import asyncio
from contextlib import aclosing
from itertools import count

import pytest

from agent_runtime import Turn
from tests.faults.shop import Pause
from tests.world import raising


async def cancelled_at(shop, moment, work):
    """The point at which the work was cancelled, or None if it has fewer than `moment`."""
    moments, reached = count(), []

    async def tap(point):
        if next(moments) == moment and task.cancel():
            reached.append(point)
            await asyncio.sleep(0)

    shop.tap, task = tap, asyncio.create_task(work)
    await asyncio.wait([task])
    shop.tap = None
    assert task.cancelled() or task.result()
    return reached[0] if reached else None


async def streamed(shop, *amounts):
    for text, id in ((shop.request(*amounts), "ask"), ("yes", "yes")):
        async with aclosing(shop.agent.stream(shop.name, text, user=shop.name, message_id=id)) as s:
            events = [event async for event in s]
    assert isinstance(events[-1], Turn)
    return events[-1]


WAYS = {
    "approved": (lambda shop: shop.journey(60_000), [60_000]),
    "several": (lambda shop: shop.journey(4000, 3000), [4000, 3000]),
    "streamed": (lambda shop: streamed(shop, 4000), [4000]),
}


@pytest.mark.parametrize("way", WAYS)
async def test_cancelling_anywhere_leaves_nothing_in_doubt(make_shop, shop, way):
    (work, amounts), points = WAYS[way], set()
    for moment in count():
        each = make_shop(f"customer{moment}", shop.store.store)
        point = await cancelled_at(each, moment, work(each))
        if point is None:
            break
        points.add(point)
        await each.finish()
        await each.at_rest()
        assert "unknown" not in await each.inbox(), point
        assert each.amounts in ([], amounts), point
        if each.amounts:  # The caller has gone, so the receipt must come the other way.
            assert list(each.told)[-1:] == [(await each.agent.latest(each.name)).reply], point
        turn = await each.journey(*amounts)
        assert (turn.state, each.amounts) == ("done", amounts), point
    assert points >= {"in model", "after facts", "after read", "after commit", "after payment"}


async def test_a_cancelled_sweep_loses_nothing(make_shop, shop):
    for moment in count():
        each = make_shop(f"customer{moment}", shop.store.store)
        each.after = raising(TimeoutError())
        await each.agree(4000, 3000)
        each.after = None
        point = await cancelled_at(each, moment, each.agent.sweep())
        await each.finish()
        [turn] = await each.at_rest()
        assert (turn.state, each.amounts, list(each.told)[-1]) == ("done", [4000, 3000], turn.reply)
        if point is None:
            break
    assert moment > 10


async def test_a_clean_shutdown_waits_for_the_payment_of_a_caller_who_left(shop):
    turn = await shop.ask(4000)
    shop.before = paying = Pause()
    pressing = asyncio.create_task(shop.press(turn))
    await paying.reached.wait()
    pressing.cancel()
    closing = asyncio.create_task(shop.agent.close())
    assert not (await asyncio.wait([closing], timeout=0.02))[0]
    paying.go.set()
    await closing
    [turn] = await shop.check()
    assert (turn.state, shop.amounts, list(shop.told)) == ("done", [4000], [turn.reply])
