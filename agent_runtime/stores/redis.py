"""A store in Redis 7 or later: one Lua script a commit (commit.lua), one round trip a batch.

Fields are joined by NUL, which no text holds. A list is a sorted set whose members all score 0
and start with the real score in a form that sorts as text. So Redis can seek to a (score, key)
among a million equal scores.
"""

import asyncio
import json
import struct
from collections.abc import AsyncGenerator, Sequence
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

from redis import exceptions
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection

from agent_runtime.core.errors import ConfigError, StoreError, StoreUnavailable
from agent_runtime.stores.base import FORMAT, Commit, Listed, Row, Stored, Write
from agent_runtime.stores.batches import Batches
from agent_runtime.stores.formats import check_format
from agent_runtime.stores.lists import own_list

Command = tuple[str | bytes | int, ...]
Keeper = AsyncGenerator[AbstractConnection, None]

COMMIT = files("agent_runtime.stores").joinpath("commit.lua").read_bytes()
SCAN = b"""#!lua flags=no-writes,no-cluster
local found = redis.call('ZRANGE', unpack(ARGV, 2))
for n, member in ipairs(found) do
  found[n] = member .. '\\0' .. redis.call('GET', ARGV[1] .. string.sub(member, 17))
end
return found"""
DURABLE = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}
WAIVER = "or accept that a lost record can repeat a payment: add ?durability=unchecked to the URL"
_SIGN, _ALL = 1 << 63, (1 << 64) - 1

_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


class RedisStore:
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
        self._commands: Batches[Command, Any] = Batches()
        self._idle: dict[asyncio.AbstractEventLoop, tuple[AbstractConnection, Keeper]] = {}

    async def read(self, keys: Sequence[str]) -> list[Stored | None]:
        if not keys:
            return []
        found = await self._ask("MGET", *(f"{self._prefix}record:{key}" for key in keys))
        return [record and _stored(*record.split("\0")) for record in found]

    async def rows(self, journal: str, after: int, limit: int) -> list[Row]:
        name = f"{self._prefix}journal:{journal}"
        found = await self._ask("ZRANGEBYSCORE", name, f"({after}", "+inf", "LIMIT", 0, limit)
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
        start, stop = (b"+", b"-") if reverse else (b"-", b"+")
        if after is not None:
            start = f"({_sortable(after[0])}{after[1]}".encode()
        if until is not None:
            # No UTF-8 text holds the byte FF, so it sorts after every key.
            stop = f"[{_sortable(until)}".encode() + (b"" if reverse else b"\xff")
        order = ("BYLEX", "REV") if reverse else ("BYLEX",)
        names = (f"{self._prefix}record:", f"{self._prefix}list:{name}")
        found = await self._ask("EVAL", SCAN, 0, *names, start, stop, *order, "LIMIT", 0, limit)
        return [_listed(*entry.split("\0")) for entry in found]

    async def commit(self, commit: Commit) -> bool:
        journal, writes, rows, remove = commit
        data = _to_json([journal, remove, list(map(_write, writes)), list(map(_member, rows))])
        return bool(await self._ask("EVAL", COMMIT, 0, self._prefix, data))

    async def close(self) -> None:
        own = self._idle.pop(asyncio.get_running_loop(), None)
        self._idle.clear()  # Other loops close theirs when the keepers are dropped.
        if own:
            await own[1].aclose()

    def _ask(self, *command: str | bytes | int) -> asyncio.Future[Any]:
        return self._commands.ask(self._run, command)

    async def _run(self, commands: list[Command]) -> list[Any]:
        loop = asyncio.get_running_loop()
        idle = self._idle.pop(loop, None)
        connection, keeper = idle or await self._new_connection()
        try:
            async with asyncio.timeout(self._timeout):
                if not await _is_open(connection):
                    await connection.disconnect(nowait=True)
                    await self._connect(connection)
                answers = await _exchange(connection, commands)
        except BaseException as error:
            await keeper.aclose()
            if isinstance(error, TimeoutError):
                raise StoreUnavailable(
                    f"Redis gave no answer in {self._timeout:g} seconds. Check the server."
                ) from None
            if isinstance(error, exceptions.RedisError | OSError):
                raise _unavailable(error) from None
            raise
        if any(isinstance(answer, StoreUnavailable) for answer in answers):
            await keeper.aclose()  # After a failover, the name may lead to another server.
        else:
            self._idle[loop] = connection, keeper
        return answers

    async def _new_connection(self) -> tuple[AbstractConnection, Keeper]:
        for loop in list(self._idle):
            if loop.is_closed():
                self._idle.pop(loop, None)
        keeper = _keep(self._pool.make_connection())  # type: ignore[no-untyped-call]
        return await anext(keeper), keeper

    async def _connect(self, connection: AbstractConnection) -> None:
        await connection.connect()  # type: ignore[no-untyped-call]
        name = f"{self._prefix}format"
        script = b"#!lua flags=no-writes,no-cluster\nreturn 1"
        checks: list[Command] = [("GET", name), ("INFO", "replication"), ("EVAL", script, 0)]
        if self._checked:
            checks.append(("CONFIG", "GET", *DURABLE))
        found, replication, scripts, *settings = await _exchange(connection, checks)
        if isinstance(found, StoreError):
            raise found
        if isinstance(scripts, StoreError):
            raise type(scripts)(f"{scripts} The store needs Redis 7, with scripts and no cluster.")
        if "role:slave" in str(replication):
            raise StoreUnavailable("This Redis is a replica, which may lag. Use the primary.")
        if self._checked:
            _check_durability(*settings)
        if found is None:
            # Where memory is short this fails, as every commit will; reads still work.
            await _exchange(connection, [("SET", name, FORMAT, "NX")])
        else:
            check_format(found)


async def _keep(connection: AbstractConnection) -> Keeper:
    """A connection belongs to one loop, and a loop closes its async generators as it ends."""
    try:
        yield connection
    finally:
        await connection.disconnect(nowait=True)


async def _is_open(connection: AbstractConnection) -> bool:
    await asyncio.sleep(0)  # Lets the loop notice that the server hung up.
    try:
        return connection.is_connected and not await connection.can_read()
    except exceptions.ConnectionError:
        return False


async def _exchange(connection: AbstractConnection, commands: list[Command]) -> list[Any]:
    await connection.send_packed_command(connection.pack_commands(commands), check_health=False)
    answers = []
    for _ in commands:
        try:
            answers.append(await connection.read_response())
        except exceptions.ResponseError as error:
            passing = isinstance(error, exceptions.OutOfMemoryError | exceptions.ReadOnlyError)
            if passing or str(error).startswith(("BUSY", "MISCONF", "NOREPLICAS")):
                answers.append(_unavailable(error))
            else:
                # For a command that it does not know, Redis quotes the arguments.
                reason = str(error).partition(", with args")[0]
                answers.append(StoreError(f"Redis refused a request: {reason}."))
    return answers


def _unavailable(error: Exception) -> StoreUnavailable:
    return StoreUnavailable(
        f"Redis is unavailable: {str(error).rstrip('.')}. Check it and the URL."
    )


def _check_durability(answer: list[str] | StoreError) -> None:
    if isinstance(answer, StoreError):
        raise StoreError(f"Redis's durability cannot be checked. Allow CONFIG GET, {WAIVER}.")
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
    key, expect, body, lists = write
    if body is None or not lists:
        return key, expect, "{}", body
    own_list(lists)
    return key, expect, _to_json({name: _sortable(score) for name, score in lists.items()}), body


def _stored(version: str, _places: str, body: str) -> Stored:
    return Stored(int(version), body)


def _member(row: Row) -> tuple[str, str]:
    lasting = f"{row.seq}\0{row.kind}\0{row.envelope}\0{row.hash}"
    return str(row.seq), lasting if row.payload is None else f"{lasting}\0{row.payload}"


def _row(seq: str, kind: str, envelope: str, hash: str, payload: str | None = None) -> Row:
    return Row(int(seq), kind, envelope, payload, hash)
