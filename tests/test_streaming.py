import asyncio
from contextlib import aclosing

from agent_runtime import Delta, Progress, Reset
from tests.world import call, propose

HELLO = {"next_state": "collect", "reply": 'Say "hi".\nThen wait. 你好 \\ 😀'}


async def stream(world, text, *answers):
    world.model.answers.extend(answers)
    *events, turn = [event async for event in world.agent.stream("chat", text, user="ana")]
    shown = ""
    for event in events:
        shown = "" if isinstance(event, Reset) else shown + getattr(event, "text", "")
    assert shown == turn.reply
    return events


def text_of(events):
    return "".join(event.text for event in events if isinstance(event, Delta))


async def test_a_reply_comes_in_pieces_after_progress_for_its_lookups(world):
    events = await stream(world, "Hi", {"calls": [call("get_order", order_id="A1")]}, HELLO)
    assert events[0] == Progress("get_order")
    assert len(events) > 5
    assert {event.author for event in events[1:]} == {"model"}


async def test_the_runtimes_words_are_streamed_as_its_own(world):
    events = await stream(world, "Refund it", propose(reply="Of course."))
    assert [event.author for event in events] == ["model", "runtime"]
    assert text_of(await stream(world, "yes")).startswith("Done:")


async def test_the_text_of_a_refused_move_is_never_shown(world):
    illegal = {"next_state": "confirm", "reply": "It is paid"}
    assert text_of(await stream(world, "Hi", illegal, HELLO)) == HELLO["reply"]


async def test_text_is_taken_back_when_its_answer_turns_out_bad(world):
    events = await stream(world, "Hi", '{"next_state": "collect", "reply": "Half a', HELLO)
    assert text_of(events[: events.index(Reset())]) == "Half a"


async def test_a_check_sees_each_sentence_before_the_customer_does(make_world):
    world = make_world(checks=[lambda proposal, _: "No." if "is paid" in proposal.reply else None])
    lie = {"next_state": "collect", "reply": "Hello there. It is paid now. Bye."}
    events = await stream(world, "Hi", lie, HELLO)
    assert text_of(events[: events.index(Reset())]) == "Hello there."


async def test_a_reader_that_stops_reading_does_not_hold_the_conversation(world):
    world.model.answers.append(HELLO)
    async with aclosing(world.agent.stream("chat", "Hi", user="ana")) as events:
        await anext(events)
        assert (await world.say("person")).outcome == "handed_off"


async def test_closing_stops_the_model_and_journals_what_it_spent(world):
    world.model.answers.extend([{"calls": [call("get_order", order_id="A1")]}, HELLO])
    async with aclosing(world.agent.stream("chat", "Hi", user="ana", message_id="m")) as events:
        async for event in events:
            if isinstance(event, Delta):
                break
    [entry] = await world.agent.journal("chat")
    assert (entry.kind, entry.detail["usage"]["model_calls"]) == ("abandoned", 2)
    assert entry.detail["usage"]["output_tokens"] > 0
    assert [verdict["tool"] for verdict in entry.detail["verdicts"]] == ["get_order"]
    assert (await world.say("Hi", {"reply": "Again"}, id="m")).reply == "Again"


async def test_closing_never_interrupts_a_claimed_action(world):
    paying, go = asyncio.Event(), asyncio.Event()

    async def pause(ctx):
        paying.set()
        await go.wait()

    world.before = pause
    plan = await world.plan()
    reader = asyncio.ensure_future(anext(world.agent.stream("chat", "yes", user="ana")))
    await paying.wait()
    reader.cancel()
    await asyncio.wait([reader])
    go.set()
    await world.agent.close()
    assert ((await world.agent.status(plan.id)).state, len(world.told)) == ("done", 1)
