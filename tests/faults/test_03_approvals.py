"""Repeated, stale and self-made approvals, and approvals that race an expiry or a withdrawal."""

import asyncio

import pytest

from agent_runtime import Conflict, Forbidden, escalate
from tests.faults.shop import Pause


async def test_a_repeated_approval_does_not_reach_the_next_plan(shop):
    first = await shop.agree(60_000)
    await shop.approve(first)
    second = await shop.agree(30_000)
    again = await shop.approve(first)
    assert (again.plan.id, again.state) == (first.plan.id, "done")
    assert (await shop.status(second)).waiting_for == "staff"
    assert (shop.amounts, await shop.inbox()) == ([60_000], ["approval"])
    await shop.at_rest()


async def test_a_stale_approval_does_not_reach_the_plan_that_took_its_place(shop):
    withdrawn = await shop.agree(60_000)
    await shop.agent.decline(withdrawn.plan.id, user="ana")
    await shop.agree(90_000)
    assert (await shop.approve(withdrawn)).outcome == "declined"
    await shop.at_rest()
    assert (shop.amounts, await shop.inbox()) == ([], ["approval"])


async def test_a_replaced_plan_can_be_neither_confirmed_nor_approved(shop):
    old = await shop.ask(60_000)
    new = await shop.ask(90_000)
    with pytest.raises(Conflict, match="replaced"):
        await shop.press(old)
    with pytest.raises(Conflict, match="not agreed"):
        await shop.approve(new)
    await shop.press(new)
    with pytest.raises(Conflict, match="replaced"):
        await shop.approve(old)
    await shop.at_rest()
    assert (shop.amounts, await shop.inbox()) == ([], ["approval"])


async def test_an_approval_does_not_cover_what_came_up_after_the_reviewer_looked(shop):
    turn = await shop.agree(60_000)
    [item] = await shop.agent.inbox()
    shop.policy.rule("refund")(lambda call: escalate("The account was flagged"))
    assert (await shop.approve(turn, seen=item.token)).waiting_for == "staff"
    with pytest.raises(Conflict):  # A double click.
        await shop.approve(turn, seen=item.token)
    [item] = await shop.agent.inbox()
    assert ([e.reason for e in item.escalations], shop.amounts) == (["The account was flagged"], [])
    await shop.approve(turn, seen=item.token)
    assert shop.amounts == [60_000]
    await shop.check()


async def test_customers_cannot_approve_their_own_plans(shop):
    turn = await shop.agree(60_000)
    for reviewer in ("ana", "ANA", " ana "):
        with pytest.raises(Forbidden):
            await shop.agent.approve(turn.plan.id, reviewer=reviewer)
    await shop.press(turn)
    await shop.send("yes")
    await shop.at_rest()
    assert (shop.amounts, await shop.inbox()) == ([], ["approval"])


async def expire(shop, turn):
    shop.wait(days=8)
    await shop.worker().sweep()


RIVALS = {
    "expiry": (expire, "expired"),
    "button": (lambda shop, turn: shop.agent.decline(turn.plan.id, user="ana"), "declined"),
    "words": (lambda shop, turn: shop.send("never mind"), "declined"),
    "rejection": (lambda shop, turn: shop.agent.reject(turn.plan.id, reviewer="other"), "rejected"),
}


@pytest.mark.parametrize("rival", RIVALS)
async def test_an_approval_that_loses_the_race_pays_nothing(shop, rival):
    interfere, outcome = RIVALS[rival]
    turn = await shop.agree(60_000)
    shop.loading = pause = Pause()
    approving = asyncio.create_task(shop.approve(turn))
    await pause.reached.wait()
    await interfere(shop, turn)
    pause.go.set()
    assert (await approving).outcome == outcome
    await shop.at_rest()
    assert (shop.amounts, await shop.inbox()) == ([], [])


@pytest.mark.parametrize("rival", RIVALS)
async def test_an_approval_that_wins_the_race_is_not_called_off(shop, rival):
    turn = await shop.agree(60_000)
    paying = shop.before = Pause()
    deciding = Pause()

    async def tap(point):
        if point == "before commit":
            await deciding()

    shop.tap = tap
    approving = asyncio.create_task(shop.approve(turn))
    await deciding.reached.wait()
    # The rival reads the plan as still waiting, and commits second.
    first, deciding = deciding, Pause()
    interfering = asyncio.create_task(RIVALS[rival][0](shop, turn))
    await deciding.reached.wait()
    shop.wait(days=-8 if rival == "expiry" else 0)  # Only the sweeper's clock was past it.
    first.go.set()
    await paying.reached.wait()
    deciding.go.set()
    await interfering
    paying.go.set()
    await approving
    [turn] = await shop.at_rest()
    assert (turn.state, shop.amounts) == ("done", [60_000])
    said = await shop.agent.transcript("ana", user="ana")
    assert not [each for each in said if "Not done" in each.text]


async def test_a_late_approval_finds_the_plan_expired_without_a_sweep(shop):
    turn = await shop.agree(60_000)
    shop.wait(days=7)
    assert (await shop.approve(turn)).outcome == "expired"
    assert (shop.amounts, len(await shop.check())) == ([], 1)
