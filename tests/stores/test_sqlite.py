import asyncio
import contextlib
import resource
import sqlite3
import threading
import time

import pytest

from agent_runtime.core.errors import StoreError, StoreUnavailable
from agent_runtime.stores import sqlite, sqlite_sql
from agent_runtime.stores.base import FORMAT, Commit, Stored, Write
from agent_runtime.stores.sqlite_sql import DELETE, READ, REMOVE, SQL, VERSION
from tests.stores.samples import put, row


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture
async def store(path, opened):
    store = opened(f"sqlite:///{path}")
    await store.commit(put("a"))
    return store


@pytest.fixture
def outsider(store, path):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        yield db


async def test_the_file_is_private_and_every_commit_is_synced(store, path, outsider):
    modes = {file.name: file.stat().st_mode & 0o777 for file in path.parent.iterdir()}
    assert modes == {"store.db": 0o600, "store.db-wal": 0o600, "store.db-shm": 0o600}
    assert outsider.execute("PRAGMA journal_mode").fetchone() == ("wal",)
    assert store._writer.execute("PRAGMA synchronous").fetchone() == (2,)


async def test_commits_made_together_share_a_transaction(store):
    statements = []
    store._writer.set_trace_callback(statements.append)
    assert all(await asyncio.gather(*(store.commit(put(str(n))) for n in range(50))))
    assert statements.count("COMMIT") <= sqlite.LOOK_AROUND + 1


async def test_waiting_for_the_lock_holds_up_neither_the_loop_nor_reads(store, outsider):
    outsider.execute("BEGIN IMMEDIATE")
    waiting = asyncio.create_task(store.commit(put("a", 1)))
    await asyncio.sleep(0.05)
    assert await store.read(["a"]) == [Stored(1, "{}")]
    assert not waiting.done()
    outsider.rollback()
    assert await waiting


async def test_a_lock_that_is_never_released_gives_up(path, outsider, opened):
    outsider.execute("BEGIN IMMEDIATE")
    with pytest.raises(StoreUnavailable, match=r"locked for 0\.05 seconds"):
        await opened(f"sqlite:///{path}?timeout=0.05").commit(put("b"))


@pytest.mark.parametrize("size", [300_000, 5_000_000])  # Fails at COMMIT, and before it.
@pytest.mark.parametrize("limit", ["file size", "page count"])
async def test_a_full_disk_applies_nothing_and_passes(store, size, limit):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    commits = [put("small"), put("large", body="x" * size)]
    try:
        if limit == "file size":
            resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, before[1]))
        else:
            store._writer.execute("PRAGMA max_page_count = 30")
        calls = map(store.commit, [put("a"), *commits])  # The first goes alone, and conflicts.
        _, *errors = await asyncio.gather(*calls, return_exceptions=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        store._writer.execute("PRAGMA max_page_count = 100000")
    assert [type(error) for error in errors] == [StoreUnavailable] * 2
    assert "disk's space" in str(errors[0])
    assert await store.read(["a", "small", "large"]) == [Stored(1, "{}"), None, None]
    assert await store.rows("small", 0, 9) == []
    assert await asyncio.gather(*map(store.commit, commits)) == [True, True]


async def test_a_newer_format_is_refused(path, outsider, opened):
    outsider.execute("UPDATE agent_runtime_format SET format = format + 1")
    store = opened(f"sqlite:///{path}")
    for call in (store.read(["a"]), store.commit(put("b"))):
        with pytest.raises(StoreError, match=f"format {FORMAT + 1}.*Upgrade"):
            await call


async def test_a_file_that_is_no_database_is_refused_and_left_alone(path, opened):
    path.write_text("order,cents\nA1001,500\n")
    with pytest.raises(StoreError, match=r"store\.db is not a SQLite database"):
        await opened(f"sqlite:///{path}").commit(put("a"))
    assert path.read_text() == "order,cents\nA1001,500\n"


@pytest.mark.parametrize("name", ["missing/store.db", ""])
async def test_a_path_that_cannot_hold_a_file_is_named(tmp_path, opened, name):
    with pytest.raises(StoreError, match="in a folder that exists"):
        await opened(f"sqlite:///{tmp_path}/{name}").read(["a"])


def test_every_query_seeks_in_an_index(outsider):
    def plan(statement, count):
        [step] = outsider.execute(f"EXPLAIN QUERY PLAN {statement}", [1] * count).fetchall()
        assert step[3].startswith("SEARCH")
        return step[3]

    for statement in (READ, VERSION, DELETE, *REMOVE.values()):
        plan(statement, 1)
    assert "(journal=? AND seq>?)" in plan(SQL.rows, 3)
    for (column, reverse), statement in SQL.scans.items():
        seek = f"({column},key){'<' if reverse else '>'}(?,?)"
        assert seek in plan(statement, 5 if column == "score" else 4)


@pytest.mark.parametrize("remove", ["payloads", "rows"])
async def test_removed_text_leaves_the_file_and_its_log(store, path, remove):
    for version in range(20):
        text = "Ana's address " * (1 + 40 * version)
        await store.commit(Commit("b", [Write("b", version, text)], [row(version + 1, text)]))
    assert await store.commit(Commit("b", [Write("b", 20, "{}")], remove=remove))
    assert b"address" not in b"".join(file.read_bytes() for file in path.parent.iterdir())


async def test_a_slow_disk_is_waited_for_off_the_loop(store, monkeypatch):
    end, threads = sqlite_sql.end, []

    def slow_end(db):
        threads.append(threading.current_thread())
        time.sleep(2 * sqlite.QUICK_SYNC)
        end(db)

    monkeypatch.setattr(sqlite_sql, "end", slow_end)
    for version in range(1, 6):
        assert await store.commit(put("a", version))
    assert threading.current_thread() not in threads[1:]
