"""Tools from an MCP server. You name each one and give it its tier. No hint of the server's counts.

Only a call that was never sent counts as failed. Whatever goes wrong after that, an error result
included, leaves a write unknown.
"""

import asyncio
import re
import threading
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from agent_runtime.core.errors import AgentError, ConfigError
from agent_runtime.core.files import suggest
from agent_runtime.gate.hooks import Context
from agent_runtime.gate.tools import NoEffect, Risk, Tool

try:
    import jsonschema
    import referencing
    from mcp import Client, StdioServerParameters, types
    from mcp.shared.exceptions import MCPError
except ImportError as error:
    raise ConfigError(
        "MCP needs its SDK. Install it with: pip install 'controlled-agent-runtime[mcp]'"
    ) from error

T = TypeVar("T")
Schema = dict[str, Any]

MAX_PAGES = 100


class McpError(AgentError):
    """A call was sent, and the server reported an error or gave no answer."""


class NotSent(McpError):
    """The server could not be reached, or no longer has the tool as it was declared."""


class _Connection:
    """One client. The SDK wants it entered and left by the same task, so a task holds it."""

    def __init__(self, client: Client) -> None:
        self.ready: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.holder = asyncio.create_task(self._hold(client))

    async def _hold(self, client: Client) -> None:
        try:
            async with client:
                self.ready.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            if not self.ready.done():
                self.ready.set_exception(error)
        finally:
            if not self.ready.done():
                self.ready.set_exception(ConnectionAbortedError())
            self.ready.exception()  # Nobody may be waiting for it any more.

    async def close(self) -> None:
        self.holder.cancel()
        await asyncio.wait([self.holder])


class McpServer:
    """A server that is connected on first use, and again after its connection is lost."""

    def __init__(
        self, server: StdioServerParameters | str | Callable[[], Client], *, timeout: float = 20
    ) -> None:
        """`server` is a command, a URL, or a function that makes a new `mcp.Client`.

        `timeout` bounds connecting and listing the tools, in seconds.
        """
        self._client = server if callable(server) else lambda: Client(server)
        self._timeout = timeout
        self._connection: _Connection | None = None
        self._listed: dict[str, types.Tool] | None = None
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
        self._starting = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect, which ends a server that was started here. Close the agent first."""
        with self._starting:
            running, self._running = self._running, None
        if running:
            loop, thread = running
            asyncio.run_coroutine_threadsafe(self._shut_down(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """The connection has a loop of its own, so that it serves callers on any loop or none."""
        with self._starting:
            if self._running is None:
                loop = asyncio.new_event_loop()
                self._running = loop, threading.Thread(target=loop.run_forever, daemon=True)
                self._running[1].start()
            return asyncio.run_coroutine_threadsafe(work, self._running[0])

    def tool(
        self,
        name: str,
        *,
        risk: Risk,
        user_argument: str | None = None,
        key_argument: str | None = None,
        description: str | None = None,
        rename: str | None = None,
        **options: Any,
    ) -> Tool[..., Any]:
        """Declare one of the server's tools, with the options of `@tool`.

        The runtime fills in `user_argument` with the user and `key_argument` with the idempotency
        key. The model neither sees nor sets them.
        """
        if self._listed is None:
            self._listed = self._submit(self._reach(self._timeout)).result()[1]
        if name not in self._listed:
            raise ConfigError(
                f"The server has no tool {name!r}. {suggest(name, list(self._listed))}"
            )
        if options.get("dedup_window") and not key_argument:
            raise ConfigError(f"`{name}` cannot deduplicate without its key. Give `key_argument=`.")
        listed = self._listed[name]
        schema = _without(name, listed.input_schema, [user_argument, key_argument])
        arguments = _arguments(name, schema)

        async def send(ctx: Context, **values: Any) -> Any:
            supplied = {user_argument: ctx.user, key_argument: ctx.idempotency_key}
            fields = arguments.model_fields
            sent = _present(schema, {fields[key].alias or key: values[key] for key in fields})
            sent |= {key: value for key, value in supplied.items() if key}
            try:
                return await asyncio.wrap_future(
                    self._submit(self._call(name, sent, listed, declared.timeout))
                )
            except NotSent as error:
                raise NoEffect(str(error)) from error

        declared: Tool[..., Any] = Tool(
            send, risk=risk, name=rename or name, arguments=arguments, **options
        )
        declared.schema = schema
        declared.description = description or listed.description or ""
        return declared

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Any:
        """For facts loaders and reconcile hooks. No gate stands in front of it.

        It raises `McpError` and never `NoEffect`: a server that is down says nothing of a payment.
        """
        call = self._call(name, dict(arguments), None, self._timeout)
        return await asyncio.wrap_future(self._submit(call))

    async def _call(
        self, name: str, arguments: dict[str, Any], declared: types.Tool | None, timeout: float
    ) -> Any:
        # Listing first finds a dead connection while that still proves that nothing was sent.
        client, tools = await self._reach(min(timeout, self._timeout))
        if name not in tools or (declared and tools[name].input_schema != declared.input_schema):
            raise NotSent(f"The server's `{name}` is gone or has changed. Review it and restart.")
        try:
            result = await client.call_tool(name, arguments)
        except Exception as error:
            raise McpError(f"`{name}` was sent and ended in {type(error).__name__}.") from error
        text = "\n".join(
            part.text for part in result.content if isinstance(part, types.TextContent)
        )
        if result.is_error:
            raise McpError(f"`{name}` reported an error: {text}")
        return text if result.structured_content is None else result.structured_content

    async def _reach(self, timeout: float) -> tuple[Client, dict[str, types.Tool]]:
        try:
            async with asyncio.timeout(timeout):
                if self._connection:
                    with suppress(_Lost):
                        return await self._list()
                return await self._list()
        except Exception as error:
            if self._connection and not self._connection.ready.done():
                await self._disconnect()  # It hangs in its greeting, so no call is on it.
            cause = type(error.__cause__ if isinstance(error, _Lost) else error).__name__
            raise NotSent(
                f"The MCP server cannot be reached ({cause}). Check its command or its URL."
            ) from error

    async def _list(self) -> tuple[Client, dict[str, types.Tool]]:
        connection = self._connection = self._connection or _Connection(self._client())
        tools: dict[str, types.Tool] = {}
        try:
            client, cursor = await asyncio.shield(connection.ready), None
            for _ in range(MAX_PAGES):
                page = await client.list_tools(cursor=cursor, cache_mode="refresh")
                tools |= {each.name: each for each in page.tools}
                if not (cursor := page.next_cursor):
                    break
        except Exception as error:
            if type(error) is MCPError and not connection.holder.done():
                raise  # The server's own answer. Other calls may be under way on this connection.
            if self._connection is connection:
                await self._disconnect()
            raise _Lost from error
        return client, tools

    async def _shut_down(self) -> None:
        await self._disconnect()
        if calls := asyncio.all_tasks() - {asyncio.current_task()}:
            for call in calls:
                call.cancel()
            await asyncio.wait(calls)

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()


class _Lost(Exception):
    pass


def _without(tool: str, schema: Schema, supplied: list[str | None]) -> Schema:
    """The schema as the model sees it: closed, and without what the runtime supplies."""
    properties = schema.get("properties", {})
    for name in filter(None, supplied):
        if name not in properties:
            raise ConfigError(f"`{tool}` has no argument {name!r}. {suggest(name, [*properties])}")
    if "user" in properties and "user" not in supplied:
        raise ConfigError(
            f'The model would choose `user` of `{tool}`. Give `user_argument="user"`.'
        )
    required = [name for name in schema.get("required", ()) if name not in supplied]
    kept = {name: value for name, value in properties.items() if name not in supplied}
    kept |= {name: {} for name in required if name not in kept}
    return {**schema, "properties": kept, "required": required, "additionalProperties": False}


def _default(schema: Schema, name: str) -> Any:
    described = schema["properties"].get(name)
    return described.get("default") if isinstance(described, dict) else None


def _present(schema: Schema, values: Mapping[str, Any]) -> dict[str, Any]:
    """None stands for an optional argument that is left out, unless that has another default."""
    optional = schema["properties"].keys() - schema["required"]
    return {
        name: value
        for name, value in values.items()
        if value is not None or name not in optional or _default(schema, name) is not None
    }


def _validator(tool: str, schema: Schema) -> Any:
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ConfigError(f"The server's schema of `{tool}` is broken: {error.message}.") from None
    # 5.0 is no integer here, as in any other tool. An empty registry fetches no `$ref`.
    whole = kind.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int)
    strict = jsonschema.validators.extend(kind, type_checker=whole)  # type: ignore[no-untyped-call]
    return strict(schema, registry=referencing.Registry(), format_checker=kind.FORMAT_CHECKER)


def _arguments(tool: str, schema: Schema) -> type[BaseModel]:
    """A model that holds the arguments and leaves judging them to the server's own schema."""
    validator = _validator(tool, schema)
    # The server's defaults are filled in, so the rules and the customer see what will be used.
    defaults = {name: _default(schema, name) for name in schema["properties"]}
    defaults = {name: value for name, value in defaults.items() if name not in schema["required"]}

    def check(values: Any) -> Any:
        values = _present(schema, {**defaults, **values})
        if error := jsonschema.exceptions.best_match(validator.iter_errors(values)):
            # The error's own message would quote the value, which may be a customer's.
            raise ValueError(f"{error.json_path} fails {error.validator}: {error.validator_value}")
        return values

    fields: dict[str, Any] = {}
    for name in schema["properties"]:
        attribute = re.sub(r"\W", "_", name).lstrip("_") or "argument"
        while attribute in ("ctx", "user", "facts", "result", *fields, *dir(BaseModel)):
            attribute += "_"
        fields[attribute] = (Any, Field(None, alias=name))
    config = ConfigDict(extra="forbid", protected_namespaces=())
    checks: dict[str, Any] = {"check": model_validator(mode="before")(check)}
    return create_model(tool, __config__=config, __validators__=checks, **fields)
