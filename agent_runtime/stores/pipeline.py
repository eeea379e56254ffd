"""Prepared statements sent to PostgreSQL together, in one round trip, through psycopg's libpq.

psycopg's cursors cost more than the server does for such small statements, and so does handing a
socket to the event loop for each. So a loop watches a connection until one of the two is closed.
"""

import asyncio
import socket
from collections.abc import Sequence
from contextlib import suppress

import psycopg
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn, PGresult

from agent_runtime.stores.patience import Patience

Query = tuple[str, Sequence[bytes]]

_ROWS, _ERROR, _SYNC = ExecStatus.TUPLES_OK, ExecStatus.FATAL_ERROR, ExecStatus.PIPELINE_SYNC


class Pipeline:
    def __init__(self, connection: psycopg.AsyncConnection[object], timeout: float) -> None:
        self._connection, self._timeout = connection, timeout
        self._libpq: PGconn = connection.pgconn
        self._names: dict[str, bytes] = {}
        self._libpq.enter_pipeline_mode()
        # A copy, so that its number is not reused while a loop on another thread still watches it.
        self._socket = socket.socket(fileno=socket.dup(self._libpq.socket))
        self._waiter: asyncio.Future[None] | None = None
        self.join(asyncio.get_running_loop())

    def join(self, loop: asyncio.AbstractEventLoop) -> None:
        """Serve this loop from now on. Any loop before it must be closed."""
        self.loop, self._watched = loop, False
        self._patience = Patience(loop, self._timeout, lambda: self._wake(TimeoutError()))

    def is_open(self) -> bool:
        """Whether the server has not hung up meanwhile. This sends nothing."""
        if self._patience.exhausted or self._patience.just_answered:
            return not self._patience.exhausted
        try:
            # Its goodbye comes first, and the end of the stream after that.
            self._libpq.consume_input()
            self._libpq.consume_input()
        except psycopg.OperationalError:
            return False
        return True

    def close(self) -> None:
        """Any thread may call it."""

        def forget() -> None:
            self._unwatch()
            self._socket.close()

        with suppress(OSError, psycopg.Error):
            self._libpq.finish()
            self._socket.shutdown(socket.SHUT_RDWR)
        if self.loop.is_running() and asyncio._get_running_loop() is not self.loop:
            self.loop.call_soon_threadsafe(forget)
        else:
            forget()

    async def run(self, queries: Sequence[Query]) -> list[PGresult]:
        """Run the queries as one transaction. After any exception, close the connection."""
        libpq = self._libpq
        for statement, values in queries:
            if statement not in self._names:
                self._names[statement] = b"s%d" % len(self._names)
                libpq.send_prepare(self._names[statement], statement.encode())
            libpq.send_query_prepared(self._names[statement], values)
        libpq.pipeline_sync()
        self._patience.begin()
        while libpq.flush():
            self.loop.add_writer(self._socket, self._wake)
            try:
                await self._progress()
            finally:
                self.loop.remove_writer(self._socket)

        results: list[PGresult] = []
        while True:
            while libpq.is_busy():
                await self._progress()
            result = libpq.get_result()
            if result is None:
                continue
            status = result.status
            if status == _ROWS:
                results.append(result)
            elif status == _SYNC:  # Only this says that it committed: a result comes before that.
                self._patience.end()
                return results
            elif status == _ERROR:
                raise psycopg.errors.error_from_result(result)

    def _progress(self) -> asyncio.Future[None]:
        if self._patience.exhausted:
            raise TimeoutError
        if not self._watched:
            self.loop.add_reader(self._socket, self._on_input)
            self._watched = True
        self._waiter = self.loop.create_future()
        return self._waiter

    def _on_input(self) -> None:
        if self._waiter is None or self._waiter.done():
            self._unwatch()  # Nobody asked. The next call finds out what it is.
            return
        try:
            self._libpq.consume_input()
        except psycopg.Error as error:
            self._wake(error)
        self._wake()

    def _wake(self, error: Exception | None = None) -> None:
        if self._waiter is None or self._waiter.done():
            return
        if error:
            self._waiter.set_exception(error)
        else:
            self._waiter.set_result(None)

    def _unwatch(self) -> None:
        if self._watched:
            self._watched = False
            self.loop.remove_reader(self._socket)
