"""Prepared statements sent to PostgreSQL together, in one round trip, through psycopg's libpq.

psycopg's cursors cost more than the server does for such small statements, and so does handing a
socket to the event loop for each. So a loop goes on watching a connection until another takes it.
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
        self._watch = _Watch(self._libpq, timeout)
        self.owed = False
        """All was sent, and the answer has yet to be read."""

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        return self._watch.loop

    def move_to_this_loop(self) -> None:
        self._watch.end()
        self._watch = _Watch(self._libpq, self._timeout)
        if self.owed:
            self._watch.patience.begin()

    def is_open(self) -> bool:
        """Whether the server has not hung up meanwhile. This sends nothing."""
        if self._watch.patience.just_answered:
            return True
        try:
            # Its goodbye comes first, and the end of the stream after that.
            self._libpq.consume_input()
            self._libpq.consume_input()
        except psycopg.OperationalError:
            return False
        return not self._watch.patience.exhausted

    def close(self) -> None:
        self._watch.end()
        self._libpq.finish()

    async def run(self, queries: Sequence[Query]) -> list[PGresult]:
        """Run the queries as one transaction. After an error, close the connection."""
        libpq, watch = self._libpq, self._watch
        for statement, values in queries:
            if statement not in self._names:
                self._names[statement] = b"s%d" % len(self._names)
                libpq.send_prepare(self._names[statement], statement.encode())
            libpq.send_query_prepared(self._names[statement], list(values))  # For psycopg 3.2.
        libpq.pipeline_sync()
        watch.patience.begin()
        while libpq.flush():
            await watch.input_or_room()
        self.owed = True
        return await self.answer()

    async def answer(self) -> list[PGresult]:
        libpq, watch = self._libpq, self._watch
        results: list[PGresult] = []
        while True:
            while libpq.is_busy():
                await watch.input()
            result = libpq.get_result()
            if result is None:
                continue
            status = result.status
            if status == _ROWS:
                results.append(result)
            elif status == _SYNC:  # Only this says that it committed: a result comes before that.
                watch.patience.end()
                self.owed = False
                return results
            elif status == _ERROR:
                raise psycopg.errors.error_from_result(result)


class _Watch:
    """One loop's watch on a connection. It touches the connection only while a caller waits."""

    def __init__(self, libpq: PGconn, timeout: float) -> None:
        self.loop, self._libpq = asyncio.get_running_loop(), libpq
        self.patience = Patience(self.loop, timeout, lambda: self._wake(TimeoutError()))
        # A copy, so that its number is not reused while the loop still knows it.
        self._socket = socket.socket(fileno=socket.dup(libpq.socket))
        self._waiter: asyncio.Future[None] | None = None
        self._reading = False

    def input(self) -> asyncio.Future[None]:
        if self.patience.exhausted:
            raise TimeoutError
        if not self._reading:
            self.loop.add_reader(self._socket, self._on_input)
            self._reading = True
        self._waiter = self.loop.create_future()
        return self._waiter

    async def input_or_room(self) -> None:
        self.loop.add_writer(self._socket, self._wake)
        try:
            await self.input()
        finally:
            self.loop.remove_writer(self._socket)

    def end(self) -> None:
        """Any thread may call it."""
        self._waiter = None
        if self.loop.is_running():
            with suppress(RuntimeError):  # It has just closed.
                self.loop.call_soon_threadsafe(self._forget)
                return
        self._forget()

    def _on_input(self) -> None:
        if self._waiter is None or self._waiter.done():
            self._stop_reading()  # Nobody asked. The next call finds out what it is.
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

    def _stop_reading(self) -> None:
        if self._reading:
            self._reading = False
            self.loop.remove_reader(self._socket)

    def _forget(self) -> None:
        self._stop_reading()
        self._socket.close()
