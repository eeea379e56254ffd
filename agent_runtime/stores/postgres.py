"""A store in PostgreSQL, for any number of workers. Every call is one round trip.

Commits that wait together go to one database function (commit.sql) and share one fsync. Reads
travel on a second connection, so they never queue behind it.
"""

import asyncio
import os
import weakref
from collections import defaultdict
from collections.abc import Awaitable, Coroutine, Iterator, Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any
from zlib import crc32

import psycopg
import sqlalchemy as sa
from msgspec.json import encode
from psycopg.conninfo import make_conninfo
from psycopg.pq.abc import PGresult
from sqlalchemy.dialects.postgresql.psycopg import dialect

from agent_runtime.core.errors import ConfigError, StoreError, StoreUnavailable
from agent_runtime.core.waiting import within
from agent_runtime.stores.base import Commit, Listed, Row, Server, Stored
from agent_runtime.stores.batches import Batches
from agent_runtime.stores.formats import check_format
from agent_runtime.stores.pipeline import Pipeline, Query
from agent_runtime.stores.tables import Statements, formats, parameter, places, records

_DIALECT: sa.Dialect = dialect()  # type: ignore[no-untyped-call]
SQL = Statements(_DIALECT)
READ = SQL.text(
    sa.select(records.c.key, records.c.version, records.c.body).where(
        records.c.key == sa.any_(parameter(1))
    )
)
COMMIT = SQL.text(sa.select(sa.func.agent_runtime_commit(parameter(1), parameter(2))))
SESSION = """
    -- A commit must see what was committed while it waited for its locks.
    SET default_transaction_isolation = 'read committed';
    SET extra_float_digits = 3;
    -- Plans are made once, perhaps while the tables are empty, and must suit a million rows.
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET enable_sort = off;
    SET jit = off;
"""
# By SQLSTATE: connection, rollback, resources, object state, shutdown, I/O, read-only standby.
PASSING = ("08", "40", "53", "55", "57", "58", "25006")

Idle = dict[Pipeline, bool]
"""Popping is atomic, so two threads never take the same one."""


class PostgresStore(Server):
    def __init__(self, url: str, timeout: float) -> None:
        try:
            options: Any = _DIALECT.create_connect_args(sa.make_url(url))[1]
            options.pop("context", None)
            self.conninfo = make_conninfo(**{**options, "client_encoding": "utf8"})
        except (ValueError, sa.exc.ArgumentError, psycopg.Error):
            raise ConfigError(
                "The PostgreSQL URL has a bad port or an unknown option. It looks like "
                "postgresql://user:password@host:5432/database?sslmode=verify-full."
            ) from None
        self._timeout = timeout
        self._reads: Batches[Query, PGresult] = Batches()
        self._commits: Batches[Commit, bool] = Batches()
        # By process id: a forked child must neither use nor close its parent's connections.
        self._idle: dict[int, Idle] = defaultdict(dict)
        weakref.finalize(self, _close_all, self._idle)

    async def read(self, keys: Sequence[str]) -> list[Stored | None]:
        array = "{" + ",".join([_quoted(key) for key in keys]) + "}"
        result = await self._reads.ask(self._run, (READ, [array.encode()]))
        found = {key: Stored(int(version), body) for key, version, body in _cells(result)}
        return [found.get(key) for key in keys]

    async def rows(self, journal: str, after: int, limit: int) -> list[Row]:
        rows = await self._select(SQL.rows, (journal, after, limit))
        return [Row(int(seq), envelope, payload, hash) for seq, envelope, payload, hash in rows]

    async def scan(
        self,
        name: str,
        *,
        limit: int,
        after: tuple[float, str] | None = None,
        until: float | None = None,
        reverse: bool = False,
    ) -> list[Listed]:
        rows = await self._select(*SQL.scan(name, limit, after, until, reverse))
        return [Listed(float(score), key, body) for score, key, body in rows]

    def commit(self, commit: Commit) -> Coroutine[Any, Any, bool]:
        return self._commits.ask(self._commit_all, commit)

    async def close(self) -> None:
        _close_all(self._idle)

    async def _select(self, statement: str, values: Sequence[object]) -> Iterator[list[Any]]:
        result = await self._reads.ask(self._run, (statement, [str(v).encode() for v in values]))
        return _cells(result)

    async def _commit_all(self, commits: list[Commit]) -> list[bool]:
        locks = sorted({crc32(w.key.encode()) >> 1 for commit in commits for w in commit.writes})
        batch = [
            (
                c.journal,
                c.remove,
                [(w.key, w.expect, *places(w.lists), w.body) for w in c.writes],
                c.rows,
            )
            for c in commits
        ]
        values = (f"{{{str(locks)[1:-1]}}}".encode(), encode(batch))
        [result] = await self._run([(COMMIT, values)])
        return [answer == ord("t") for answer in result.get_value(0, 0) or b""]

    async def _run(self, queries: list[Query]) -> list[PGresult]:
        idle = self._idle[os.getpid()]
        try:
            while (pipeline := _take(idle)) and pipeline.owed:
                with suppress(TimeoutError, psycopg.Error):  # Its caller has left.
                    await _use(pipeline, pipeline.answer(), idle)
            pipeline = pipeline or await within(self._timeout, self._connect())
            return await _use(pipeline, pipeline.run(queries), idle)
        except (TimeoutError, psycopg.Error) as error:
            # After a failover the other connections lead to the old server too.
            _close_all(self._idle)
            raise self._explain(error) from None

    async def _connect(self) -> Pipeline:
        db = await psycopg.AsyncConnection.connect(
            self.conninfo, autocommit=True, prepare_threshold=None
        )
        try:
            await db.execute(f"{SESSION} SET statement_timeout = {int(self._timeout * 1000) + 1}")
            await _prepare(db, self)
            return Pipeline(db, self._timeout)
        except BaseException:
            await db.close()
            raise

    def _explain(self, error: TimeoutError | psycopg.Error) -> StoreError:
        if isinstance(error, TimeoutError):
            return StoreUnavailable(
                f"PostgreSQL gave no answer in {self._timeout:g} seconds. Check the server."
            )
        # An error's detail and context can quote a record, so only its first line is shown.
        reason = error.diag.message_primary or str(error).partition("\n")[0]
        # A refusal says that nothing was applied, which only a plain ERROR proves.
        if error.diag.severity_nonlocalized != "ERROR" or str(error.sqlstate).startswith(PASSING):
            return StoreUnavailable(f"PostgreSQL is unavailable: {reason}. Check it and the URL.")
        return StoreError(f"PostgreSQL refused a request: {reason}.")


def _quoted(key: str) -> str:
    return '"' + key.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _cells(result: PGresult) -> Iterator[list[Any]]:
    cell, columns = result.get_value, range(result.nfields)
    for row in range(result.ntuples):
        yield [None if (it := cell(row, column)) is None else it.decode() for column in columns]


async def _use(pipeline: Pipeline, work: Awaitable[list[PGresult]], idle: Idle) -> list[PGresult]:
    try:
        results = await work
    except BaseException as error:
        # A blocked backend outlives its connection, so one for each cancellation fills the server.
        if pipeline.owed and isinstance(error, asyncio.CancelledError):
            idle[pipeline] = True
        else:
            pipeline.close()
        raise
    idle[pipeline] = True
    return results


def _take(idle: Idle) -> Pipeline | None:
    """One of this loop's or, failing that, one of a loop that has stopped."""
    loop = asyncio.get_running_loop()
    own = [pipeline for pipeline in [*idle] if pipeline.loop is loop]
    for pipeline in own or [each for each in [*idle] if not each.loop.is_running()]:
        if not idle.pop(pipeline, False):
            continue
        if not pipeline.is_open():
            pipeline.close()
            continue
        if pipeline.loop is not loop:
            pipeline.move_to_this_loop()
        return pipeline
    return None


def _close_all(by_process: dict[int, Idle]) -> None:
    idle = by_process[os.getpid()]
    for pipeline in [*idle]:
        if idle.pop(pipeline, False):
            pipeline.close()


async def _prepare(db: psycopg.AsyncConnection[Any], store: Server) -> None:
    async def value(query: str) -> Any:
        return (await (await db.execute(query)).fetchall())[0][0]

    if db.info.parameter_status("server_encoding") != "UTF8":
        raise StoreError("The database cannot hold all text. Create one with ENCODING 'UTF8'.")
    if db.info.parameter_status("in_hot_standby") == "on":
        raise StoreUnavailable("This PostgreSQL is a standby, which may lag. Use the primary.")
    is_empty = f"SELECT to_regclass('{formats.name}') IS NULL"
    if await value(is_empty):
        store.check_may_create()
        # Workers that start together take turns. The lock comes before the transaction, whose
        # start refreshes what this session knows of the catalog.
        await db.execute("SELECT pg_advisory_lock(1634169717, 0)")
        if await value(is_empty):
            function = files("agent_runtime.stores").joinpath("commit.sql").read_text("utf-8")
            await db.execute(";".join([*SQL.create, function]))  # One transaction.
        await db.execute("SELECT pg_advisory_unlock(1634169717, 0)")
    check_format(await value(SQL.format))
