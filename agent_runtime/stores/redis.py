"""A store in Redis 7 or later: each batch of calls is one MGET or one Lua script.

Fields are joined by NUL, which no text holds. A list is a sorted set whose members all score 0
and start with the real score in a form that sorts as text. So Redis can seek to a (score, key)
among a million equal scores.
"""

import asyncio
import contextlib
import re
import struct
from collections.abc import Awaitable, Callable, Sequence
from math import inf, nextafter
from typing import Any
from urllib.parse import urlsplit

from msgspec.json import encode
from redis import exceptions
from redis.asyncio import ConnectionPool

from agent_runtime.core.errors import ConfigError, StoreError, StoreUnavailable
from agent_runtime.core.waiting import within
from agent_runtime.stores.base import FORMAT, Commit, Listed, Row, Server, Stored, Write
from agent_runtime.stores.batches import Batches
from agent_runtime.stores.formats import check_format
from agent_runtime.stores.lists import own_list
from agent_runtime.stores.redis_link import COMMIT, READ, Link

DURABLE = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}
WAIVER = "or accept that a lost record can repeat a payment: add ?durability=unchecked to the URL"
_SIGN, _ALL = 1 << 63, (1 << 64) - 1


class RedisStore(Server):
    def __init__(self, url: str, timeout: float, *, prefix: str, checked: bool) -> None:
        try:
            int(urlsplit(url).path.strip("/") or 0)  # redis-py would take a misspelt one for 0.
            # Only a maker of connections. A bare connection never sends a command twice.
            self._pool = ConnectionPool.from_url(
                url, decode_responses=True, protocol=2, socket_timeout=None, driver_info=None
            )
            self._pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError, exceptions.RedisError):
            raise ConfigError(
                "The Redis URL has a bad port, database number or option. It looks like "
                "redis://user:password@host:6379/0?prefix=agent_runtime."
            ) from None
        self._timeout, self._prefix, self._checked = timeout, f"{prefix}:", checked
        # Apart, so that Python works on the answers to one while Redis works on the other.
        self._reads: Batches[Sequence[str], list[Any]] = Batches()
        self._ranges: Batches[object, Any] = Batches()
        self._commits: Batches[object, Any] = Batches()
        self._idle: dict[asyncio.AbstractEventLoop, list[Link]] = {}

    async def read(self, keys: Sequence[str]) -> list[Stored | None]:
        found = await self._reads.ask(self._read_all, keys) if keys else []
        return [record and _stored(*record.split("\0")) for record in found]

    async def rows(self, journal: str, after: int, limit: int) -> list[Row]:
        found = await self._ranges.ask(self._range_all, ("rows", journal, f"({after}", str(limit)))
        return [_row(*member.split("\0")) for member in found]

    async def scan(
        self,
        name: str,
        *,
        limit: int,
        after: tuple[float, str] | None = None,
        until: float | None = None,
        reverse: bool = False,
    ) -> list[Listed]:
        start, stop = ("+", "-") if reverse else ("-", "+")
        if after is not None:
            start = f"({_sortable(after[0])}{after[1]}"
        if until is not None:
            stop = f"[{_sortable(until)}" if reverse else f"({_sortable(nextafter(until, inf))}"
        span = [start, stop, "BYLEX", "LIMIT", "0", str(limit), *(["REV"] if reverse else [])]
        found = await self._ranges.ask(self._range_all, ("scan", name, span))
        return [_listed(*entry.split("\0")) for entry in found]

    async def commit(self, commit: Commit) -> bool:
        writes, rows = list(map(_write, commit.writes)), list(map(_member, commit.rows))
        request = commit.journal, commit.remove, writes, rows
        answer: bool | str = await self._commits.ask(self._commit_all, request)
        if isinstance(answer, str):
            raise StoreError(f"Redis refused a commit: {answer}.")
        return answer

    async def close(self) -> None:
        own = self._idle.pop(asyncio.get_running_loop(), [])
        self._idle.clear()  # Other loops close theirs when the links are dropped.
        for link in own:
            await link.close()

    async def _read_all(self, reads: list[Sequence[str]]) -> list[list[Any]]:
        names = [f"{self._prefix}record:{key}" for keys in reads for key in keys]
        found = iter(await self._send(Link.call, "MGET", *names))
        return [[next(found) for _ in keys] for keys in reads]

    def _range_all(self, queries: list[object]) -> Awaitable[Any]:
        return self._send(Link.run, READ, self._prefix, queries)

    def _commit_all(self, commits: list[object]) -> Awaitable[Any]:
        return self._send(Link.run, COMMIT, self._prefix, commits)

    async def _send(self, method: Callable[..., Awaitable[Any]], *args: object) -> Any:
        loop = asyncio.get_running_loop()
        idle = self._idle.get(loop)
        link = idle.pop() if idle else await self._new_link()
        try:
            if not await link.is_open():
                await within(self._timeout, self._connect(link))
            answer = await method(link, *args)
        except BaseException as error:
            await link.close()  # After a failover, the name may lead to another server.
            if isinstance(error, exceptions.RedisError | OSError):
                raise self._explain(error) from None
            raise
        self._idle.setdefault(loop, []).append(link)
        return answer

    async def _new_link(self) -> Link:
        for loop in list(self._idle):
            if loop.is_closed():
                self._idle.pop(loop, None)
        connection = self._pool.make_connection()  # type: ignore[no-untyped-call]
        return await Link(connection, self._timeout).keep()

    async def _connect(self, link: Link) -> None:
        await link.connect()
        if self._checked:
            await _check_durability(link)
        server = ""
        with contextlib.suppress(exceptions.ResponseError):  # Some hosts allow no INFO.
            server = await link.call("INFO")
        if "role:slave" in server:
            raise StoreUnavailable("This Redis is a replica, which may lag. Use the primary.")
        if re.search(r"redis_version:[1-6]\.|cluster_enabled:1", server):
            raise StoreError("The store needs Redis 7 or later, without Cluster.")
        name = f"{self._prefix}format"
        found = await link.call("GET", name)
        if found is None:
            self.check_may_create()
            await link.call("SET", name, FORMAT, "NX")
        else:
            check_format(found)
        await link.load(COMMIT, READ)

    def _explain(self, error: Exception) -> StoreError:
        if isinstance(error, TimeoutError):
            return StoreUnavailable(
                f"Redis gave no answer in {self._timeout:g} seconds. Check the server."
            )
        # For a command that it does not know, Redis quotes the arguments.
        reason = str(error).partition(", with args")[0].rstrip(".")
        passing = isinstance(error, exceptions.OutOfMemoryError | exceptions.ReadOnlyError)
        passing |= reason.startswith(("BUSY", "MISCONF", "NOREPLICAS"))
        if isinstance(error, exceptions.ResponseError) and not passing:
            return StoreError(f"Redis refused a request: {reason}.")
        return StoreUnavailable(f"Redis is unavailable: {reason}. Check it and the URL.")


async def _check_durability(link: Link) -> None:
    try:
        answer = await link.call("CONFIG", "GET", *DURABLE)
    except exceptions.ResponseError:
        raise StoreError(
            f"Redis's durability cannot be checked. Allow CONFIG GET on Redis 7 or later, {WAIVER}."
        ) from None
    found = dict(zip(answer[::2], answer[1::2], strict=True))
    wrong = [f"`{name} {value}`" for name, value in DURABLE.items() if found.get(name) != value]
    if wrong:
        raise StoreError(f"This Redis can forget a commit. Set {', '.join(wrong)}, {WAIVER}.")


def _sortable(score: float) -> str:
    bits = int.from_bytes(struct.pack(">d", score + 0.0))  # Adding turns -0.0 into 0.0.
    return f"{bits ^ (_ALL if bits & _SIGN else _SIGN):016x}"


def _listed(member: str, _version: str, _places: str, body: str) -> Listed:
    bits = int(member[:16], 16)
    [score] = struct.unpack(">d", (bits ^ (_SIGN if bits & _SIGN else _ALL)).to_bytes(8))
    return Listed(score, member[16:], body)


def _write(write: Write) -> tuple[str, int | None, str, str | None]:
    key, expect, body, lists = write.key, write.expect, write.body, write.lists
    if body is None or not lists:
        return key, expect, "{}", body
    own_list(lists)
    places = {name: _sortable(score) for name, score in lists.items()}
    return key, expect, encode(places).decode(), body


def _stored(version: str, _places: str, body: str) -> Stored:
    return Stored(int(version), body)


def _member(row: Row) -> tuple[str, str]:
    lasting = f"{row.seq}\0{row.envelope}\0{row.hash}"
    return str(row.seq), lasting if row.payload is None else f"{lasting}\0{row.payload}"


def _row(seq: str, envelope: str, hash: str, payload: str | None = None) -> Row:
    return Row(int(seq), envelope, payload, hash)
