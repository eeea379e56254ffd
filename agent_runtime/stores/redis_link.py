"""One connection to Redis, on one event loop, that runs the store's scripts by their digests."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from hashlib import sha1
from importlib.resources import files
from typing import Any, Self

from hiredis import pack_command
from msgspec.json import decode, encode
from redis import exceptions
from redis.asyncio.connection import AbstractConnection

from agent_runtime.stores.patience import Patience


class Script:
    def __init__(self, name: str) -> None:
        self.text = files("agent_runtime.stores").joinpath(name).read_bytes()
        self.digest = sha1(self.text, usedforsecurity=False).hexdigest()


COMMIT, READ = Script("commit.lua"), Script("read.lua")


class Link:
    def __init__(self, connection: AbstractConnection, timeout: float) -> None:
        self._connection, self._loop = connection, asyncio.get_running_loop()
        self._keeper = _keep(connection)
        self._caller: asyncio.Task[Any] | None = None
        self._patience = Patience(
            self._loop, timeout, lambda: self._caller and self._caller.cancel()
        )

    async def keep(self) -> Self:
        await anext(self._keeper)
        return self

    async def close(self) -> None:
        await self._keeper.aclose()

    async def connect(self) -> None:
        await self._connection.disconnect(nowait=True)
        await self._connection.connect()  # type: ignore[no-untyped-call]

    async def is_open(self) -> bool:
        if self._patience.just_answered:
            return True
        for _ in range(2):  # One whole turn of the loop, to notice that the server hung up.
            await asyncio.sleep(0)
        try:
            return self._connection.is_connected and not await self._connection.can_read()
        except exceptions.ConnectionError:
            return False

    async def call(self, *command: str | bytes | int) -> Any:
        packed = pack_command(command)  # type: ignore[arg-type]
        caller = self._caller = asyncio.current_task(self._loop)
        self._patience.begin()
        try:
            await self._connection.send_packed_command(packed, check_health=False)
            return await self._connection.read_response()
        except asyncio.CancelledError:
            if self._patience.exhausted and caller and not caller.uncancel():
                raise TimeoutError from None
            raise
        finally:
            self._patience.end()
            self._caller = None

    async def load(self, *scripts: Script) -> None:
        with suppress(exceptions.ResponseError):  # Where that is not allowed, `run` loads them.
            for script in scripts:
                await self.call("SCRIPT", "LOAD", script.text)

    async def run(self, script: Script, prefix: str, batch: object) -> Any:
        # JSON both ways, since a batch is nested and a command's arguments are flat.
        data = encode(batch)
        try:
            return decode(await self.call("EVALSHA", script.digest, 0, prefix, data))
        except exceptions.NoScriptError:
            return decode(await self.call("EVAL", script.text, 0, prefix, data))


async def _keep(connection: AbstractConnection) -> AsyncGenerator[None, None]:
    """A connection belongs to one loop, and a loop closes its async generators as it ends."""
    try:
        yield
    finally:
        await connection.disconnect(nowait=True)
