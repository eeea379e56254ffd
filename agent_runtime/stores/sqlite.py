"""A store in one SQLite file, for any number of processes on one machine.

Reads, and the statements of a commit, run on the caller's loop: in WAL mode they take
microseconds and never wait for a lock. What can wait goes to a thread: opening the file, the
COMMIT of a group or on a slow disk, and a whole transaction when someone else holds the lock.
"""

import asyncio
import contextlib
import logging
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
import tenacity

from agent_runtime.core.errors import ConfigError, StoreError, StoreUnavailable
from agent_runtime.stores import sqlite_sql as sql
from agent_runtime.stores.base import Commit, Listed, Row, Stored
from agent_runtime.stores.batches import Batches
from agent_runtime.stores.worker import Worker

log = logging.getLogger("agent_runtime")

Result = TypeVar("Result")

QUICK_SYNC = 0.001
"""Seconds. While the disk syncs faster, a lone commit is not worth the trip to a thread."""

LOOK_AROUND = 8
"""Of so many lone commits in a row, one lets others queue up, or no group would ever form."""


class SQLiteStore:
    def __init__(self, url: str, timeout: float) -> None:
        name = sa.make_url(url).database if url.startswith("sqlite:///") else None
        if not name or name == ":memory:":
            raise ConfigError(
                "A SQLite URL names a file: sqlite:///relative.db or sqlite:////absolute.db. "
                "For a store without a file use memory://."
            )
        self.path = Path(os.path.abspath(os.path.expanduser(name)))
        self._timeout = timeout
        self._commits: Batches[Commit, bool] = Batches()
        self._worker = Worker()
        self._last_sync = QUICK_SYNC
        self._alone = 0
        # Never held while waiting for the file. It guards the reader, and the writer while the
        # worker is idle; otherwise the writer is the worker's.
        self._lock = threading.Lock()
        self._reader: sqlite3.Connection | None = None
        self._writer: sqlite3.Connection | None = None
        weakref.finalize(self, self._worker.stop, wait=False).atexit = False
        with _forking:
            _stores.add(self)

    def read(self, keys: Sequence[str]) -> Coroutine[Any, Any, list[Stored | None]]:
        return self._query(partial(sql.read, keys))

    async def rows(self, journal: str, after: int, limit: int) -> list[Row]:
        found = await self._query(partial(sql.select, sql.SQL.rows, (journal, after, limit)))
        return list(starmap(Row, found))

    async def scan(
        self,
        name: str,
        *,
        limit: int,
        after: tuple[float, str] | None = None,
        until: float | None = None,
        reverse: bool = False,
    ) -> list[Listed]:
        found = await self._query(
            partial(sql.select, *sql.SQL.scan(name, limit, after, until, reverse))
        )
        return list(starmap(Listed, found))

    def commit(self, commit: Commit) -> Coroutine[Any, Any, bool]:
        return self._commits.ask(self._commit_all, commit)

    async def close(self) -> None:
        while True:
            with self._lock:
                if self._worker.idle:
                    return self._release()
            await asyncio.sleep(0.005)

    async def _query(self, query: Callable[[sqlite3.Connection], Result]) -> Result:
        try:
            with self._lock:
                try:
                    # The writer's cache outlasts its commits, and the reader's does not.
                    if db := self._writer if self._worker.idle else self._reader:
                        return query(db)
                except sqlite3.Error as error:
                    # Readers wait only while another process recovers the log after a crash.
                    if not _is_busy(error):
                        raise
                answer = self._worker.submit(partial(self._patiently, query))
            return await answer
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from None

    async def _commit_all(self, commits: list[Commit]) -> list[bool]:
        self._alone = self._alone + 1 if len(commits) == 1 else 0
        if self._alone % LOOK_AROUND == 1:
            await asyncio.sleep(0)
        try:
            with self._lock:
                job = self._begin_here(commits)
                if job is None:
                    job = partial(self._patiently, partial(sql.transact, commits))
                elif len(commits) == 1 and self._last_sync < QUICK_SYNC:
                    return job()
                # No await comes between BEGIN and this, so a stalled loop never holds the file.
                answer = self._worker.submit(job)
            return await answer
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from None

    def _begin_here(self, commits: list[Commit]) -> Callable[[], list[bool]] | None:
        """Run the statements now, if that needs no waiting, and return what is left to do.

        On a thread, each statement would queue for the GIL behind a busy loop.
        """
        if self._writer is None or not self._worker.idle or any(c.remove for c in commits):
            return None
        try:
            return partial(self._timed_end, self._writer, sql.begin(self._writer, commits))
        except sqlite3.Error as error:
            if _is_busy(error):
                return None
            raise

    def _timed_end(self, db: sqlite3.Connection, applied: list[bool]) -> list[bool]:
        started = time.perf_counter()
        sql.end(db)
        if any(applied):
            self._last_sync = time.perf_counter() - started
        return applied

    def _patiently(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        """On the worker: open the file if need be, and do `work` as soon as its lock is free."""
        # SQLite's own busy timeout does not cover the switch to WAL, and it backs off so far
        # that a waiting process can starve.
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_busy),
            wait=tenacity.wait_random(0, 0.004),
            stop=tenacity.stop_after_delay(self._timeout),
            reraise=True,
        )
        return retrying(lambda: work(self._writer or self._open()))

    def _open(self) -> sqlite3.Connection:
        # Closing a descriptor drops the process's locks on its file, so only a new file is
        # opened, and no other store connects meanwhile. The log inherits the file's mode.
        with _creating, contextlib.suppress(FileExistsError):
            self.path.touch(0o600, exist_ok=False)
            # Started from another folder, a service would have fresh limits and no approvals.
            log.info("Created a new, empty store at %s.", self.path)
        with contextlib.ExitStack() as on_error:
            writer = on_error.enter_context(contextlib.closing(_connect(self.path)))
            sql.prepare(writer)
            self._writer, self._reader = writer, _connect(self.path)
            on_error.pop_all()
        return writer

    def _release(self) -> None:
        self._worker.stop()
        for db in (self._reader, self._writer):
            if db is not None:
                db.close()
        self._reader = self._writer = None

    def _explain(self, error: sqlite3.Error | OSError) -> StoreError:
        code = _code(error)
        if code == sqlite3.SQLITE_BUSY:
            return StoreUnavailable(
                f"Another process has kept {self.path} locked for {self._timeout:g} seconds. "
                "End its transaction, then try again."
            )
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return StoreUnavailable(f"Cannot use {self.path}: {error}. Check the disk's space.")
        if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            return StoreError(
                f"{self.path} is not a SQLite database, or is damaged. "
                "Name another file, or restore this one from a backup."
            )
        if isinstance(error, OSError) or code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            return StoreError(
                f"Cannot write to {self.path}: {error}. "
                "Check that it is a file, in a folder that exists, and that both are writable."
            )
        return StoreError(f"SQLite refused a request on {self.path}: {error}.")


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_busy(error: BaseException) -> bool:
    return _code(error) == sqlite3.SQLITE_BUSY


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)


_creating = threading.Lock()
_forking = threading.Lock()
_stores: weakref.WeakSet[SQLiteStore] = weakref.WeakSet()
_paused = contextlib.ExitStack()


def _close_before_fork() -> None:
    # A child inherits SQLite's belief that it holds the file's locks, but not the locks, and
    # could then lose commits. So no connection is open at a fork, and each side opens its own.
    _forking.acquire()
    for store in list(_stores):
        _paused.enter_context(store._lock)
        store._release()


def _resume_after_fork() -> None:
    _paused.close()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_before_fork,
        after_in_parent=_resume_after_fork,
        after_in_child=_resume_after_fork,
    )
