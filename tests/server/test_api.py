"""The JSON API and its streams."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from agent_runtime.core.errors import StoreUnavailable
from agent_runtime.server import Limits, create_app
from tests.server.serving import STREAM, TOKENS, client, direct, events, serving, until
from tests.world import propose, raising, refund, returning

MESSAGES = "/api/conversations/chat/messages"
FEED = "/api/conversations/chat/events"


async def test_a_message_with_the_same_key_is_taken_once(world, ana):
    await world.plan()
    for _ in range(2):
        turn = await ana.post(MESSAGES, json={"text": "yes"}, headers={"Idempotency-Key": "m1"})
        assert turn.json()["outcome"] == "completed"
    said = (await ana.get(MESSAGES)).json()["messages"]
    assert [each["text"] for each in said].count("yes") == 1
    assert world.amounts == [4000]


async def test_a_customer_is_sent_no_result_reason_or_note(world, ana, staff):
    world.after = returning({"card": "for staff"})
    world.model.answers.extend([propose(refund(60_000)), propose(refund(30_000, "A2"))])
    heard = [await ana.post(MESSAGES, json={"text": "Refund"}, headers=STREAM)]
    heard.append(await ana.post(MESSAGES, json={"text": "yes"}))
    [item] = (await staff.get("/api/staff/inbox")).json()
    plan = item["plan"]["id"]
    approved = await staff.post(f"/api/staff/plans/{plan}/approve", json={"seen": item["token"]})
    assert "for staff" in approved.text and "monthly" in item["escalations"][0]["reason"]
    heard.append(await ana.post(f"/api/plans/{plan}/confirm"))
    heard.append(await ana.get(MESSAGES))
    second = (await ana.post(MESSAGES, json={"text": "More"})).json()["plan"]["id"]
    await ana.post(f"/api/plans/{second}/confirm")
    await staff.post(f"/api/staff/plans/{second}/reject", json={"reason": "for staff"})
    heard.append(await ana.get(MESSAGES))
    assert heard[-1].json()["turn"]["outcome"] == "rejected"
    for response in heard:
        assert response.status_code == 200
        assert "for staff" not in response.text and "monthly" not in response.text


async def test_the_deltas_add_up_to_the_reply(world, ana):
    lookup = {"calls": [{"tool": "get_order", "args": {"order_id": "A1"}}]}
    reply = {"next_state": "collect", "reply": "One\r\n\r\nevent: done\n二 three"}
    world.model.answers.extend([lookup, reply])
    sent = [e async for e in events(await ana.post(MESSAGES, json={"text": "?"}, headers=STREAM))]
    (first, _, _), *deltas, (last, turn, _) = sent
    assert (first, last) == ("progress", "done") and len(deltas) > 1
    assert "".join(data["text"] for _, data, _ in deltas) == turn["reply"]


async def test_a_stream_that_cannot_start_is_an_ordinary_error(ana):
    assert (await ana.post(MESSAGES, json={"text": " "}, headers=STREAM)).status_code == 422


class Endless:
    """A model that writes `start` and then never finishes."""

    name = "test:endless"

    def __init__(self, start):
        self.start, self.writing, self.closed = start, asyncio.Event(), asyncio.Event()

    async def generate(self, request, on_text=None):
        try:
            if on_text:
                await on_text(self.start)
            self.writing.set()
            await asyncio.Future()
        finally:
            self.closed.set()


async def leave_when(moment, request):
    sending = asyncio.ensure_future(request)
    await moment.wait()
    sending.cancel()
    await asyncio.wait([sending])


@pytest.mark.parametrize(
    "headers, start", [({}, ""), (STREAM, "{"), (STREAM, '{"next_state": "collect", "reply": "Hi')]
)
async def test_a_disconnect_stops_the_model(world, headers, start):
    model = Endless(start)
    app = create_app(world.worker(model=model), auth=TOKENS)
    async with serving(app) as url, client(url, "ana") as ana:
        await leave_when(model.writing, ana.post(MESSAGES, json={"text": "Hi"}, headers=headers))
        await model.closed.wait()
        await until(world.agent.conversations)
        assert [entry.kind for entry in await world.agent.journal("chat")] == ["abandoned"]
        assert (await ana.get(MESSAGES)).json() == {"messages": [], "turn": None}
    assert (await direct(app, "staff").get("/api/staff/overview")).json()["abandoned"] == 1


@pytest.mark.parametrize("headers", [{}, STREAM])
async def test_a_disconnect_never_stops_a_claimed_action(world, url, headers):
    paying, go_on = asyncio.Event(), asyncio.Event()

    async def slowly(ctx):
        paying.set()
        await go_on.wait()

    world.before = slowly
    await world.plan()
    async with client(url, "ana") as ana:
        await leave_when(paying, ana.post(MESSAGES, json={"text": "yes"}, headers=headers))
        async with ana.stream("GET", FEED) as feed:
            async for name, data, _ in events(feed):
                if name == "turn" and data["state"] == "done":
                    break
                if name == "turn":
                    go_on.set()
    assert "Done: Refund 4000" in data["reply"] and world.amounts == [4000]


async def test_a_feed_resumes_after_the_last_id_with_what_another_worker_did(world, url):
    async def read(**headers):
        async with client(url, "ana") as ana, ana.stream("GET", FEED, headers=headers) as feed:
            said = []
            async for name, data, id in events(feed):
                if name == "turn":
                    break
                said.append((id, data["text"]))
        return said

    turn = await world.agreed(refund(60_000))
    first = await read()
    await world.worker().approve(turn.plan.id, reviewer="lead")
    rest = await read(**{"Last-Event-ID": first[-1][0]})
    whole = await world.agent.transcript("chat", user="ana")
    assert first + rest == [(str(each.seq), each.text) for each in whole]
    assert len(rest) == 1


async def test_feeds_are_bounded_in_number_and_in_time(world):
    await world.plan()
    app = create_app(world.agent, auth=TOKENS, limits=Limits(open_feeds=2, feed_seconds=1))
    async with serving(app) as url, client(url, "ana") as ana, AsyncExitStack() as stack:
        for _ in range(3):
            assert (await ana.get("/api/conversations/missing/events")).status_code == 404
        feeds = [await stack.enter_async_context(ana.stream("GET", FEED)) for _ in range(3)]
        assert [feed.status_code for feed in feeds] == [200, 200, 429]
        await feeds[0].aclose()

        async def room():
            return (await stack.enter_async_context(ana.stream("GET", FEED))).status_code == 200

        await until(room)
        assert b"event: turn" in await feeds[1].aread()


async def test_an_approval_of_something_else_is_refused_and_pays_nothing(world, staff):
    turn = await world.agreed(refund(60_000))
    answer = await staff.post(f"/api/staff/plans/{turn.plan.id}/approve", json={"seen": "older"})
    assert answer.status_code == 409 and "changed" in answer.json()["detail"]
    assert world.paid == []


@pytest.mark.parametrize(
    "first, late, body",
    [
        ("reject", "approve", {"seen": ""}),
        ("approve", "reject", {}),
        ("approve", "counter", {"args": {"cents": 1}}),
    ],
)
async def test_a_reviewer_who_comes_second_is_told(world, staff, first, late, body):
    plan = (await world.agreed(refund(60_000))).plan.id
    await getattr(world.agent, first)(plan, reviewer="lead")
    answer = await staff.post(f"/api/staff/plans/{plan}/{late}", json=body)
    assert answer.status_code == 409 and "before your decision" in answer.json()["detail"]


async def test_staff_decide_under_their_own_name(world, staff):
    world.after = raising(TimeoutError())
    action = (await world.agreed()).plan.actions[0].id
    await staff.post(f"/api/staff/actions/{action}/resolve", json={"applied": True})
    await world.say("person", chat="a/b")
    await staff.post("/api/staff/conversations/a%2Fb/reply", json={"text": "Hello"})
    await staff.post("/api/staff/conversations/a%2Fb/release")
    assert await world.agent.inbox() == []
    for chat in ("chat", "a%2Fb"):
        journal = (await staff.get(f"/api/staff/conversations/{chat}/journal")).json()
        assert [e["detail"]["by"] for e in journal if e["kind"] == "review"] == ["staff-1"]


@pytest.mark.parametrize(
    "body",
    [b'{"text": ["private"]}', b'{"text": "private', b"[" * 100_000, b'{"\\ud800": 1}', b"\xff"],
    ids=["type", "cut", "deep", "surrogate", "bytes"],
)
async def test_a_bad_body_is_a_problem_that_does_not_repeat_it(ana, body):
    answer = await ana.post(MESSAGES, content=body, headers={"Content-Type": "application/json"})
    assert answer.json()["status"] in (400, 422) and "private" not in answer.text


@pytest.mark.parametrize(
    "error, status", [(StoreUnavailable("host"), 503), (KeyError("words"), 500)]
)
async def test_a_failure_tells_the_client_nothing(world, ana, monkeypatch, caplog, error, status):
    monkeypatch.setattr(world.store, "read", raising(error))
    for path in (MESSAGES, "/health"):
        answer = await ana.get(path)
        assert answer.json()["status"] == status and error.args[0] not in answer.text
    assert "A request failed" in caplog.text and "words" not in caplog.text
