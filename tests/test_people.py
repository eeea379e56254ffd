"""Reviewers, hand-offs and the passing of time."""

import asyncio
from datetime import timedelta

import pytest

from agent_runtime import Conflict, Forbidden, InvalidInput, Settings, escalate
from tests.world import propose, raising, refund, returning

BIG = refund(60_000)


async def test_an_escalation_waits_in_the_inbox_and_its_reason_is_for_staff(stored_world):
    world = stored_world
    plan = await world.plan(BIG)
    assert await world.agent.inbox() == []
    with pytest.raises(Conflict, match="not agreed"):
        await world.agent.approve(plan.id, reviewer="kim")
    turn = await world.say("yes")
    assert (turn.state, turn.waiting_for, world.paid) == ("confirm", "staff", [])
    [item] = await world.agent.inbox()
    assert (item.kind, item.escalations[0].reason) == ("approval", "Over the monthly limit")
    assert item.facts == {plan.actions[0].id: {"id": "A1", "refundable": 100_000}}
    with pytest.raises(Forbidden):
        await world.agent.approve(plan.id, reviewer=" ANA")
    with pytest.raises(Conflict, match="has changed"):
        await world.agent.approve(plan.id, reviewer="kim", seen="other")
    done = await world.agent.approve(plan.id, reviewer="kim", seen=item.token)
    assert (world.amounts, world.told, await world.agent.inbox()) == ([60_000], [done], [])
    assert "monthly" not in str(await world.agent.transcript("chat", user="ana"))


async def test_a_rejection_tells_the_customer_without_the_note(world):
    plan = (await world.agreed(BIG)).plan
    turn = await world.agent.reject(plan.id, reviewer="kim", reason="Smells of fraud")
    assert (turn.outcome, turn.plan.actions[0].status) == ("rejected", "skipped")
    assert "fraud" not in turn.reply
    assert (await world.agent.approve(plan.id, reviewer="lee")).outcome == "rejected"
    assert world.paid == []


@pytest.mark.parametrize("cents", [20_000, 55_000])
async def test_a_counter_offer_is_a_new_plan_that_needs_a_new_yes(world, cents):
    plan = (await world.agreed(BIG)).plan
    await world.say("While I wait: do you ship abroad?", {"reply": "Yes."})
    with pytest.raises(InvalidInput, match="denies"):
        await world.agent.counter(plan.id, {"cents": 10**9}, reviewer="kim")
    offer = await world.agent.counter(plan.id, {"cents": cents}, reviewer="kim")
    assert (offer.waiting_for, world.told, world.paid) == ("customer", [offer], [])
    with pytest.raises(Conflict):
        await world.agent.approve(plan.id, reviewer="lee")
    assert (await world.say("yes")).state == "done"
    assert world.amounts == [cents]


@pytest.mark.parametrize(
    ("text", "answers"),
    [
        ("no", []),
        ("Never mind", []),
        ("I found the box, so please don't refund it", [{"next_state": "failed"}]),
        ("It turned up after all", [{"intent": "withdraw"}]),
    ],
)
async def test_a_customer_can_withdraw_in_words_until_the_claim(world, text, answers):
    plan = (await world.agreed(BIG)).plan
    turn = await world.say(text, *answers)
    assert (turn.plan.id, turn.outcome) == (plan.id, "declined")
    await world.agent.approve(plan.id, reviewer="kim")
    assert (world.paid, await world.agent.inbox()) == ([], [])


async def test_only_the_record_says_what_was_withdrawn(world):
    withdraw = {"intent": "withdraw", "reply": "I cancelled the first."}
    await world.agreed(BIG)
    await world.agreed(refund(70_000, "A2"))
    turn = await world.say("Drop the first one", withdraw, id="m")
    assert (turn.reply.count("Not done"), await world.agent.inbox()) == (2, [])
    assert (await world.say("Drop the first one", id="m")).outcome == "declined"
    await world.agreed(refund(5))
    late = await world.say("Drop that too", withdraw, {"reply": "It has been paid."})
    assert "cancelled" not in turn.reply + late.reply


async def test_a_no_to_something_else_leaves_an_approval_waiting(world):
    await world.agreed(BIG)
    await world.plan(refund(1, "A2"))
    await world.say("no")
    await world.say("no thanks", {"reply": "All right."})
    assert [item.kind for item in await world.agent.inbox()] == ["approval"]


async def test_a_counter_offer_does_not_approve_what_came_up_while_it_was_made(world):
    plan = (await world.agreed(BIG)).plan

    async def escalate_anew(ctx):
        world.loading = None
        world.policy.rule("refund")(lambda call: escalate("The account was flagged"))
        await world.agent.approve(plan.id, reviewer="lee")

    world.loading = escalate_anew
    with pytest.raises(Conflict, match="has changed"):
        await world.agent.counter(plan.id, {"cents": 55_000}, reviewer="kim")


async def test_a_counter_offer_can_be_accepted_during_a_hand_off(world):
    plan = (await world.agreed(BIG)).plan
    await world.say("person")
    await world.agent.counter(plan.id, {"cents": 100}, reviewer="kim")
    assert ((await world.say("yes")).state, world.amounts) == ("done", [100])


async def test_staff_can_reject_an_approved_plan_until_it_starts(world):
    plan = (await world.agreed(BIG)).plan
    world.loading = raising(OSError())
    await world.agent.approve(plan.id, reviewer="kim")
    assert (await world.agent.reject(plan.id, reviewer="lee")).outcome == "rejected"


async def test_on_turn_gets_each_turn_once_even_if_it_acts_on_the_conversation(make_world):
    async def on_turn(turn):
        world.told.append(turn.reply)
        await asyncio.sleep(0)
        if turn.reply == "2":
            await world.agent.release("chat", reviewer="kim")

    world = make_world(on_turn=on_turn)
    await world.say("person")
    await asyncio.gather(*(world.agent.reply("chat", text, reviewer="kim") for text in "012"))
    assert world.told == ["0", "1", "2", "You are back with the automated assistant."]


async def test_a_worker_without_on_turn_keeps_the_turn_for_one_that_has_it(world):
    plan = (await world.agreed(BIG)).plan
    office = world.worker(on_turn=None)
    await office.approve(plan.id, reviewer="kim")
    await office.sweep()
    await world.agent.sweep()
    assert [turn.outcome for turn in world.told] == ["completed"]


async def test_a_slow_reconcile_hook_holds_up_no_other_conversation(make_world):
    told, asked, go = asyncio.Queue(), asyncio.Event(), asyncio.Event()
    world = make_world(settings=Settings(sweep_every=timedelta(milliseconds=5)), on_turn=told.put)
    world.after, world.found = raising(OSError()), lambda _: asked.set() or go.wait()
    await world.agreed()
    await world.plan(refund(1, "B1"), chat="other", user="bo")
    async with world.agent:
        await asked.wait()
        world.wait(days=2)
        first = await told.get()
        go.set()
    assert first.outcome == "expired"


async def test_the_next_case_sees_what_is_under_way_and_giving_up_on_it_spares_the_first(world):
    plan = (await world.agreed(BIG)).plan
    turn = await world.say("Can you sell me a boat?", {"next_state": "failed"})
    assert "Refund 60000 cents on A1" in world.model.requests[-1].messages[-2].text
    assert (turn.outcome, turn.plan) == ("failed", None)
    assert (await world.agent.approve(plan.id, reviewer="kim")).state == "done"


@pytest.mark.parametrize("swept", [True, False])
async def test_a_plan_and_an_approval_expire_with_or_without_a_sweep(world, swept):
    waiting = (await world.agreed(BIG, chat="other")).plan
    await world.plan()
    world.wait(days=8)
    if swept:
        assert (await world.agent.sweep(), await world.agent.sweep()) == (2, 0)
        assert [turn.outcome for turn in world.told] == ["expired", "expired"]
    await world.say("yes", {"reply": "To what?"})
    assert (await world.agent.approve(waiting.id, reviewer="kim")).outcome == "expired"
    assert world.paid == []


@pytest.mark.parametrize(("text", "answers"), [("person", []), ("Ugh", [{"intent": "hand_off"}])])
async def test_after_a_hand_off_staff_answer_until_they_release(world, text, answers):
    await world.plan()
    turn = await world.say(text, *answers)
    assert (turn.outcome, turn.waiting_for) == ("handed_off", "staff")
    calls = len(world.model.requests)
    assert (await world.say("yes")).messages == []
    assert [item.kind for item in await world.agent.inbox()] == ["handoff"]
    reply = await world.agent.reply("chat", "How can I help?", reviewer="kim")
    assert (reply.messages[0].author, len(world.model.requests)) == ("staff", calls)
    for _ in range(2):
        await world.agent.release("chat", reviewer="kim")
    assert (await world.say("Thanks", {"reply": "Welcome."})).reply == "Welcome."
    assert (len(world.told), await world.agent.inbox(), world.paid) == (2, [], [])


async def test_a_conversation_over_its_budget_goes_to_a_person(make_world):
    world = make_world(settings=Settings(budget_calls=2))
    turns = [await world.say("Hello", {"reply": "Hi"}) for _ in range(3)]
    assert [turn.outcome for turn in turns] == [None, None, "handed_off"]
    await world.agent.release("chat", reviewer="kim")
    assert (await world.say("Hello")).reply == "Hi"


async def test_on_turn_is_tried_until_it_takes_the_turn(make_world):
    taken = []

    def flaky(turn):
        taken.append(turn.state)
        assert len(taken) > 2

    world = make_world(on_turn=flaky)
    await world.agent.approve((await world.agreed(BIG)).plan.id, reviewer="kim")
    for _ in range(4):
        await world.agent.sweep()
        world.wait(minutes=1)
    assert taken == ["done"] * 3


@pytest.mark.parametrize("by", ["reviewer", "hook", "resend"])
async def test_a_plan_on_one_resource_goes_on_once_its_doubt_is_settled(make_world, by):
    world = make_world(refund_options={"dedup_window": 3600} if by == "resend" else {})
    world.before = raising(TimeoutError())
    plan = (await world.agreed(refund(100), refund(200))).plan
    world.before, world.found = None, returning("found" if by == "hook" else None)
    if by == "reviewer":
        await world.agent.resolve(plan.actions[0].id, applied=True, reviewer="staff")
    await world.agent.sweep()
    assert (await world.agent.status(plan.id)).outcome == "completed"
    assert world.amounts == ([100, 200] if by == "resend" else [200])
    assert (await world.agreed(refund(100))).waiting_for == "staff"  # Both are remembered.


async def test_reconciling_backs_off_and_time_settles_nothing(world):
    looks = []

    async def cannot_tell(ctx):
        looks.append(world.now)

    world.after, world.found = raising(OSError()), cannot_tell
    turn = await world.agreed()
    for _ in range(40):
        await world.agent.sweep()
        world.wait(seconds=1)
    assert [(at - looks[0]).seconds for at in looks] == [0, 5, 15, 35]
    world.wait(days=1000)
    await world.agent.sweep()
    [item] = await world.agent.inbox()
    assert item.finding == "OSError\nSince then: The reconcile hook cannot tell yet."
    world.found = returning("found")
    world.wait(days=1)
    await world.agent.sweep()
    assert (await world.agent.status(turn.plan.id)).plan.actions[0].result == "found"


async def test_the_background_sweep_tells_the_customer_and_closing_waits_for_a_payment(make_world):
    told, paying = asyncio.Queue(), asyncio.Event()
    settings = Settings(sweep_every=timedelta(milliseconds=5))
    world = make_world(settings=settings, on_turn=told.put)

    async def slow(ctx):
        paying.set()
        await asyncio.sleep(0.1)

    async with world.agent:
        await world.plan()
        world.wait(days=2)
        assert (await told.get()).outcome == "expired"
        world.before = slow
        caller = asyncio.create_task(world.agreed())
        await paying.wait()
        caller.cancel()
    assert (world.amounts, told.get_nowait().state) == ([4000], "done")


async def test_the_inbox_and_the_list_come_in_pages(world):
    for number in range(5):
        await world.say("person", chat=f"c{number}")
        world.wait(seconds=1)
    first = await world.agent.inbox(limit=3)
    rest = await world.agent.inbox(limit=3, after=first[-1].cursor)
    assert [item.conversation for item in first + rest] == ["c0", "c1", "c2", "c3", "c4"]
    [latest] = await world.agent.conversations(limit=1)
    [before] = await world.agent.conversations(limit=1, after=latest.cursor)
    assert (latest.conversation, before.conversation) == ("c4", "c3")
    for bad in ({"after": "nonsense"}, {"limit": -1}):
        with pytest.raises(InvalidInput):
            await world.agent.inbox(**bad)


async def test_cases_under_way_in_one_conversation_are_bounded(make_world):
    world = make_world(settings=Settings(open_cases=1, tries=1))
    await world.agreed(BIG)
    assert (await world.say("And another", propose(refund(1, "A2")))).plan is None
