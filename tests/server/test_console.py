"""The console's pages and forms, as HTML."""

import html
import re
from collections import Counter

import pytest

from agent_runtime.core.usage import Usage
from agent_runtime.models.base import Response
from agent_runtime.server import create_app, overview
from tests.server.serving import TOKENS, direct
from tests.world import propose, refund


def link(page, rel):
    found = re.search(f'rel="{rel}" href="([^"]+)"', page.text)
    return found and html.unescape(found[1])


async def pages(staff, path, rel="next"):
    while path:
        page = await staff.get(path)
        assert page.status_code == 200
        yield page.text
        path = link(page, rel)


async def decide(staff, decision, id, **fields):
    form = {"decision": decision, "id": id, **fields}
    return await staff.post("/console/decide", data=form, follow_redirects=True)


async def test_an_approval_shows_words_plan_facts_and_rule_however_much_was_said_since(
    world, staff
):
    await world.agreed(refund(60_000))
    for _ in range(30):
        await world.say("And another thing", {"reply": "I see."})
    page = (await staff.get("/console")).text
    for part in ("Refund it", "Refund 60000 cents on A1", "100000", "limits", "monthly limit"):
        assert part in page
    assert "another thing" not in page


async def test_an_offer_changes_one_step_and_only_what_was_edited(world, staff):
    plan = (await world.agreed(refund(100), refund(60_000, "A2"))).plan
    page = (await staff.get("/console")).text
    assert re.findall('"action_id" value="(.*)"', page) == [each.id for each in plan.actions]
    typed = {"was:order_id": "old", "text:order_id": "old", "was:cents": "60000", "json:cents": "5"}
    await decide(staff, "counter", plan.id, action_id=plan.actions[1].id, **typed)
    offer = (await world.agent.latest("chat")).plan
    assert offer.summary == "Refund 100 cents on A1\nRefund 5 cents on A2"


async def test_a_call_with_no_conversation_can_be_rejected(world, staff):
    turn = await world.agent.invoke("refund", refund(60_000)["args"], user="ana", key="k")
    assert "Refund 60000 cents on A1" in (await staff.get("/console")).text
    assert "Rejected" in (await decide(staff, "reject", turn.plan.id, text="Twice")).text
    timeline = await staff.get("/console/timeline", params={"conversation": turn.conversation})
    assert "Twice" in timeline.text and world.paid == []


async def test_a_stale_approval_comes_back_with_the_present_card(world, staff):
    turn = await world.agreed(refund(60_000))
    page = await decide(staff, "approve", turn.plan.id, seen="older")
    [item] = await world.agent.inbox()
    assert page.status_code == 409 and "has changed" in page.text and item.token in page.text
    assert (await decide(staff, "approve", turn.plan.id)).status_code == 409
    assert world.paid == []


@pytest.mark.parametrize(
    "typed, told", [("60000", "same as"), ("1,5", "as JSON"), ("-1", "cents"), ("999999", "denies")]
)
async def test_a_counter_offer_that_cannot_be_made_says_why(world, staff, typed, told):
    turn = await world.agreed(refund(60_000))
    page = await decide(
        staff, "counter", turn.plan.id, **{"was:cents": "60000", "json:cents": typed}
    )
    assert page.status_code == 422
    assert told in re.search('class="notice bad".*', page.text)[0]


async def test_search_finds_by_conversation_user_reference_and_plan(world, staff):
    paid = await world.agreed(chat="first")
    await world.say("Hello", {"reply": "Hello."}, chat="first")
    handed_off = await world.say("person", chat="second", user="bo")
    wanted = {
        "first": ["first"],
        " bo ": ["second"],
        paid.plan.id: ["first"],
        f"{paid.reference.upper()}.": ["first"],
        handed_off.reference: ["second"],
        "": ["second", "first"],
        "nobody": [],
        "-": [],
    }
    for query, conversations in wanted.items():
        page = await staff.get("/console/conversations", params={"q": query})
        assert re.findall('class="id"><code>(.*?)<', page.text) == conversations, query


async def test_paging_shows_everything_once(world, staff):
    for number in range(45):
        await world.say("person", chat=f"c{number}")
    for path in ("/console", "/console/conversations", "/console/conversations?q=ana"):
        shown = [re.findall(r"conversation=(c\d+)", page) async for page in pages(staff, path)]
        assert len(shown) > 1
        assert sorted(id for page in shown for id in page) == sorted(f"c{n}" for n in range(45))


async def test_a_long_timeline_is_paged_and_opens_at_the_case_asked_for(world, staff):
    first = await world.agreed()
    for number in range(80):
        await world.say(f"Question {number}.", {"reply": "I see."})
    path = "/console/timeline?conversation=chat"
    back = [page async for page in pages(staff, path, "prev")]
    assert len(back) == 3 and "Question 79." in back[0] and "Question 0." in back[-1]
    forth = [page async for page in pages(staff, f"{path}&case={first.reference}")]
    assert re.findall(r"Question (\d+)", "".join(forth)) == [str(n) for n in range(80)]
    taken = re.findall(r'taken" data-move="(\w+)', forth[0])
    assert taken == ["propose", "start", "complete"]
    assert (await staff.get(f"{path}&after=9999")).status_code == 200


async def test_a_timeline_shows_what_was_refused_and_outlasts_an_erasure(world, staff):
    await world.say("Refund all", propose(refund(999_999)), propose(refund(60_000)))
    turn = await world.say("yes")
    await world.agent.approve(turn.plan.id, reviewer="lead")
    await world.say("The model is down")
    path = "/console/timeline?conversation=chat"
    page = (await staff.get(path)).text
    for part in ("Proposal refused", "cannot be refunded", "Escalate", "approved", "Action ok"):
        assert part in page
    await world.agent.erase("ana")
    page = (await staff.get(path)).text
    assert "Content erased" in page and "Refund all" not in page and "Action ok" in page
    for other in ("/console", "/console/conversations", "/console/overview"):
        assert (await staff.get(other)).status_code == 200


async def test_the_overview_counts_the_recent_and_knows_the_oldest(world, staff, monkeypatch):
    monkeypatch.setattr(overview, "CONVERSATIONS", 2)
    began = world.now
    await world.say("person", chat="oldest")
    world.wait(hours=1)
    await world.agreed(chat="paid")
    spent = Response('{"reply": "No."}', usage=Usage(1, 70, 5))
    await world.say("Refund all", propose(refund(999_999)), spent, chat="refused")
    totals = (await staff.get("/api/staff/overview")).json()
    assert totals["waiting_since"] == began.isoformat().replace("+00:00", "Z")
    assert (totals["conversations"], totals["outcomes"]) == (2, {"completed": 1})
    assert (totals["retries"], totals["input_tokens"], totals["output_tokens"]) == (1, 70, 5)
    assert [(row["rule"], row["policy"], row["decisions"]) for row in totals["verdicts"]] == [
        ("limits", "test.1", {"allow": 2, "deny": 1})
    ]


async def test_a_page_asks_the_store_no_more_as_it_fills(world, staff, monkeypatch):
    asked = Counter()

    def counted(operation):
        async def call(*args, **options):
            found = await operation(*args, **options)
            asked.update(calls=1, records=len(found))
            return found

        return call

    for name in ("read", "rows", "scan"):
        monkeypatch.setattr(world.store, name, counted(getattr(world.store, name)))
    reference = (await world.agreed()).reference
    world.wait(seconds=1)
    calls = {
        "/console": 1 + 20 * 2,
        "/console/conversations": 1 + 25,
        "/console/conversations?q=bo": 1 + 25 + 2,
        f"/console/conversations?q={reference}": 6,
        "/console/overview": 2 + 200 * 2,
    }
    costs = []
    for numbers in (range(200), range(200, 600)):
        for number in numbers:
            await world.say("person", chat=f"c{number}", user="bo")
        costs.append({})
        for path in calls:
            asked.clear()
            assert (await staff.get(path)).status_code == 200
            costs[-1][path] = dict(asked)
    assert costs[0] == costs[1]
    assert {path: cost["calls"] for path, cost in costs[1].items()} == calls


async def test_no_odd_value_breaks_a_page_on_any_store(stored_world):
    await stored_world.agreed(refund(60_000))
    staff = direct(create_app(stored_world.agent, auth=TOKENS), "staff-1")
    names = ("q", "after", "case", "conversation", "id")
    for odd in ("", "\0", "-1", "9" * 30, "nan~x", "1~\0", "1~é", "x" * 5000):
        for name in names:
            values = {"conversation": "chat", "done": "approve", "decision": "release", name: odd}
            answers = [await staff.post("/console/decide", params=values, data=values)]
            for page in ("", "/conversations", "/timeline"):
                answers.append(await staff.get(f"/console{page}", params=values))
            assert max(each.status_code for each in answers) < 500, (name, odd)


@pytest.mark.parametrize("query", ["\0", "x" * 300], ids=["control", "long"])
async def test_a_search_for_what_no_id_can_be_finds_nothing(staff, query):
    assert (await staff.get("/console/conversations", params={"q": query})).status_code == 200
    assert (await staff.get("/api/staff/conversations", params={"q": query})).json() == []
