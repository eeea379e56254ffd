"""The payment goes through, its reply is lost, and the customer or the model asks again."""

import asyncio
from datetime import timedelta

import pytest

from agent_runtime import Conflict, NoEffect, Pending
from tests.faults.shop import Pause
from tests.world import raising, returning


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


ERRORS = [
    TimeoutError(),
    ConnectionResetError(),
    ValueError("not JSON"),
    KeyError("id"),
    AssertionError(),
    StopAsyncIteration(),
    MemoryError(),
    Unprintable(),
    Conflict("one of the runtime's own"),
    ExceptionGroup("only part of it failed", [NoEffect()]),
    asyncio.CancelledError(),
    SystemExit(1),
    KeyboardInterrupt(),
]


async def lose_reply(shop, *amounts, error=None, **how):
    usual, shop.after = shop.after, raising(error or ConnectionResetError())
    turn = await shop.agree(*amounts, **how)
    shop.after = usual
    return turn


async def test_any_exception_leaves_the_payment_unknown_until_it_is_found(shop):
    for cents, error in enumerate(ERRORS, 1):
        turn = await lose_reply(shop, cents, error=error)
        assert (turn.state, turn.waiting_for) == ("execute", "reconciliation"), repr(error)
        assert "may have gone through" in turn.reply
        assert (await shop.press(turn)).waiting_for == "reconciliation"
        await shop.agent.sweep()
        assert (await shop.status(turn)).state == "done"
    assert shop.amounts == list(range(1, len(ERRORS) + 1))
    assert len(await shop.check()) == len(ERRORS)


@pytest.mark.parametrize("chat", ["ana", "another"])
async def test_asking_again_is_refused_while_in_doubt_and_reviewed_afterwards(shop, chat):
    first = await lose_reply(shop, 4000)
    for cents in (4000, 3999):  # The model proposes it at every try.
        turn = await shop.ask(cents, chat=chat)
        assert turn.plan is None
        assert "still being checked" in turn.reply
    await shop.agent.sweep()
    assert list(shop.told) == [(await shop.status(first)).reply]
    await shop.agree(4000, chat=chat)
    await shop.at_rest()
    [item] = await shop.agent.inbox()
    assert [each.rule for each in item.escalations] == ["runtime:repeat"]
    assert shop.amounts == [4000]


async def test_a_plan_that_was_already_waiting_elsewhere_does_not_run(shop):
    waiting = await shop.ask(4000, chat="another")
    await lose_reply(shop, 4000)
    assert (await shop.press(waiting)).outcome == "denied"
    await shop.at_rest()
    assert shop.amounts == [4000]


async def test_another_framework_asking_again_pays_nothing_more(shop):
    async def invoke(key):
        args = {"order_id": "ana-1", "cents": 4000}
        return await shop.agent.invoke("refund", args, user="ana", key=key)

    shop.after = raising(TimeoutError())
    assert [(await invoke("a")).waiting_for for _ in range(2)] == ["reconciliation"] * 2
    assert (await invoke("b")).outcome == "denied"
    await shop.agent.sweep()
    assert ((await invoke("a")).state, (await invoke("c")).waiting_for) == ("done", "staff")
    assert shop.amounts == [4000]


async def test_a_plan_of_two_refunds_on_one_order_is_not_paid_again_unseen(shop):
    await shop.agree(4000, 1000, order=1)
    assert (await shop.agree(4000, 1000, order=1, chat="another")).waiting_for == "staff"
    await shop.at_rest()
    assert shop.amounts == [4000, 1000]


async def test_time_settles_nothing_and_reconciling_backs_off(shop):
    looks = []

    async def found(ctx):
        looks.append(shop.now)

    shop.found = found
    turn = await lose_reply(shop, 4000)
    for _ in range(40):
        await shop.agent.sweep()
        shop.wait(seconds=1)
    assert [(at - looks[0]).seconds for at in looks] == [0, 5, 15, 35]
    shop.wait(days=400)
    await shop.at_rest()
    assert (shop.amounts, await shop.inbox()) == ([4000], ["unknown"])
    assert (await shop.rule(turn, applied=True)).state == "done"
    await shop.check()


async def test_a_hook_that_finds_nothing_or_breaks_proves_nothing(shop):
    shop.before = raising(ConnectionError())
    turn = await shop.agree(4000)
    empty = map(returning, [None, False, [], {}, ""])
    for shop.found in [*empty, raising(KeyError()), raising(asyncio.CancelledError())]:
        shop.wait(hours=1)
        assert await shop.agent.sweep() == 1
        assert await shop.agent.sweep() == 0
        assert (await shop.status(turn)).waiting_for == "reconciliation"
    shop.found = raising(NoEffect())
    [turn] = await shop.at_rest()
    assert (turn.outcome, shop.amounts, await shop.inbox()) == ("failed", [], [])


class TestResending:
    """Only a tool that declares a `dedup_window` has its key sent again."""

    @pytest.fixture
    def shop(self, make_shop):
        shop = make_shop(refund_options={"dedup_window": timedelta(hours=24)})
        shop.sent, shop.errors = [], []

        async def before(ctx):
            shop.sent.append(ctx.idempotency_key)
            if shop.errors:
                raise shop.errors.pop(0)

        shop.before = before
        return shop

    async def test_a_request_that_never_arrived_is_sent_again_under_its_key(self, shop):
        shop.errors = [ConnectionError()]
        await shop.agree(4000)
        [turn] = await shop.at_rest()
        assert (turn.state, shop.amounts, shop.sent) == ("done", [4000], shop.keys * 2)

    async def test_a_payment_that_is_found_is_not_sent_again(self, shop):
        await lose_reply(shop, 4000)
        [turn] = await shop.at_rest()
        assert (turn.state, len(shop.sent)) == ("done", 1)

    async def test_nothing_is_sent_in_the_second_half_of_the_window(self, shop):
        shop.errors = [ConnectionError()]
        await shop.agree(4000)
        shop.wait(hours=12)
        await shop.at_rest()
        assert (len(shop.sent), await shop.inbox()) == (1, ["unknown"])

    async def test_a_refused_resend_proves_nothing_and_resends_end(self, shop):
        shop.errors = [ConnectionError(), *[NoEffect()] * 20]
        await shop.agree(4000)
        for _ in range(4):
            await shop.at_rest()
        assert (len(shop.sent), await shop.inbox()) == (5, ["unknown"])

    async def test_a_pending_payment_is_not_sent_again(self, shop):
        shop.errors = [Pending()]
        assert "Under way" in (await shop.agree(4000)).reply
        await shop.at_rest()
        assert (len(shop.sent), await shop.inbox()) == (1, ["unknown"])

    async def test_one_sweep_resends_while_others_and_the_reviewer_wait(self, shop):
        shop.errors = [ConnectionError()]
        turn = await shop.agree(4000)
        shop.before = paying = Pause()
        shop.found = looking = Pause(3, KeyError())
        sweeps = [asyncio.create_task(shop.worker().sweep()) for _ in range(3)]
        await looking.reached.wait()
        looking.go.set()
        await paying.reached.wait()
        with pytest.raises(Conflict, match="being sent"):
            await shop.rule(turn, applied=False)
        paying.go.set()
        await asyncio.gather(*sweeps)
        [turn] = await shop.at_rest()
        assert (turn.state, shop.amounts) == ("done", [4000])
