import asyncio
from contextlib import ExitStack, closing

import pytest

from agent_runtime.core.errors import StoreError, StoreUnavailable
from agent_runtime.stores.base import DUE, FORMAT, Commit, Stored, Write
from agent_runtime.stores.postgres import READ, SESSION, SQL
from agent_runtime.stores.urls import open_store
from tests.proxy import Proxy
from tests.stores.samples import count_up, counted, put, row


@pytest.fixture
async def url(postgres, opened):
    url = postgres.fresh_url()
    await opened(url).commit(put("first"))
    return url


@pytest.fixture
def admin(postgres, url):
    with postgres.connect(url) as connection:
        yield connection


async def test_a_newer_format_is_refused(url, admin, opened):
    admin.execute("UPDATE agent_runtime_format SET format = format + 1")
    with pytest.raises(StoreError, match=f"format {FORMAT + 1}.*Upgrade"):
        await opened(url).commit(put("a"))
    assert admin.execute("SELECT key FROM agent_runtime_records").fetchall() == [("first",)]


async def test_a_stricter_default_isolation_changes_nothing(url, opened):
    strict = f"{url}%20-cdefault_transaction_isolation%3Dserializable"
    await asyncio.gather(*(count_up(opened(strict), 10) for _ in range(3)))
    assert await counted(opened(url)) == 30


async def test_writes_in_opposite_orders_never_deadlock(url, opened):
    async def write(store, name, keys):
        for version in range(10):
            writes = [Write(name, version, ""), *(Write(key, None, "") for key in keys)]
            assert await store.commit(Commit(name, writes))

    keys = [str(n) for n in range(300)]
    orders = {"up": keys[:100], "down": keys[99::-1], "very large": keys[::-1]}
    await asyncio.gather(*(write(opened(url), name, order) for name, order in orders.items()))
    assert await opened(url).read(keys[:100]) == [Stored(30, "")] * 100


def test_loops_that_are_never_closed_do_not_each_keep_a_connection(postgres):
    with Proxy(postgres.fresh_url()) as proxy, ExitStack() as later:
        store = open_store(proxy.url)
        for version in range(5):
            loop = later.enter_context(closing(asyncio.new_event_loop()))
            assert loop.run_until_complete(store.commit(put("a", version)))
        assert proxy.connections == 1
        asyncio.run(store.close())


async def test_callers_that_give_up_on_a_locked_table_share_one_connection(url, admin, opened):
    store = opened(f"{url}&application_name=impatient")
    await store.read(["first"])
    with admin.transaction():
        admin.execute("LOCK TABLE agent_runtime_records")
        for _ in range(5):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(store.read(["first"]), 0.05)
        backends = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'impatient'"
        assert admin.execute(backends).fetchone() == (1,)
    assert await store.read(["other", "first"]) == [None, Stored(1, "{}")]
    assert await store.rows("first", 0, 9) == [row(1)]


async def test_a_disk_that_fills_as_the_transaction_ends_is_no_success(url, admin, opened):
    admin.execute("""
        CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;
        CREATE CONSTRAINT TRIGGER fill AFTER INSERT ON agent_runtime_journal
            INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fill()""")
    store = opened(url)
    with pytest.raises(StoreUnavailable, match="No space left"):
        await store.commit(put("a"))
    assert await store.read(["a"]) == [None]
    admin.execute("DROP TRIGGER fill ON agent_runtime_journal")
    assert await store.commit(put("a"))


async def test_a_worker_needs_no_right_to_create_once_the_tables_exist(url, admin, opened):
    [name] = admin.execute("SELECT current_schema()").fetchone()
    admin.execute(f"""
        CREATE ROLE {name} LOGIN; GRANT USAGE ON SCHEMA {name} TO {name};
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {name} TO {name}""")
    assert await opened(url.replace("postgres@", f"{name}@")).commit(put("a"))


async def test_a_database_that_cannot_hold_all_text_is_refused(postgres, admin, opened):
    admin.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(StoreError, match="UTF8"):
        await opened(postgres.url("latin")).read(["a"])


@pytest.mark.parametrize("size", [0, 2000])
async def test_every_query_seeks_in_an_index_whatever_the_size_when_planned(
    url, admin, opened, size
):
    writes = [Write(str(n), 0, "", {DUE: 0.0, "own": 0.0}) for n in range(size + 1)]
    await opened(url).commit(Commit("j", writes, [row(n + 1) for n in range(size)]))
    admin.execute(f"ANALYZE agent_runtime_records, agent_runtime_journal; {SESSION}")

    def index_condition(statement, count):
        admin.execute(f"DEALLOCATE ALL; PREPARE query AS {statement}")
        explain = f"EXPLAIN (FORMAT JSON) EXECUTE query({', '.join(['NULL'] * count)})"
        plan = admin.execute(explain).fetchone()[0][0]["Plan"]
        [scan] = plan.get("Plans", [plan])
        assert scan["Node Type"] == "Index Scan"
        assert "Filter" not in scan
        return scan["Index Cond"]

    assert "key = ANY" in index_condition(READ, 1)
    assert "seq >" in index_condition(SQL.rows, 3)
    for (column, _), statement in SQL.scans.items():
        assert f"ROW({column}, key)" in index_condition(statement, 5 if column == "score" else 4)
