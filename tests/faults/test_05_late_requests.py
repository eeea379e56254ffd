"""A request that lands after a lookup found nothing, and a worker that wakes after a ruling."""

import asyncio

import pytest

from agent_runtime import Conflict, NoEffect
from tests.faults.processes import Worker, durable, forks
from tests.faults.shop import Pause
from tests.world import raising


async def stall(shop, *amounts, error=None):
    """A worker that hangs inside the tool until its lease has lapsed. Returns how to wake it."""
    turn = await shop.ask(*amounts)
    shop.before = pause = Pause(error=error)
    paying = asyncio.create_task(shop.press(turn, agent=shop.worker()))
    await pause.reached.wait()
    with pytest.raises(Conflict, match="being sent"):
        await shop.rule(turn, applied=False)
    await shop.at_rest()
    assert "unknown" in await shop.inbox()

    async def wake():
        pause.go.set()
        return await paying

    return turn, wake


async def test_a_request_that_lands_after_lookups_found_nothing_is_paid_once(shop):
    shop.before = raising(TimeoutError())
    turn = await shop.agree(4000)
    shop.before = None
    await shop.at_rest()
    assert (await shop.ask(4000, chat="another")).plan is None
    shop.paid.append(["ana-1", 4000, turn.plan.actions[0].id])  # It was in the network all along.
    [turn] = await shop.at_rest()
    assert (turn.state, shop.amounts, list(shop.told)[-1]) == ("done", [4000], turn.reply)


async def test_a_call_that_answers_after_its_timeout_settles_the_doubt(make_shop):
    shop = make_shop(refund_options={"timeout": 0.02})
    shop.before, shop.found = Pause(), None
    assert (await shop.agree(4000)).waiting_for == "reconciliation"
    await shop.at_rest()
    shop.before.go.set()
    await shop.agent.close()
    [turn] = await shop.at_rest()
    assert (turn.state, shop.amounts, list(shop.told)[-1]) == ("done", [4000], turn.reply)


async def test_a_payment_after_not_applied_is_owned_up_to_and_never_repeated_unseen(shop):
    turn, wake = await stall(shop, 4000)
    assert (await shop.rule(turn, applied=False)).outcome == "failed"
    again = await shop.agree(4000, chat="another")
    assert again.waiting_for == "staff"
    assert "went through after all" in (await wake()).reply
    await shop.at_rest()
    assert (shop.amounts, sorted(await shop.inbox())) == ([4000], ["approval", "contradiction"])
    # That approval was asked for before anyone knew. The reviewer now rejects it.
    await shop.agent.reject(again.plan.id, reviewer="staff")
    await shop.rule(turn, applied=True)
    await shop.check()
    assert (shop.amounts, await shop.inbox()) == ([4000], [])


async def test_an_approval_asked_for_before_the_payment_landed_does_not_pay_it_again(shop):
    turn, wake = await stall(shop, 4000)
    await shop.rule(turn, applied=False)
    again = await shop.agree(4000, chat="another")
    [item] = await shop.agent.inbox()
    await wake()
    assert (await shop.approve(again, seen=item.token)).waiting_for == "staff"
    assert shop.amounts == [4000]


async def test_a_payment_after_not_applied_whose_reply_is_lost_reaches_the_inbox(shop):
    turn, wake = await stall(shop, 4000)
    await shop.rule(turn, applied=False)
    shop.after = raising(ConnectionResetError())
    assert "may have gone through" in (await wake()).reply
    [turn] = await shop.at_rest()
    assert "went through after all" in turn.reply
    assert (shop.amounts, await shop.inbox()) == ([4000], ["contradiction"])


async def test_an_action_that_was_ruled_out_is_never_sent_again(make_shop):
    shop = make_shop(refund_options={"dedup_window": 86_400})
    turn = await shop.ask(4000)
    shop.before = pause = Pause(error=ConnectionError())
    paying = asyncio.create_task(shop.press(turn))
    await pause.reached.wait()
    shop.wait(minutes=2)
    await shop.rule(turn, applied=False)
    await shop.approve(await shop.agree(4000, chat="another"))
    pause.go.set()
    await paying
    await shop.at_rest()
    assert (shop.amounts, await shop.inbox()) == ([4000], ["unknown"])


async def test_a_second_ruling_on_an_order_does_not_hide_the_first(shop):
    shop.before = raising(TimeoutError())
    for cents in (4000, 1000):
        await shop.rule(await shop.agree(cents), applied=False)
    shop.before = None
    assert (await shop.agree(4000)).waiting_for == "staff"
    assert shop.amounts == []


async def test_proof_of_no_effect_after_applied_goes_to_a_person(shop):
    turn, wake = await stall(shop, 4000, error=NoEffect())
    await shop.rule(turn, applied=True)
    await wake()
    assert await shop.inbox() == ["contradiction"]
    await shop.rule(turn, applied=False)
    await shop.at_rest()
    assert (shop.amounts, await shop.inbox()) == ([], [])


async def test_a_case_does_not_fail_while_one_of_its_actions_is_in_doubt(shop):
    turn, wake = await stall(shop, 4000, 3000, 2000, error=NoEffect())
    shop.after = raising(ConnectionResetError())
    await shop.rule(turn, applied=True)
    await wake()
    with pytest.raises(Conflict):
        await shop.rule(turn, applied=False)
    assert (await shop.status(turn)).state == "execute"
    assert shop.amounts == [3000]


async def stall_at(shop, turn, moment, barrier):
    async def tap(point):
        if point == moment:
            shop.tap = None
            barrier.wait(60)  # Its whole event loop stands still, as in a paused machine.
            barrier.wait(60)
            shop.wait(minutes=10)

    shop.tap = tap
    return await shop.press(turn)


@durable
@pytest.mark.parametrize(
    ("moment", "paid", "inbox"),
    [("after commit", [], []), ("before payment", [4000], ["contradiction"])],
)
async def test_a_stalled_process_wakes_after_not_applied(
    shop, store_url, tmp_path, moment, paid, inbox
):
    turn, barrier = await shop.ask(4000), forks.Barrier(2)
    worker = Worker(stall_at, store_url, tmp_path, turn, moment, barrier)
    barrier.wait(60)
    await shop.at_rest()
    await shop.rule(turn, applied=False)
    barrier.wait(60)
    worker.result()
    await shop.at_rest()
    assert (shop.amounts, await shop.inbox()) == (paid, inbox)
