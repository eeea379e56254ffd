"""The journal's chain, erasure and pruning."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from agent_runtime import Conflict, NotFound
from agent_runtime.testing import FunctionModel
from tests.world import call, propose, raising, refund, returning

JOURNAL = "agent_runtime_journal"
SECOND = f"(SELECT seq FROM {JOURNAL} ORDER BY seq LIMIT 1 OFFSET 1)"
LAST = f"(SELECT max(seq) FROM {JOURNAL})"


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.mark.parametrize(
    "tampering",
    [
        f"UPDATE {JOURNAL} SET payload = replace(payload, '4000', '9000')",
        f"UPDATE {JOURNAL} SET envelope = replace(envelope, 'allow', 'deny')",
        f"UPDATE {JOURNAL} SET envelope = 'not JSON' WHERE seq = {SECOND}",
        f"UPDATE {JOURNAL} SET payload = NULL WHERE seq = {SECOND}",
        f"DELETE FROM {JOURNAL} WHERE seq = {SECOND}",
        f"UPDATE {JOURNAL} SET seq = 1000 WHERE seq = {SECOND}",
        f"DELETE FROM {JOURNAL} WHERE seq = {LAST}",
        f"DELETE FROM {JOURNAL}",
        "DELETE FROM agent_runtime_records",
    ],
)
async def test_the_chain_shows_tampering(make_world, tmp_path, tampering):
    world = make_world(f"sqlite:///{tmp_path}/a.db")
    await world.agreed()
    assert (await world.agent.audit("chat")).ok
    run_sql(tmp_path / "a.db", tampering)
    assert not (await world.agent.audit("chat")).ok


async def test_an_exported_head_shows_a_store_that_was_rolled_back(make_world, tmp_path):
    world = make_world(f"sqlite:///{tmp_path}/a.db")
    await world.plan()
    early = (await world.agent.audit("chat")).head
    run_sql(tmp_path / "a.db", f"VACUUM INTO '{tmp_path}/copy.db'")
    await world.say("yes")
    head = (await world.agent.audit("chat", head=early)).head
    restored = world.worker(store=f"sqlite:///{tmp_path}/copy.db")
    assert (await restored.audit("chat", head=early)).ok
    assert "cut off" in (await restored.audit("chat", head=head)).problem


async def test_the_journal_is_read_from_any_entry_on(stored_world):
    await stored_world.agreed()
    agent = stored_world.agent
    whole = await agent.journal("chat")
    assert [entry.seq for entry in whole] == [*range(1, len(whole) + 1)]
    for after in range(len(whole) + 1):
        assert await agent.journal("chat", after=after, limit=3) == whole[after : after + 3]
    assert await agent.journal("chat", after=-2) == whole[-2:]


async def leave_traces(world):
    world.orders["SECRET1"] = world.orders["SECRET2"] = ["ana", 100_000]
    world.after = returning("SECRET receipt")
    lookup = {"calls": [call("get_order", order_id="SECRET1")], "slots": {"order_id": "SECRET1"}}
    plan = propose(refund(40_000, "SECRET1"), reply="SECRET reply")
    await world.say("SECRET words", "SECRET garbage", lookup, plan, id="m1")
    done = await world.say("yes", id="m2")
    await world.agreed(refund(60_000, "SECRET2"))
    await world.say("SECRET again", {"slots": {"order_id": "SECRET2"}})
    await world.agent.invoke("refund", refund(5, "SECRET2")["args"], user="ana", key="SECRET")
    return done


async def test_erasing_leaves_no_trace_in_the_file(make_world, tmp_path):
    world = make_world(f"sqlite:///{tmp_path}/a.db")
    await leave_traces(world)
    await world.say("Other words", {"reply": "Kept"}, chat="other", user="bo")
    assert await world.agent.erase("ana")
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert (b"SECRET" in stored, b"Other words" in stored) == (False, True)


async def test_erasing_keeps_the_chain_and_allows_no_second_payment(stored_world):
    world, agent = stored_world, stored_world.agent
    done = await leave_traces(world)
    head = (await agent.audit("chat")).head
    assert await agent.erase("ana")
    assert "SECRET" not in str([await agent.journal("chat"), await agent.status(done.plan.id)])
    assert (await agent.audit("chat", head=head)).ok
    assert await agent.inbox() == []
    assert (await world.say("yes", id="m2")).state == "done"
    assert (await agent.confirm(done.plan.id, user="ana")).state == "done"
    await agent.invoke("refund", refund(5, "SECRET2")["args"], user="ana", key="SECRET")
    await world.agreed(refund(40_000, "SECRET1"), chat="new")
    [item] = await agent.inbox()
    assert {each.rule for each in item.escalations} == {"limits", "runtime:repeat"}
    assert world.amounts == [40_000, 5]


async def test_erasing_waits_while_an_action_is_in_doubt(world):
    world.after = raising(OSError())
    [action] = (await world.agreed()).plan.actions
    assert not await world.agent.erase("ana")
    await world.agent.sweep()
    assert (await world.agent.inbox())[0].action.args == refund()["args"]
    await world.agent.resolve(action.id, applied=True, reviewer="kim")
    await world.agent.sweep()
    assert await world.agent.transcript("chat", user="ana") == []
    assert await world.agent.sweep() == 0


async def test_a_waiting_erasure_spares_what_the_customer_asks_for_next(world):
    world.after = raising(OSError())
    [action] = (await world.agreed()).plan.actions
    await world.agent.erase("ana")
    world.after, plan = None, (await world.agreed(refund(60_000, "A2"))).plan
    await world.agent.resolve(action.id, applied=True, reviewer="kim")
    await world.agent.sweep()
    assert (await world.agent.approve(plan.id, reviewer="kim")).state == "done"
    await world.agent.sweep()
    assert await world.agent.transcript("chat", user="ana") == []


async def test_a_turn_that_an_erasure_overtakes_does_not_write_its_facts_back(world):
    async def model(request):
        if request.messages[-1].role == "tool":
            await world.agent.erase("ana")
            return {"reply": "Found it."}
        return (
            {"calls": [call("get_order", order_id="SECRET")]} if len(request.messages) > 1 else {}
        )

    await world.say("Hello", {"reply": "Hi"})
    await world.worker(model=FunctionModel(model)).step("chat", "And?", user="ana")
    assert len(await world.entries("abandoned")) == 1
    assert "SECRET" not in str(await world.agent.journal("chat"))


async def test_pruning_from_a_worker_with_no_policy_resets_no_limit(world):
    await world.agreed(refund(40_000))
    world.wait(days=2)
    assert await world.worker(tools=[], policy=None).prune(timedelta(days=1)) == 1
    assert (await world.agreed(refund(40_000, "A2"))).waiting_for == "staff"
    assert (await world.agent.audit("chat")).ok


async def test_pruning_takes_only_what_is_old_and_finished(stored_world):
    world, agent = stored_world, stored_world.agent
    done = await world.agreed(chat="done")
    await agent.invoke("refund", refund(5)["args"], user="ana", key="k")
    await world.say("person", chat="handed off")
    world.after = raising(OSError())
    await world.agreed(refund(1, "A2"), chat="unknown")
    world.wait(days=29)
    assert await agent.prune(timedelta(days=1)) == 0  # A rule looks back 30 days.
    world.wait(days=2)
    await world.say("Hello", {"reply": "Hi"}, chat="recent")
    assert await agent.prune(timedelta(days=1)) == 2
    left = {each.conversation for each in await agent.conversations()}
    assert (left, await agent.journal("done")) == ({"handed off", "unknown", "recent"}, [])
    with pytest.raises(NotFound):
        await agent.confirm(done.plan.id, user="ana")
    with pytest.raises(Conflict, match="pruned"):
        await agent.invoke("refund", refund(5)["args"], user="ana", key="k")
    assert world.amounts == [4000, 5, 1]
