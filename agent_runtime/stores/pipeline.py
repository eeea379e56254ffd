"""Prepared statements sent to PostgreSQL together, in one round trip, through psycopg's libpq.

psycopg's cursors cost more than the server does for such small statements. A connection belongs
to no event loop: it is watched by the caller's only while an answer is due.
"""

import asyncio
from collections.abc import Sequence

import psycopg
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn, PGresult

Query = tuple[str, Sequence[bytes]]


class Pipeline:
    def __init__(self, connection: psycopg.AsyncConnection[object]) -> None:
        self._connection = connection
        self._libpq: PGconn = connection.pgconn
        self._names: dict[str, bytes] = {}
        self._libpq.enter_pipeline_mode()

    def is_open(self) -> bool:
        """Whether the server has not hung up meanwhile. This sends nothing."""
        try:
            # Its goodbye comes first, and the end of the stream after that.
            self._libpq.consume_input()
            self._libpq.consume_input()
        except psycopg.OperationalError:
            return False
        return True

    def close(self) -> None:
        self._libpq.finish()

    async def run(self, queries: Sequence[Query]) -> list[PGresult]:
        """Run the queries as one transaction. After any exception, close the connection."""
        libpq = self._libpq
        for statement, values in queries:
            if statement not in self._names:
                self._names[statement] = b"s%d" % len(self._names)
                libpq.send_prepare(self._names[statement], statement.encode())
            libpq.send_query_prepared(self._names[statement], list(values))
        libpq.pipeline_sync()
        while libpq.flush():
            await self._ready(to_write=True)

        results: list[PGresult] = []
        while True:
            while libpq.is_busy():
                await self._ready()
            result = libpq.get_result()
            if result is None:
                continue
            # Only this says that the transaction committed: a result comes before the commit.
            if result.status == ExecStatus.PIPELINE_SYNC:
                return results
            if result.status == ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
            if result.status == ExecStatus.TUPLES_OK:
                results.append(result)

    async def _ready(self, to_write: bool = False) -> None:
        loop, socket = asyncio.get_running_loop(), self._libpq.socket
        ready: asyncio.Future[None] = loop.create_future()

        def wake() -> None:
            if not ready.done():
                ready.set_result(None)

        loop.add_reader(socket, wake)
        if to_write:
            loop.add_writer(socket, wake)
        try:
            await ready
        finally:
            loop.remove_reader(socket)
            if to_write:
                loop.remove_writer(socket)
        self._libpq.consume_input()
