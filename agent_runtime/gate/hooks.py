"""Calling the user's functions: by argument name, and sync ones in a thread."""

import asyncio
import contextvars
import inspect
import os
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Generic, cast, get_origin

from typing_extensions import TypeVar

from agent_runtime.core.errors import ConfigError, Conflict
from agent_runtime.core.turns import Action
from agent_runtime.core.values import check_id

Deps = TypeVar("Deps", default=Any)

Before = Callable[[], None] | None
"""Runs at the last moment, in the thread that makes the call."""


@dataclass(slots=True)
class Context(Generic[Deps]):
    """What the runtime knows and the model cannot set. `Context[Shop]` types `deps`."""

    user: str | Any
    """None only in a tool that is declared `anonymous`."""
    deps: Deps = cast(Any, None)  # noqa: RUF009
    facts: Any = None
    idempotency_key: str = ""
    """The action's id. Lookups have none."""
    language: str = "en"
    earlier: Sequence[Action] = ()
    """The actions before this one in its plan that have not run yet."""
    handed_off: bool = False

    def hand_off(self) -> None:
        """In a lookup, end the turn by passing the customer to a person."""
        self._only_in_lookups("hand_off")
        self.handed_off = True

    def identify(self, user: str) -> None:
        """In a lookup, say who an anonymous customer is. A conversation is identified once."""
        self._only_in_lookups("identify")
        if self.user not in (None, user):
            raise Conflict("This conversation already belongs to another user.")
        self.user = check_id("user", user)

    def _only_in_lookups(self, name: str) -> None:
        if self.idempotency_key:
            raise ConfigError(f"`ctx.{name}` works only in a lookup that a conversation makes.")


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    # Threads start on demand. The loop's own few would let slow tools hold up other conversations.
    return ThreadPoolExecutor(1024, thread_name_prefix="agent-runtime-tool")


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def _in_thread(function: Callable[..., Any], arguments: dict[str, Any], before: Before) -> Any:
    try:
        if before:
            before()
        return function(**arguments)
    except StopIteration as error:  # A future cannot carry it, and would never finish.
        raise RuntimeError("StopIteration") from error


async def _dispatch(
    function: Callable[..., Any], arguments: dict[str, Any], on_loop: bool, before: Before = None
) -> Any:
    """Whatever the function does, the caller gets its real result or an ordinary exception."""
    try:
        if on_loop:
            if before:
                before()
            result = function(**arguments)
        else:
            job = partial(contextvars.copy_context().run, _in_thread, function, arguments, before)
            result = await asyncio.get_running_loop().run_in_executor(_threads(os.getpid()), job)
        # A forgotten `await` hands back work that has not been done yet.
        while isinstance(result, Awaitable):
            result, awaited = await result, result
            if result is awaited:  # As some ORMs' rows do.
                break
        if isinstance(result, Exception):  # `return` for `raise` must not read as success.
            raise result
    except SystemExit as error:
        raise RuntimeError("It tried to exit the process.") from error
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError("It let another task's cancellation escape.") from error
    return result


def is_context(parameter: inspect.Parameter) -> bool:
    kind = get_origin(parameter.annotation) or parameter.annotation
    return parameter.name == "ctx" or kind is Context or str(kind).partition("[")[0] == "Context"


class Hook:
    """A function that takes `ctx`, if it likes, and any of the `offered` values by name."""

    def __init__(self, function: Callable[..., Any], offered: Collection[str]) -> None:
        self.function = function
        self.is_async = is_async(function)
        self._context: str | None = None
        self._names: list[str] = []
        name = getattr(function, "__name__", "hook")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"`{name}` is a generator, so calling it would do nothing.")
        for parameter in inspect.signature(function).parameters.values():
            if is_context(parameter):
                self._context = parameter.name
            elif parameter.kind is parameter.VAR_KEYWORD:
                self._names += offered
            elif parameter.name in offered:
                self._names.append(parameter.name)
            elif parameter.default is parameter.empty:
                raise ConfigError(
                    f"`{name}` asks for `{parameter.name}`. "
                    f"It can take: {', '.join(['ctx', *offered])}."
                )

    @property
    def reads_facts(self) -> bool:
        return self._context is not None or "facts" in self._names

    def __call__(
        self, ctx: Context, values: Mapping[str, Any], before: Before = None, inline: bool = False
    ) -> Coroutine[Any, Any, Any]:
        arguments = {self._context: ctx} if self._context else {}
        for name in self._names:
            arguments[name] = values[name]
        return _dispatch(self.function, arguments, self.is_async or inline, before)


async def call(function: Callable[..., Any], *args: Any, inline: bool = False) -> Any:
    """Call a function that may be async and, unless it is `inline`, may block."""
    return await _dispatch(lambda: function(*args), {}, inline or is_async(function))
