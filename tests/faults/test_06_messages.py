"""Messages that are delivered twice, that arrive together, or that answer something else."""

import asyncio

import pytest

from agent_runtime.runtime.filing import RECENT_IDS
from tests.faults.shop import Pause


@pytest.fixture(params=["one worker", "two workers"])
def other(request, shop):
    return shop.agent if request.param == "one worker" else shop.worker()


def hold_model(shop):
    pause = Pause()

    async def tap(point):
        if point == "in model":
            await pause()

    shop.tap = tap
    return pause


async def heard(shop):
    said = await shop.agent.transcript("ana", user="ana")
    return [each.text for each in said if each.author == "customer"]


async def test_a_message_delivered_again_after_its_turn_changes_nothing(shop, other):
    first = await shop.ask(4000, id="ask")
    assert (await shop.ask(4000, id="ask", agent=other)).plan == first.plan
    done = await shop.send("yes", id="yes")
    assert (await shop.ask(4000, id="ask", agent=other)).reply == done.reply
    await shop.ask(3000, id="next")
    # The old yes does not land on the new plan.
    assert (await shop.send("yes", id="yes", agent=other)).reply == done.reply
    assert (shop.amounts, shop.model_calls, len(await heard(shop))) == ([4000], 2, 3)
    await shop.at_rest()


async def test_a_message_id_is_known_however_many_came_after_it(shop, other):
    await shop.ask(4000, id="ask")
    done = await shop.send("yes", id="yes")
    for number in range(RECENT_IDS + 2):
        await shop.ask(100 + number, id=f"later {number}")
        assert (await shop.send("yes", id="yes", agent=other)).reply == done.reply
    assert shop.amounts == [4000]


async def test_a_message_delivered_again_during_its_turn_makes_one_plan(shop, other):
    thinking = hold_model(shop)
    first = asyncio.create_task(shop.ask(4000, id="ask"))
    await thinking.reached.wait()
    second = asyncio.create_task(shop.ask(4000, id="ask", agent=other))
    await (asyncio.sleep(0) if other is shop.agent else second)
    thinking.go.set()
    assert (await first).plan == (await second).plan
    await shop.send("yes")
    assert (shop.amounts, await heard(shop)) == ([4000], [shop.request(4000), "yes"])
    await shop.at_rest()


@pytest.mark.parametrize("id", ["yes", None])
async def test_a_yes_delivered_again_during_the_payment_pays_once(shop, other, id):
    await shop.ask(4000)
    shop.before = paying = Pause()
    first = asyncio.create_task(shop.send("yes", id=id))
    await paying.reached.wait()
    assert "Done" not in (await shop.send("yes", id=id, agent=other)).reply
    paying.go.set()
    assert (await first).state == "done"
    await shop.at_rest()
    assert shop.amounts == [4000]


@pytest.mark.parametrize("how", ["message", "button", "invoke"])
@pytest.mark.parametrize("amounts", [[4000], [4000, 3000]])
async def test_a_repeat_that_hears_only_under_way_has_the_outcome_pushed(shop, other, how, amounts):
    """The first call's answer may reach nobody: its worker can die with the result on its way."""
    turn, args = await shop.ask(*amounts), {"order_id": "ana-3", "cents": 5}
    agree = {
        "message": lambda agent: shop.send("yes", id="yes", agent=agent),
        "button": lambda agent: shop.press(turn, agent),
        "invoke": lambda agent: agent.invoke("refund", args, user="ana", key="k"),
    }[how]
    shop.after = paid = Pause()
    first = asyncio.create_task(agree(shop.agent))
    await paid.reached.wait()
    assert (await agree(other)).state == "execute"
    paid.go.set()
    receipt = await first
    assert (receipt.state, list(shop.told)) == ("done", [receipt.reply])


async def test_two_messages_at_once_are_both_kept_and_a_yes_runs_the_last_plan_shown(shop, other):
    shop.tap = lambda _: asyncio.sleep(0)
    turns = await asyncio.gather(shop.ask(4000), shop.ask(3000, agent=other))
    assert sorted(await heard(shop)) == [shop.request(3000), shop.request(4000)]
    assert turns[0].plan.id != turns[1].plan.id
    shown = (await shop.agent.transcript("ana", user="ana"))[-1].text
    await shop.send("yes")
    [cents] = shop.amounts
    assert f"Refund {cents} cents" in shown
    await shop.at_rest()


async def test_a_yes_typed_before_the_first_plan_is_no_consent(shop, other):
    thinking = hold_model(shop)
    asking = asyncio.create_task(shop.ask(4000))
    await thinking.reached.wait()
    first, thinking = thinking, hold_model(shop)
    early = asyncio.create_task(shop.send("yes", agent=other))
    await (asyncio.sleep(0) if other is shop.agent else thinking.reached.wait())
    first.go.set()
    await asking
    thinking.go.set()
    turn = await early
    assert (turn.waiting_for, shop.amounts) == ("customer", [])
    assert turn.plan.summary in turn.reply
    assert (await shop.send("yes")).state == "done"
    assert shop.amounts == [4000]
    await shop.check()


@pytest.mark.parametrize("held_at", ["before read", "before commit"])
async def test_a_yes_to_one_plan_does_not_land_on_its_replacement(shop, held_at):
    await shop.ask(1000)
    slow = Pause()

    async def tap(point):
        if point == held_at:
            await slow()

    shop.tap = tap
    yes = asyncio.create_task(shop.send("yes", agent=shop.worker()))
    await slow.reached.wait()
    shop.wait(seconds=1)
    await shop.ask(40_000)
    slow.go.set()
    turn = await yes
    assert (turn.waiting_for, shop.amounts) == ("customer", [])
    assert "Refund 40000 cents" in turn.reply
    assert await shop.at_rest() == []
