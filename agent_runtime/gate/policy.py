"""The policy: typed rules that allow, escalate or deny one call. An error never allows."""

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, Generic

from msgspec import Struct
from typing_extensions import TypeVar

from agent_runtime.core.errors import ConfigError
from agent_runtime.core.records import IN_DOUBT
from agent_runtime.core.states import Status
from agent_runtime.core.values import check_id, describe, encodable, expect
from agent_runtime.gate.digests import digest_rules, numbers_of
from agent_runtime.gate.hooks import is_async
from agent_runtime.gate.tools import Risk, Tool

Facts = TypeVar("Facts", default=Any)
Params = TypeVar("Params", default=Any)


class Decision(StrEnum):
    ALLOW = "allow"
    ESCALATE = "escalate"
    DENY = "deny"


ALLOW, ESCALATE, DENY = Decision.ALLOW, Decision.ESCALATE, Decision.DENY


@dataclass(frozen=True, slots=True)
class Verdict:
    decision: Decision
    reason: str = ""


def allow() -> Verdict:
    return _ALLOW


def escalate(reason: str) -> Verdict:
    """A reviewer must approve. The reason is for staff only."""
    return Verdict(ESCALATE, encodable(reason))


def deny(reason: str) -> Verdict:
    """The reason is for the customer."""
    return Verdict(DENY, encodable(reason))


_ALLOW = Verdict(ALLOW)


@dataclass(slots=True)
class PastAction:
    """An action that did or may have happened, or that comes earlier in this plan (`planned`)."""

    id: str
    tool: str
    args: Mapping[str, Any]
    status: Status
    at: datetime
    erased: bool = False


@dataclass(slots=True)
class Call(Generic[Facts, Params]):
    """What a rule judges. `Call[Order, Limits]` types `facts` and `params`."""

    tool: str
    args: Any
    """The validated arguments, as attributes."""
    facts: Facts
    params: Params
    user: str | Any
    now: datetime
    past: Sequence[PastAction] | None = None

    @property
    def history(self) -> Sequence[PastAction]:
        if self.past is None:  # An empty history would let a limit pass unnoticed.
            raise ConfigError("Declare this rule with `history=timedelta(...)` to read history.")
        return self.past


RuleFunction = TypeVar("RuleFunction", bound=Callable[[Call], Verdict | None])


@dataclass(slots=True)
class Rule:
    name: str
    function: Callable[[Call], Verdict | None]
    history: timedelta | None


class Ruling(Struct):
    """All the rules' verdicts on one call, combined."""

    decision: Decision
    rule: str
    reason: str = ""
    escalations: list[tuple[str, str]] = []
    """Each rule that escalated, with its reason."""
    error: str | None = None

    def escalate(self, rule: str, reason: str) -> None:
        if self.decision is ALLOW:
            self.decision, self.rule, self.reason = ESCALATE, rule, reason
        if self.decision is ESCALATE:
            self.escalations.append((rule, reason))


def _name(tool: Tool[..., Any] | str) -> str:
    if not isinstance(tool, Tool | str):
        raise ConfigError("A policy names tools or their names, as in `@policy.rule(refund)`.")
    return tool if isinstance(tool, str) else tool.name


class Policy:
    _digest: str

    def __init__(
        self, *, version: str, allow: Collection[Tool[..., Any] | str] = (), params: Any = None
    ) -> None:
        """`allow` lists tools that are allowed unless a rule says otherwise."""
        self.version = check_id("policy's version", version)
        expect("`allow`", allow, list | tuple | Set, "a list of tools")
        self.allowed = frozenset(map(_name, allow))
        self.params = params
        self.rules: dict[str, list[Rule]] = {}
        """By tool."""
        self.spelled: set[str] = set()
        """The tools that rules name by a string."""
        self._periods: dict[str, timedelta] = {}

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__("_digest", "")  # Any change may alter it.
        super().__setattr__(name, value)

    def rule(
        self,
        tool: Tool[..., Any] | str,
        *more: Tool[..., Any] | str,
        history: timedelta | None = None,
    ) -> Callable[[RuleFunction], RuleFunction]:
        """Declare a rule for these tools. With `history`, it sees that much of the user's past."""
        names = [_name(each) for each in (tool, *more)]
        self.spelled |= {each for each in (tool, *more) if isinstance(each, str)}
        expect("A rule's `history`", history, timedelta | None, "a timedelta")
        if history is not None and not timedelta() < history <= timedelta(days=36_525):
            raise ConfigError("A rule's `history` must be positive, and at most 100 years.")

        def declare(function: RuleFunction) -> RuleFunction:
            rule = Rule(getattr(function, "__name__", "rule"), function, history)
            if is_async(function):
                raise ConfigError(f"The rule `{rule.name}` is async. Load what it needs as facts.")
            self.rules = {**self.rules, **{n: [*self.rules.get(n, []), rule] for n in names}}
            for name in names if history else ():
                self._periods[name] = max(r.history for r in self.rules[name] if r.history)
            return function

        return declare

    @property
    def digest(self) -> str:
        """Changes with the rules' code and their numbers, whatever the version says."""
        if not self._digest:
            rules = [
                (t, numbers_of(r.function), r.history)
                for t in sorted(self.rules)
                for r in self.rules[t]
            ]
            self._digest = digest_rules([sorted(self.allowed), numbers_of(self.params), rules])
        return self._digest

    def period(self, tool: str) -> timedelta | None:
        """How much history this tool's rules read."""
        return self._periods.get(tool)

    def judge(self, call: Call, risk: Risk, history: Sequence[PastAction] = ()) -> Ruling:
        """Deny beats escalate beats allow."""
        ruling = Ruling(ALLOW, "allow" if call.tool in self.allowed else "")
        args = call.args
        for rule in self.rules.get(call.tool, ()):
            call.past = None
            if rule.history and not history:
                call.past = []
            elif rule.history:
                since = call.now - rule.history
                past = [a for a in history if a.at >= since or a.status in IN_DOUBT]
                call.past = [action for action in past if not action.erased]
                if len(call.past) < len(past):  # Or asking to be forgotten would reset a limit.
                    ruling.escalate(rule.name, "Part of the history that it reads was erased.")
            try:
                verdict = rule.function(call)
                if call.args is not args:  # The next rule would judge another call.
                    raise ConfigError("A rule has changed the arguments. It may only judge them.")
                if verdict is None:
                    continue
                if not isinstance(verdict, Verdict) or not isinstance(verdict.decision, Decision):
                    raise TypeError("A rule returns allow(), escalate(...), deny(...) or None.")
            except Exception as error:
                return Ruling(DENY, rule.name, error=describe(error))
            if verdict.decision is DENY:
                return Ruling(DENY, rule.name, verdict.reason)
            if verdict.decision is ESCALATE:
                ruling.escalate(rule.name, verdict.reason)
            elif ruling.decision is ALLOW:
                ruling.rule = rule.name
        if not ruling.rule:
            ruling.rule = "default"
            if risk is Risk.IRREVERSIBLE:
                ruling.escalate("default", "No rule allows this irreversible call.")
        return ruling
