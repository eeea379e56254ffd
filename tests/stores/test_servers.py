"""PostgreSQL and Redis over a network that fails, and across restarts."""

import asyncio
import traceback

import pytest

from agent_runtime.core.errors import StoreUnavailable
from agent_runtime.stores.base import DUE, Commit, Stored, Write
from tests.servers import Postgres, Redis, installed
from tests.stores.samples import count_up, counted, put, row


async def test_every_call_is_one_round_trip(proxy, opened):
    store = opened(proxy.url)
    await store.read(["connect"])
    before = proxy.round_trips
    writes = [Write("a", 0, "x", {DUE: 1.0}), Write("b", None, "y"), Write("c", None, None)]
    commit = Commit("a", writes, [row(1), row(2)], remove="payloads")
    assert await store.commit(commit)
    assert not await store.commit(commit)
    await store.read(["a", "b", "c"])
    await store.rows("a", 0, 9)
    await store.scan(DUE, limit=9)
    assert proxy.round_trips - before == 5


async def test_calls_made_together_share_a_round_trip(proxy, opened):
    store = opened(proxy.url)
    await store.read(["connect"])
    before = proxy.round_trips
    answers = await asyncio.gather(*(store.commit(put(str(n % 10))) for n in range(12)))
    assert answers == [True] * 10 + [False] * 2
    assert proxy.round_trips - before == 2  # The first goes at once, and the rest together.


async def test_a_commit_whose_reply_is_lost_is_not_sent_again_and_can_be_recognised(proxy, opened):
    store = opened(proxy.url)
    assert await store.commit(put("warm"))
    commit = Commit("a", [Write("a", 0, "marked"), Write("b", None, "x")], [row(1)])
    proxy.drop_next_reply(to=b"marked")
    with pytest.raises(StoreUnavailable):
        await store.commit(commit)
    assert await store.commit(commit) is False
    assert await store.rows("a", 0, 9) == [row(1)]
    assert await store.read(["b"]) == [Stored(1, "x")]


@pytest.mark.parametrize("connected", [True, False])
async def test_a_server_that_hangs_fails_every_waiting_caller(proxy, opened, connected):
    store = opened(proxy.url + "&timeout=0.3")

    async def reach():
        while True:  # On a busy machine, an honest answer can take this long too.
            try:
                return await store.read(["a"])
            except StoreUnavailable:
                pass

    if connected:
        await reach()
    proxy.silent = True
    calls = [store.commit(put("a")) for _ in range(200)] + [store.read(["a"])]
    errors = await asyncio.gather(*calls, return_exceptions=True)
    assert {type(error) for error in errors} == {StoreUnavailable}
    assert len(set(errors)) <= 2, "a timeout for each connection, not for each batch"
    assert "no answer in 0.3 seconds" in str(errors[0])
    proxy.silent = False
    assert await reach() == [None]


@pytest.mark.parametrize("kind", [Postgres, Redis])
async def test_commits_survive_a_crash_and_the_next_call_works(kind, opened):
    # With this setting PostgreSQL would lose the last commits, if the store did not override it.
    careless = ["synchronous_commit=off", "wal_writer_delay=10s"] if kind is Postgres else []
    with installed(kind, *careless) as server:
        store = opened(server.fresh_url())
        for done, kill in [(5, True), (10, False)]:
            await count_up(store, 5)
            server.restart(kill=kill)
            assert await store.commit(put(f"first call {done}"))
            assert await counted(store) == done

        server.stop(kill=True)
        with pytest.raises(StoreUnavailable):
            await store.read(["a"])
        url = server.url().replace("postgres@", "").replace("//", "//user:hunter2@")
        with pytest.raises(StoreUnavailable) as raised:
            await opened(url).read(["a"])
        assert "hunter2" not in "".join(traceback.format_exception(raised.value))
        server.start()
        assert await counted(store) == 10
