"""Tools and their risk. A function's signature is its schema, and nothing else gets through."""

import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from enum import StrEnum
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar

from pydantic import BaseModel
from pydantic_core import to_json

from agent_runtime.core.errors import ConfigError
from agent_runtime.core.parts import is_undone, objects_in
from agent_runtime.core.values import digest, expect, jsonable, one_line, strictly
from agent_runtime.core.waiting import within
from agent_runtime.gate.arguments import arguments_of
from agent_runtime.gate.hooks import Context, Hook
from agent_runtime.gate.templates import Template

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

log = logging.getLogger("agent_runtime")

Wording = str | Callable[..., Any]


class Risk(StrEnum):
    READ = "read"
    """Runs at once, when the policy allows."""
    WRITE = "write"
    """Needs consent."""
    IRREVERSIBLE = "irreversible"
    """Needs consent, and a reviewer unless a rule allows it."""


class NoEffect(Exception):
    """Raise this with proof that the action did not happen and no longer can."""


class Pending(Exception):
    """Raise this when the service accepted the action and has not finished it."""


class Tool(Generic[P, R]):
    def __init__(
        self,
        function: Callable[P, R],
        *,
        risk: Risk,
        resource: str | None = None,
        confirm: Wording | None = None,
        receipt: Wording | None = None,
        timeout: timedelta | float = 30,
        dedup_window: timedelta | float | None = None,
        anonymous: bool = False,
        name: str | None = None,
        arguments: type[BaseModel] | None = None,
    ) -> None:
        if isinstance(function, partial):  # The model could choose the keywords that it binds.
            raise ConfigError("A tool cannot be a `partial`. Write a function that calls it.")
        self.name = name or function.__name__
        self.description = inspect.getdoc(function) or ""
        if risk not in tuple(Risk):
            raise ConfigError(f"The risk of `{self.name}` must be one of: {', '.join(Risk)}.")
        expect(f"The resource of `{self.name}`", resource, str | None, "a template string")
        expect(f"`anonymous` of `{self.name}`", anonymous, bool, "True or False")
        self.risk = Risk(risk)
        self.anonymous = anonymous
        self.timeout = self._seconds("timeout", timeout)
        self.dedup_window = self._seconds("dedup_window", dedup_window) if dedup_window else None
        if arguments:
            self.arguments, self.schema = arguments, arguments.model_json_schema()
        else:
            self.arguments, self.schema = arguments_of(self.name, function)
        names = list(self.arguments.model_fields)
        self.run = Hook(function, names)
        self.loader: Hook | None = None
        self.reconciler: Hook | None = None
        if self.risk is not Risk.READ and not resource:
            raise ConfigError(
                f"The tool `{self.name}` changes things, so it needs `resource=`: what it must "
                'have to itself while it runs, such as "order:{order_id}".'
            )
        shown = [*names, "user", "facts"]
        where = f"resource of `{self.name}`"
        self.resource = Template(resource, shown, where) if resource else None
        self._confirm = self._wording("confirm", confirm, shown)
        self._receipt = self._wording("receipt", receipt, [*shown, "result"])

    def _seconds(self, what: str, value: timedelta | float) -> float:
        expect(f"The {what} of `{self.name}`", value, timedelta | int | float, "a time")
        seconds = value.total_seconds() if isinstance(value, timedelta) else value
        if not 0 < seconds < 1e9:
            raise ConfigError(f"The {what} of `{self.name}` must be a positive time.")
        return seconds

    def _wording(self, what: str, text: Wording | None, names: list[str]) -> Template | Hook | None:
        if isinstance(text, str):
            return Template(text, names, f"{what} of `{self.name}`")
        return None if text is None else Hook(text, names)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """The bare function, for its own unit tests. No gate stands in front of it."""
        result: R = self.run.function(*args, **kwargs)
        return result

    def __repr__(self) -> str:
        return f"<{self.risk} tool {self.name}>"

    def facts(self, function: F) -> F:
        """Declare the function that loads what the policy judges on."""
        self.loader = Hook(function, self.arguments.model_fields)
        return function

    def reconcile(self, function: F) -> F:
        """Declare the function that looks for an unknown action by its key."""
        self.reconciler = Hook(function, self.arguments.model_fields)
        return function

    @property
    def shows_facts(self) -> bool:
        parts = (self.resource, self._confirm, self._receipt)
        return any(isinstance(part, Template) and part.reads_facts for part in parts)

    def validate(self, args: Mapping[str, Any]) -> BaseModel:
        return strictly(self.arguments, args)

    async def load_facts(self, ctx: Context, args: BaseModel) -> None:
        if self.loader is None:
            return
        facts = await within(self.timeout, self.loader(ctx, args.__dict__))
        # A rule would take a coroutine for True, and find an iterator emptied by the journal.
        for part in objects_in(facts):
            if is_undone(part) or issubclass(type(part), Iterator):
                raise ConfigError(
                    f"The facts of `{self.name}` hold an iterator or a call that was not awaited. "
                    "Make it a list, or await it."
                )
        ctx.facts = facts

    def resource_key(self, ctx: Context, args: BaseModel) -> str:
        """A digest, since a resource's name is made of arguments and outlives their erasure."""
        if self.resource is None:
            raise ConfigError(f"The tool `{self.name}` has no resource.")
        return "resource:" + digest(self.resource.render(_values(ctx, args)))

    async def line(self, ctx: Context, args: BaseModel) -> str:
        """What the customer is asked to agree to."""
        if isinstance(self._confirm, Hook):
            return await self._render(self._confirm, ctx, _values(ctx, args))
        if self._confirm is None:
            return self.bare_line(args)
        return _append(
            self._confirm.render(_values(ctx, args)), args, self._confirm.shown(args.__dict__)
        )

    def bare_line(self, args: BaseModel) -> str:
        return _append(self.name.replace("_", " ").capitalize(), args, set())

    async def receipt(
        self, ctx: Context, args: BaseModel, result: object, later: bool
    ) -> str | None:
        """None where the agreed line will do. A fault here must not hide that the action ran.

        `later`, the facts are no longer those that it ran on.
        """
        if self._receipt is None or (later and self.loader and self._receipt.reads_facts):
            return None
        try:
            return await self._render(self._receipt, ctx, {**_values(ctx, args), "result": result})
        except Exception as error:
            log.warning("The receipt of %s raised %s.", self.name, type(error).__name__)
            return None

    async def _render(self, wording: Template | Hook, ctx: Context, values: dict[str, Any]) -> str:
        if isinstance(wording, Template):
            return one_line(wording.render(values))
        text = one_line(await within(self.timeout, wording(ctx, values, inline=True)))
        if not text:
            raise ValueError("The line is empty.")
        return text


def tool(
    *,
    risk: Risk,
    resource: str | None = None,
    confirm: Wording | None = None,
    receipt: Wording | None = None,
    timeout: timedelta | float = 30,
    dedup_window: timedelta | float | None = None,
    anonymous: bool = False,
) -> Callable[[Callable[P, R]], Tool[P, R]]:
    """Declare a function as a tool. Times are seconds or a `timedelta`."""
    return lambda function: Tool(
        function,
        risk=risk,
        resource=resource,
        confirm=confirm,
        receipt=receipt,
        timeout=timeout,
        dedup_window=dedup_window,
        anonymous=anonymous,
    )


def _values(ctx: Context, args: BaseModel) -> dict[str, Any]:
    return {**args.__dict__, "user": ctx.user, "facts": ctx.facts}


def _append(line: str, args: BaseModel, shown: set[str]) -> str:
    """Add the arguments that a line leaves out, so that nothing is agreed to unseen."""
    if shown.issuperset(args.__dict__):
        return one_line(line)
    fields = args.__pydantic_fields__
    rest = [
        f"{name}: {value if isinstance(value, str) else _as_json(value)}"
        for name, value in args.__dict__.items()
        if name not in shown and (value is not None or fields[name].default is not None)
    ]
    return one_line(f"{line} ({', '.join(rest)})" if rest else line)


def _as_json(value: object) -> str:
    try:
        return to_json(value).decode()
    except ValueError:  # Bytes that are no text, or an object that a validator made.
        return to_json(jsonable(value)).decode()
