"""The database restarts, fills up, loses an answer or holds a record that cannot be read."""

import asyncio
import json
import resource
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

import pytest
from msgspec.structs import replace

from agent_runtime import StoreError
from agent_runtime.core.errors import StoreUnavailable
from agent_runtime.runtime import ledger
from agent_runtime.stores.base import DUE, Commit, Write
from agent_runtime.stores.urls import open_store
from tests.faults.processes import Worker
from tests.faults.shop import QUICK
from tests.proxy import Proxy
from tests.world import raising


def on(*stores):
    return pytest.mark.parametrize("store_url", stores, indirect=True)


@pytest.fixture
def server(request, store_url):
    return request.getfixturevalue("redis_server" if "redis:" in store_url else "postgres")


async def persist(shop, *amounts):
    """A client that repeats its calls until the store is back."""
    async with asyncio.timeout(120):
        while True:
            with suppress(StoreUnavailable):
                return await shop.journey(*amounts)
            await asyncio.sleep(0.05)


@on("postgresql", "redis")
async def test_the_database_crashes_and_restarts_mid_run(make_shop, server):
    """One customer stands at each commit and each payment of a plan when it goes down."""
    shops = [make_shop(f"customer{n}", server.fresh_url(), settings=QUICK) for n in range(14)]
    standing, down = asyncio.Barrier(len(shops) + 1), asyncio.Event()

    def stand_at(moment):
        moments = count()

        async def tap(point):
            if point.endswith(("commit", "payment")) and next(moments) == moment:
                await standing.wait()
                await down.wait()

        return tap

    for moment, each in enumerate(shops):
        each.tap = stand_at(moment)
    journeys = asyncio.gather(*(persist(each, 4000, 3000) for each in shops))
    await asyncio.wait_for(standing.wait(), 60)
    server.stop(kill=True)
    down.set()
    await asyncio.to_thread(server.start)
    await journeys
    for each in shops:
        await each.finish()
        [turn] = await each.at_rest()
        assert (turn.state, each.amounts) == ("done", [4000, 3000])


async def survive(shop, moment, outage):
    """The store takes no writes from just before this commit until the caller has been told so."""
    moments, failed = count(), False
    shop.agent = shop.worker(settings=QUICK)

    async def tap(point):
        if point == "before commit" and next(moments) == moment:
            stack.enter_context(outage())

    with ExitStack() as stack:
        shop.tap = tap
        try:
            await shop.journey(4000)
        except StoreUnavailable:
            failed = True
        paid = shop.amounts
    await shop.finish()
    shop.found = None  # The worker kept the result, so nothing needs looking up.
    await shop.at_rest()
    turn = await shop.journey(4000)
    assert (turn.state, shop.amounts) == ("done", [4000])
    return failed, paid


# No plan, no claim and so no payment, no room for the result, and a run that ends before it.
OUTAGES = [(True, []), (True, []), (True, [4000]), (False, [4000])]


async def fill_the_disk(shop, moment, log):
    @contextmanager
    def full():
        """The kernel refuses to let the log grow. The ledger's files are far smaller."""
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (log.stat().st_size, usual[1]))
        yield
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    ledger.RESEND_PAUSES = [0.001]
    await shop.send("Hello", chat=f"{shop.name} earlier")
    return await survive(shop, moment, full)


@on("sqlite")
def test_sqlites_disk_is_full(store_url, tmp_path):
    log = tmp_path / "store.db-wal"
    results = [
        Worker(fill_the_disk, store_url, tmp_path, n, log, name=f"customer{n}").result()
        for n in range(4)
    ]
    assert results == OUTAGES


@on("redis")
async def test_redis_is_out_of_memory(make_shop, server, impatient):
    @contextmanager
    def full():
        with server.connect() as client:
            client.config_set("maxmemory", 1)
            try:
                yield
            finally:
                client.config_set("maxmemory", 0)

    assert [await survive(make_shop(f"customer{n}"), n, full) for n in range(4)] == OUTAGES


@on("postgresql")
async def test_postgresql_reports_a_full_disk(make_shop, server, store_url, impatient):
    @contextmanager
    def full():
        """A trigger raises PostgreSQL's own error, after a commit's records and before its rows."""
        with server.connect(store_url) as connection:
            connection.execute(
                "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql"
                " AS 'BEGIN RAISE disk_full; END';"
                "CREATE TRIGGER no_room BEFORE INSERT ON agent_runtime_journal"
                " EXECUTE FUNCTION no_room()"
            )
            yield
            connection.execute("DROP FUNCTION no_room CASCADE")

    assert [await survive(make_shop(f"customer{n}"), n, full) for n in range(4)] == OUTAGES


class Unreliable:
    """A real store, whose commit number `moment` is made by `fault`."""

    def __init__(self, store, moment, fault):
        self.store, self.moment, self.fault = store, moment, fault
        self.moments, self.struck = count(), False

    def __getattr__(self, name):
        return getattr(self.store, name)

    async def commit(self, commit):
        if next(self.moments) != self.moment:
            return await self.store.commit(commit)
        self.struck = True
        return await self.fault(self.store, commit)


async def each_commit_meets(fault, make_shop, store):
    """It leaves the very journal that a run without faults does, and no more model calls."""
    journals = []
    for moment in count():
        unreliable = Unreliable(store, moment, fault)
        shop = make_shop(f"customer{moment}", unreliable)
        await shop.ask(60_000, 3000)  # With no message id to recognise it by.
        turn = await shop.approve(await shop.send("yes"))
        assert (turn.state, shop.amounts, shop.model_calls) == ("done", [60_000, 3000], 1)
        assert list(shop.told) == [turn.reply]
        await shop.check()
        journals.append([entry.kind for entry in await shop.agent.journal(shop.name)])
        if not unreliable.struck:
            break
    assert moment > 5
    assert journals == [journals[-1]] * len(journals)


async def answer_lost(store, commit):
    assert await store.commit(commit)
    raise StoreUnavailable("No answer.")


async def request_lost(store, commit):
    raise StoreUnavailable("No answer.")


async def retried_by_the_client(store, commit):
    assert await store.commit(commit)
    return await store.commit(commit)


@pytest.mark.parametrize("fault", [answer_lost, request_lost, retried_by_the_client])
async def test_a_commit_in_doubt_applies_once(make_shop, shop, impatient, fault):
    await each_commit_meets(fault, make_shop, shop.store.store)


@on("postgresql", "redis")
async def test_a_commit_whose_answer_the_network_lost_applies_once(
    make_shop, shop, store_url, impatient
):
    async def hang_up(store, commit):
        own = commit.writes[0]
        proxy.drop_next_reply(to=own.key.encode())
        with pytest.raises(StoreUnavailable) as raised:
            await store.commit(commit)
        [stored] = await shop.store.read([own.key])
        assert stored.version == own.expect + 1
        raise raised.value

    with Proxy(store_url) as proxy:
        await each_commit_meets(hang_up, make_shop, open_store(proxy.url))


async def test_a_lost_answer_is_recognised_after_another_worker_has_moved_on(
    make_shop, shop, impatient
):
    async def overtaken(store, commit):
        assert await store.commit(commit)
        await shop.send("Hello")
        raise StoreUnavailable("No answer.")

    turn = await shop.ask(4000)
    other = make_shop(url=Unreliable(shop.store.store, 0, overtaken))
    assert (await other.press(turn)).state == "done"
    assert shop.amounts == [4000]
    await shop.check()


DAMAGE = {
    "cut short": lambda body: body[:-5],
    "from a newer release": lambda body: json.dumps({**json.loads(body), "hold": True}),
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_record_that_cannot_be_read_is_refused_by_name_and_nothing_runs(shop, damage):
    written = {}

    async def note(commit):
        written.update({write.key: write for write in commit.writes})
        return await shop.store.store.commit(commit)

    async def put(write):
        [stored] = await shop.store.read([write.key])
        commit = Commit("none", [Write(write.key, stored.version, write.body, write.lists)])
        assert await shop.store.store.commit(commit)

    shop.store.commit = note
    first = await shop.agree(1000)
    turn = await shop.ask(4000)
    needed = [w for w in written.values() if w.body and w.body != "{}"]
    needed = [w for w in needed if w.key != f"case:{first.reference}"]
    assert {w.key.split(":")[0] for w in needed} == {"conversation", "case", "resource", "deed"}
    for write in needed:
        await put(replace(write, body=DAMAGE[damage](write.body)))
        with pytest.raises(StoreError, match=write.key):
            await shop.press(turn)
        assert shop.amounts == [1000]
        await put(write)
    assert (await shop.press(turn)).state == "done"
    assert shop.amounts == [1000, 4000]


async def test_one_unreadable_conversation_does_not_stop_the_sweep_of_others(shop):
    shop.after = raising(TimeoutError())
    turn = await shop.agree(4000)
    broken = Write("conversation:broken", 0, "{", {DUE: 0})
    assert await shop.store.commit(Commit("broken", [broken]))
    with pytest.raises(StoreError, match="conversation:broken"):
        await shop.agent.sweep()
    assert (await shop.status(turn)).state == "done"
