import asyncio
import signal

import pytest

from agent_runtime.core.errors import StoreError, StoreUnavailable
from agent_runtime.stores.base import DUE, FORMAT, Commit, Stored, Write
from tests.servers import Redis, installed
from tests.stores.samples import put, row


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ("appendonly no", "`appendonly yes`"),
        ("appendfsync everysec", "`appendfsync always`"),
        ("no-appendfsync-on-rewrite yes", "`no-appendfsync-on-rewrite no`"),
        ("maxmemory-policy allkeys-lru", "`maxmemory-policy noeviction`"),
        ('rename-command CONFIG ""', "cannot be checked"),
        ("user default on nopass ~* +@all -config", "cannot be checked"),
    ],
)
async def test_a_server_that_may_forget_is_refused_unless_waived(opened, setting, advice):
    with installed(Redis, setting) as server:
        url = server.fresh_url()
        with pytest.raises(StoreError, match=f"{advice}.*durability=unchecked") as raised:
            await opened(url).commit(put("a"))
        assert not isinstance(raised.value, StoreUnavailable)
        assert await opened(f"{url}&durability=unchecked").commit(put("a"))


async def test_durability_is_checked_again_after_a_restart(opened):
    with installed(Redis) as server:
        store = opened(server.fresh_url())
        assert await store.commit(put("a"))
        server.settings = ["appendfsync no"]
        server.restart(kill=True)
        for _ in range(2):
            with pytest.raises(StoreError, match="appendfsync always"):
                await store.commit(put("b"))


async def test_a_commit_is_whole_or_absent_when_memory_runs_out(opened):
    with installed(Redis) as server, server.connect() as admin:
        store = opened(server.fresh_url())
        assert await store.commit(put("old", due=1.0))
        admin.config_set("maxmemory", admin.info("memory")["used_memory"] + 1_000_000)
        answers = []
        for n in range(6):
            writes = [Write(f"{n}{part}", 0, "x" * 60_000, {DUE: 2.0}) for part in "abc"]
            try:
                answers.append(await store.commit(Commit(str(n), writes, [row(1)])))
            except StoreUnavailable:
                answers.append(False)
            found = await store.read([write.key for write in writes])
            assert [bool(record) for record in found] == [answers[-1]] * 3
            assert len(await store.rows(str(n), 0, 9)) == answers[-1]
        assert set(answers) == {True, False}

        admin.config_set("maxmemory", 1)
        with pytest.raises(StoreUnavailable, match="maxmemory"):
            await store.commit(Commit("old", [Write("old", 1, None), Write("new", 0, "x")]))
        assert (await store.scan(DUE, limit=1))[0].key == "old"
        admin.config_set("maxmemory", 0)
        assert await store.commit(put("new"))


async def test_a_newer_format_is_refused(redis_server, opened):
    url = redis_server.fresh_url()
    assert await opened(url).commit(put("a"))
    with redis_server.connect() as admin:
        admin.incr(f"{url.partition('prefix=')[2]}:format")
    with pytest.raises(StoreError, match=f"format {FORMAT + 1}.*Upgrade"):
        await opened(url).read(["a"])


async def test_passwords_and_database_numbers_work_and_every_key_has_the_prefix(opened):
    with installed(Redis, "user shop on >p@ss/word ~agent_runtime:* +@all") as server:
        url = server.url().replace("//", "//shop:p%40ss%2Fword@")
        store = opened(url.removesuffix("0") + "3")
        assert await store.commit(put("a", due=1.0))
        assert await store.read(["a"]) == [Stored(1, "{}")]
        assert await opened(url).read(["a"]) == [None]
        with pytest.raises(StoreUnavailable, match="password"):
            await opened(url.replace("word", "")).read(["a"])


async def test_a_key_of_another_program_fails_only_the_commit_that_meets_it(redis_server, opened):
    url = redis_server.fresh_url()
    with redis_server.connect() as admin:
        admin.lpush(f"{url.partition('prefix=')[2]}:record:b", "theirs")
    store = opened(url)
    a, b, c = await asyncio.gather(*map(store.commit, map(put, "abc")), return_exceptions=True)
    assert (a, type(b), c) == (True, StoreError, True)
    assert "WRONGTYPE" in str(b)


async def test_scripts_that_the_server_has_forgotten_are_sent_again(redis_server, opened):
    store = opened(redis_server.fresh_url())
    assert await store.commit(put("a"))
    with redis_server.connect() as admin:
        admin.script_flush()
    assert await store.commit(put("a", 1))
    assert await store.rows("a", 0, 9) == [row(1), row(2)]


async def test_a_stalled_server_fails_a_commit_that_is_too_large_to_send_at_once(opened):
    with installed(Redis) as server:
        store = opened(server.fresh_url() + "&timeout=1")
        assert await store.commit(put("a"))
        server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(StoreUnavailable, match="no answer"):
            await asyncio.wait_for(store.commit(put("b", body="x" * 16_000_000)), 20)
        server.process.send_signal(signal.SIGCONT)
        assert await store.read(["a"]) == [Stored(1, "{}")]


async def test_a_replica_is_refused(opened):
    with (
        installed(Redis) as primary,
        Redis(f"replicaof 127.0.0.1 {primary.port}") as replica,
        pytest.raises(StoreUnavailable, match="replica"),
    ):
        await opened(replica.fresh_url()).read(["a"])
