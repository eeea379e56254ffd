"""What a release has stored opens, whole, in this one, and can move to PostgreSQL."""

import sqlite3
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import psycopg
import pytest

from agent_runtime import ConfigError, StoreError
from agent_runtime.core.values import digest, fingerprint
from agent_runtime.stores.moving import move_store
from agent_runtime.stores.urls import open_store
from tests.world import refund, returning


@pytest.fixture
def format_1(tmp_path):
    with closing(sqlite3.connect(tmp_path / "1.db")) as db:
        db.executescript((Path(__file__).parent / "formats/1.sql").read_text(encoding="utf-8"))
    return f"sqlite:///{tmp_path}/1.db"


async def finish_everything(world):
    agent = world.agent
    world.orders["C1"] = ["cy", 100_000]
    listed = await agent.conversations()
    assert [(await agent.audit(each.conversation)).ok for each in listed] == [True] * 9
    assert len(await agent.conversations(user="cy")) == 3
    inbox = {item.kind: item for item in await agent.inbox()}
    assert set(inbox) == {"approval", "unknown", "handoff"}

    approval = inbox["approval"]
    assert (
        await agent.approve(approval.plan.id, reviewer="kim", seen=approval.token)
    ).state == "done"
    world.found = returning("found")
    await agent.sweep()
    assert (await agent.status(inbox["unknown"].plan.id)).state == "done"
    told = {turn.conversation: turn.outcome for turn in world.told}
    assert told == {"approval": "completed", "unknown": "completed", "untold": "rejected"}
    assert (await world.say("yes", chat="waiting", user="cy")).state == "done"
    await agent.release("handoff", reviewer="kim")
    assert await agent.inbox() == []

    assert (await world.say("yes", chat="done", id="m3")).state == "done"
    for id in ("m0", "m9"):  # The first has a record of its own, and the last does not.
        assert (await world.say("Again", chat="long", id=id)).reply == "Noted 9"
    assert (await agent.invoke("refund", refund(7)["args"], user="ana", key="k1")).state == "done"
    assert (await world.agreed(refund(2500, "B1"), chat="again", user="bo")).waiting_for == "staff"
    await world.say("Thanks", {"reply": "Welcome."}, chat="done")
    assert world.model.requests[-1].messages[0].text == "Order A1 arrived broken"
    assert await agent.transcript("erased", user="di") == []
    assert world.amounts == [60_000, 500]


async def test_format_1_opens_and_its_approval_and_unknown_action_finish(make_world, format_1):
    await finish_everything(make_world(format_1))


def test_a_fingerprint_never_changes():
    """Stored ones tell a repeated call, so they must outlast an upgrade of the JSON library."""
    args = {"b": [0.1, 1e16, 1e-7, 2**70, None, True], "a": {"z": 'é\n"\x1f', "y": -0.0}}
    text = (
        r'{"a":{"y":0,"z":"é\n\"\u001f"},'
        r'"b":[0.1,10000000000000000,1e-7,1180591620717411303424,null,true]}'
    )
    assert fingerprint("pay", {"a": ["49.90", "1.0.10"]}) == digest(
        "pay", '{"a":["49.9","1.0.10"]}'
    )
    assert fingerprint("pay", args) == sha256(f"pay\0{text}".encode()).hexdigest()[:32]


async def test_a_moved_store_goes_on_and_its_old_file_pays_nothing(make_world, format_1, postgres):
    stale, url = make_world(format_1), postgres.fresh_url()
    [approval] = [item for item in await stale.agent.inbox() if item.kind == "approval"]
    assert await move_store(open_store(format_1), url) > 8
    with pytest.raises(StoreError, match="moved to PostgreSQL"):
        await stale.agent.approve(approval.plan.id, reviewer="kim")
    assert stale.paid == []
    with pytest.raises(ConfigError, match="in use"):
        await move_store(open_store(format_1), url)
    with pytest.raises(ConfigError, match="another URL"):
        await move_store(open_store(format_1), postgres.fresh_url())
    with pytest.raises(StoreError, match="moved to PostgreSQL"):
        await make_world(format_1).agent.inbox()
    await finish_everything(make_world(url))


async def test_a_move_whose_copy_was_lost_can_be_run_again(make_world, format_1, postgres):
    url = postgres.fresh_url()
    moved = await move_store(open_store(format_1), url)
    with psycopg.connect(url) as db:
        db.execute("TRUNCATE agent_runtime_records, agent_runtime_journal")
    assert await move_store(open_store(format_1), url) == moved
    await finish_everything(make_world(url))
