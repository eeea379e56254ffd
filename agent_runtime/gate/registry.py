"""The tools that an agent has. A call that does not name one, with valid arguments, ends here."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from difflib import get_close_matches
from typing import Any

from msgspec import Struct
from pydantic import BaseModel

from agent_runtime.core.errors import ConfigError
from agent_runtime.core.parts import SCALARS
from agent_runtime.core.proposals import Refused, explain
from agent_runtime.core.records import ActionRecord
from agent_runtime.core.values import fingerprint, jsonable, one_line
from agent_runtime.gate.policy import Policy
from agent_runtime.gate.tools import Tool


class Bound(Struct):
    """A call that has passed the registry."""

    tool: Tool[..., Any]
    model: BaseModel
    args: dict[str, Any]
    """The validated arguments as JSON, defaults included."""
    given: Mapping[str, Any]
    values: dict[str, Any]
    """What the tool is called with: a copy that no rule or hook has had in its hands."""
    _mark: str = ""

    @property
    def mark(self) -> str:
        """The same for every identical call."""
        self._mark = self._mark or fingerprint(self.tool.name, self.args)
        return self._mark

    def record(self, id: str, line: str) -> ActionRecord:
        given = jsonable(self.given) if self.given != self.args else None
        return ActionRecord(id, self.tool.name, self.args, line, given)

    @property
    def altered(self) -> bool:
        """A hook has changed the arguments, so what was judged or shown is not what would run."""
        try:  # The JSON decides for values that equal only themselves.
            return self.model.__dict__ != self.values and _plain(self.model) != self.args
        except Exception:
            return True


def _plain(model: BaseModel) -> dict[str, Any]:
    plain: dict[str, Any] = model.__pydantic_serializer__.to_python(
        model, mode="json", by_alias=True, round_trip=True, warnings=False
    )
    return plain


class Registry:
    def __init__(self, tools: Iterable[Tool[..., Any]], policy: Policy) -> None:
        self.tools: dict[str, Tool[..., Any]] = {}
        for tool in tools:
            if not isinstance(tool, Tool):
                raise ConfigError(f"{tool!r} is not a tool. Decorate it with `@tool(risk=...)`.")
            if tool.name in self.tools:
                raise ConfigError(f"Two tools are named `{tool.name}`. Rename one.")
            if tool.name not in policy.rules and tool.name not in policy.allowed:
                raise ConfigError(
                    f"The policy never mentions `{tool.name}`. Give it a rule with "
                    f"`@policy.rule({tool.name})`, or list it in `Policy(allow=[...])`."
                )
            if tool.shows_facts and tool.loader is None:
                raise ConfigError(
                    f"A template of `{tool.name}` shows facts. Load them with `@{tool.name}.facts`."
                )
            self.tools[tool.name] = tool
        # A limit on a misspelt name would never fire. A name like no tool's is of one that is gone.
        for name in policy.spelled - self.tools.keys():
            if meant := get_close_matches(name, self.tools, 1, 0.85):
                raise ConfigError(f"A rule names `{name}`, which is no tool. Is it `{meant[0]}`?")

    def find(self, name: str) -> Tool[..., Any]:
        if name not in self.tools:
            known = ", ".join(self.tools) or "none"
            raise Refused(f"There is no tool `{one_line(name)[:64]}`. The tools are: {known}.")
        return self.tools[name]

    def bind(self, name: str, args: Mapping[str, Any]) -> Bound:
        tool = self.find(name)
        try:
            model = tool.validate(args)
            plain = _plain(model)
        except Exception as error:  # A user's validator can raise anything.
            raise Refused(f"Bad arguments for `{name}`: {explain(error)}.") from None
        values = model.__dict__
        values = (
            values.copy() if SCALARS.issuperset(map(type, values.values())) else deepcopy(values)
        )
        return Bound(tool, model, plain, args, values)

    def restates(self, bound: Bound, action: ActionRecord) -> bool:
        """Whether it is the same call. The JSON may not tell: it can mask two accounts alike."""
        if (bound.tool.name, bound.args) != (action.tool, action.args):
            return False
        if bound.given in (action.args, action.asked):
            return True
        waiting = self.rebind(action)
        return waiting is not None and waiting.values == bound.values

    def rebind(self, action: ActionRecord) -> Bound | None:
        """A stored action under today's tools. None if they would no longer make the same call."""
        # A default need not pass validation, as in `note: str = None`, and may have changed since.
        for given in (action.asked, action.args | action.asked):
            try:
                bound = self.bind(action.tool, given)
            except Refused:
                continue
            if _alike(bound.args, action.args):
                return bound
        return None


def _alike(new: dict[str, Any], old: dict[str, Any]) -> bool:
    """A deploy may add an argument that defaults to None. Any other difference is another call."""
    return new == old or new == {**dict.fromkeys(new), **old}
