import pytest

from agent_runtime import History, Settings
from agent_runtime.core.errors import ContextOverflow
from agent_runtime.core.records import Conversation
from agent_runtime.models.history import tokens_in
from agent_runtime.runtime import tails
from agent_runtime.stores.base import Row
from agent_runtime.stores.memory import MemoryStore
from agent_runtime.testing import FunctionModel
from tests.world import call, propose

LOOKUP = {"calls": [call("get_order", order_id="A1")]}


def chatty(requests):
    def answer(request):
        requests.append(request)
        if not request.schema:
            return f"Summary {len(requests)}"
        return {"reply": "Noted."} if request.messages[-1].role == "tool" else LOOKUP

    return FunctionModel(answer)


@pytest.mark.parametrize(
    "history",
    [
        History(messages=10),
        History(messages=None, tokens=120),
        History(messages=10, summarize=True),
    ],
)
async def test_a_window_is_bounded_and_loses_neither_pairs_nor_the_plan(make_world, history):
    world, requests = make_world(history=history), []
    await world.say("Refund it", propose(slots={"order_id": "A1"}))
    agent = world.worker(model=chatty(requests))
    for number in range(30):
        await agent.step("chat", f"CUSTOMER {number}", user="ana")
    proposals = [request for request in requests if request.schema]
    assert len({request.system for request in proposals}) == 1
    for request in proposals:
        messages = request.messages
        assert len(messages) <= 15
        assert tokens_in(messages) < 350
        assert [c for m in messages for c in m.calls] == [m.call for m in messages if m.call]
        assert any('"cents":4000' in m.text and "Slots" in m.text for m in messages)
    assert "CUSTOMER 28" in [message.text for message in proposals[-1].messages]
    assert not any("CUSTOMER" in request.system for request in requests)


async def test_a_summary_is_made_now_and_then_and_stored(make_world):
    world, requests = make_world(history=History(messages=40, summarize=True)), []
    for number in range(30):
        await world.worker(model=chatty(requests)).step("chat", f"Line {number}", user="ana")
    summaries = [request for request in requests if not request.schema]
    assert len(summaries) == len(await world.entries("summary")) == 4
    assert "Line 0" in summaries[0].messages[0].text
    assert summaries[1].messages[0].text.startswith("Summary")
    assert "Summary" in requests[-1].messages[0].text


async def test_an_overflow_trims_and_tries_again(world):
    for number in range(8):
        await world.say(f"Line {number}", {"reply": "Noted."})
    turn = await world.say("Last", ContextOverflow(), ContextOverflow(), {"reply": "Fits."})
    assert turn.reply == "Fits."
    assert [len(request.messages) for request in world.model.requests[-3:]] == [17, 9, 5]
    turn = await world.say("Huge", *[ContextOverflow()] * 9)
    assert "person" in turn.reply


async def test_a_huge_lookup_is_cut_with_a_marker(make_world):
    world = make_world(settings=Settings(result_chars=10))
    await world.say("Hi", LOOKUP, {"reply": "Noted."})
    assert world.model.requests[-1].messages[-1].text == '{"id":"A1" [cut: 21 more characters]'


async def test_a_turn_reads_and_writes_no_more_as_the_conversation_grows(make_world):
    class Weighing(MemoryStore):
        moved = 0

        async def rows(self, *args):
            rows = await super().rows(*args)
            self.moved += len(str(rows))
            return rows

        async def commit(self, commit):
            self.moved += len(str(commit))
            return await super().commit(commit)

    world, totals = make_world(Weighing()), []
    for number in range(700):
        await world.say("Hello", {"reply": "Hi"}, id=f"m{number}")
        totals.append(world.store.moved)
    assert totals[699] - totals[559] < 1.05 * (totals[199] - totals[59])


async def test_a_worker_shows_the_model_what_another_has_since_heard_or_erased(world):
    def shown():
        return [each.text for each in world.model.requests[-1].messages if each.role == "user"]

    other = world.worker()
    await world.say("First", {"reply": "Go on."})
    world.model.answers.append({"reply": "Go on."})
    await other.step("chat", "Second", user="ana")
    await world.say("Third", {"reply": "Go on."})
    assert shown() == ["First", "Second", "Third"]
    await other.erase("ana")
    await world.say("Fourth", {"reply": "Go on."})
    assert shown() == ["Fourth"]


def test_the_tails_that_a_worker_keeps_are_bounded():
    kept = tails.Tails()
    chats = [Conversation(str(n), "ana", head="h") for n in range(tails.CONVERSATIONS + 2)]
    for chat in chats:
        size = tails.CHARACTERS + 1 if chat is chats[-1] else 1
        kept.keep(chat, [Row(1, "", "x" * size, "h")])
    assert [chat for chat in chats if kept.get(chat) is None] == [chats[0], chats[-1]]
