"""Judging the journal's recorded calls under a candidate policy. No tool, loader or model runs.

A call is judged on what was recorded or not at all: where something is missing, it is counted
under the reason, and nothing is filled in.
"""

import inspect
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal

from pydantic import TypeAdapter
from pydantic_core import to_json

from agent_runtime.agent import Agent
from agent_runtime.core.journal import Entry
from agent_runtime.core.records import ActionRecord
from agent_runtime.core.states import Status
from agent_runtime.core.sync import blocking
from agent_runtime.core.values import jsonable
from agent_runtime.gate.policy import Call, Decision, PastAction, Policy, Ruling
from agent_runtime.gate.registry import Registry
from agent_runtime.gate.tools import Tool
from agent_runtime.testing.past import Gap, Past, Unjudgeable

_SEVERITY = {Decision.ALLOW: 0, Decision.ESCALATE: 1, Decision.DENY: 2}
_HISTORY = TypeAdapter(list[PastAction])


@dataclass(slots=True)
class Example:
    conversation: str
    seq: int
    at: datetime
    user: str | None
    tool: str
    args: Mapping[str, Any] | None
    reason: str = ""
    """The new verdict's reason, or the error of its rule."""


@dataclass(slots=True)
class Change:
    """Calls whose decision differs in the same way."""

    tool: str
    before: Decision
    before_rule: str
    after: Decision
    after_rule: str
    count: int = 0
    examples: list[Example] = field(default_factory=list)


@dataclass(slots=True)
class Comparison:
    """One policy against the verdicts that were enforced."""

    policy: str
    digest: str
    compared: int = 0
    changed: int = 0
    errors: int = 0
    """Calls that it denied because one of its rules raised."""
    changes: list[Change] = field(default_factory=list)
    """The commonest first."""


@dataclass(slots=True)
class Unjudged:
    why: Gap
    count: int = 0
    examples: list[Example] = field(default_factory=list)


@dataclass(slots=True)
class Backtest:
    """With a candidate, `calls` is `runtime` + those `unjudged` + `candidate.compared`."""

    candidate: Comparison | None
    shadows: list[Comparison] = field(default_factory=list)
    """Each policy that ran in shadow."""
    unjudged: list[Unjudged] = field(default_factory=list)
    entries: int = 0
    calls: int = 0
    runtime: int = 0
    """Calls that the runtime ruled on itself, at every look."""


async def backtest(agent: Agent, candidate: Policy | None = None, *, examples: int = 3) -> Backtest:
    """Which verdicts `candidate` would change, and where policies in shadow have disagreed."""
    report = Backtest(Comparison(candidate.version, candidate.digest) if candidate else None)
    tally = _Tally(report, examples)
    with closing(Past(agent)) as past:
        judge = _Judge(agent, candidate, past) if candidate else None
        until = await past.list_conversations()
        for conversation, _ in past.conversations():
            walk = _Walk(tally, judge)
            async for entry in past.entries(conversation):
                if until and entry.at > until:
                    break  # Written since the start, so its history may not be listed.
                await walk.take(entry)
            walk.finish()
    for comparison in filter(None, [report.candidate, *report.shadows]):
        comparison.changes.sort(key=lambda change: -change.count)
    return report


backtest_sync = blocking(backtest)


def revive_facts(tool: Tool[..., Any], facts: Any, extra: Literal["forbid"] | None = None) -> Any:
    """Facts in JSON, as the type that the tool's loader returns. Raises if they do not fit it."""
    if tool.loader is None:
        return None
    adapter = _facts_type(tool.loader.function)
    if adapter is None and facts is not None:
        raise Unjudgeable(Gap.UNTYPED)
    return adapter and adapter.validate_json(
        to_json(facts), extra=extra, by_alias=True, by_name=True
    )


@lru_cache(256)
def _facts_type(loader: Callable[..., Any]) -> TypeAdapter[Any] | None:
    try:
        kind = inspect.signature(loader, eval_str=True).return_annotation
        return None if kind in (inspect.Signature.empty, Any, object) else TypeAdapter(kind)
    except Exception:  # A name that cannot be resolved, or a class that Pydantic cannot build.
        return None


def _within(revived: Any, recorded: Any) -> bool:
    """Whether all of `revived` was recorded. A default for a newer field would be a guess."""
    if revived == recorded:
        return True
    if isinstance(revived, dict) and isinstance(recorded, dict):
        return all(key in recorded and _within(revived[key], recorded[key]) for key in revived)
    if isinstance(revived, list) and isinstance(recorded, list) and len(revived) == len(recorded):
        same_set = sorted(map(repr, revived)) == sorted(map(repr, recorded))
        return same_set or all(map(_within, revived, recorded))
    return False


@dataclass(slots=True)
class _Judge:
    agent: Agent
    candidate: Policy
    past: Past
    registry: Registry = field(init=False)

    def __post_init__(self) -> None:
        # Refuses a candidate that the agent could not be built with.
        self.registry = Registry(self.agent.tools.values(), self.candidate)

    async def judge(self, entry: Entry, plan: list[PastAction]) -> Ruling:
        """`plan` holds the actions before this one in its plan."""
        if entry.detail["digest"] == self.agent.policy.digest:
            # The policy of the time is at hand, so it can show whether the record is enough.
            control = await self._under(self.agent.policy, entry, plan)
            if control.decision != entry.detail["decision"]:
                raise Unjudgeable(Gap.NOT_REPRODUCED)
        return await self._under(self.candidate, entry, plan)

    async def _under(self, policy: Policy, entry: Entry, plan: list[PastAction]) -> Ruling:
        name, payload = entry.detail["tool"], entry.payload
        if payload is None:
            raise Unjudgeable(Gap.ERASED)
        bound = self.registry.rebind(ActionRecord("", name, payload["args"], ""))
        if bound is None:
            raise Unjudgeable(Gap.ARGUMENTS)
        facts = _facts(bound.tool, payload) if name in policy.rules else None
        now = datetime.fromtimestamp(payload["now"], UTC)
        history = []
        if period := policy.period(name):
            long_enough = payload.get("history_seconds", 0) >= period.total_seconds()
            if long_enough and payload["history_length"] == len(payload["history"]):
                history = _HISTORY.validate_python(payload["history"])
            else:
                found = await self.past.history(payload["user"], now, period, entry)
                own = [PastAction(each.id, each.tool, each.args, each.status, now) for each in plan]
                history = list({each.id: each for each in (*found, *own)}.values())
        call = Call(name, bound.model, facts, policy.params, payload["user"], now)
        return policy.judge(call, bound.tool.risk, history)


def _facts(tool: Tool[..., Any], payload: dict[str, Any]) -> Any:
    if tool.loader is None:
        return None
    try:
        facts = revive_facts(tool, payload["facts"])
    except Unjudgeable:
        raise
    except Exception:  # A user's validator can raise anything.
        raise Unjudgeable(Gap.FACTS) from None
    if payload.get("no_loader") or not _within(jsonable(facts), payload["facts"]):
        raise Unjudgeable(Gap.FACTS)
    return facts


@dataclass(slots=True)
class _Pair:
    """The strictest verdict of each side over a call's looks, since that is the one that bites."""

    before: Ruling
    after: Ruling

    def add(self, before: Ruling, after: Ruling) -> None:
        self.before = max(self.before, before, key=lambda each: _SEVERITY[each.decision])
        self.after = max(self.after, after, key=lambda each: _SEVERITY[each.decision])


@dataclass(slots=True)
class _Looks:
    """All the looks at one call."""

    first: Example
    ran: bool = False
    denied: bool = False
    by_policy: bool = False
    gap: Gap | None = None
    pairs: dict[tuple[str, str] | None, _Pair] = field(default_factory=dict)
    """By a shadow's version and digest. The candidate's is under None."""

    def add(self, key: tuple[str, str] | None, before: Ruling, after: Ruling) -> None:
        self.pairs.setdefault(key, _Pair(before, after)).add(before, after)


def _ruling(entry: Entry) -> Ruling:
    said = entry.payload or {}
    decision, rule = Decision(entry.detail["decision"]), entry.detail["rule"]
    return Ruling(decision, rule, said.get("reason", ""), error=said.get("error"))


class _Tally:
    def __init__(self, report: Backtest, examples: int) -> None:
        self.report, self._examples = report, examples
        self._groups: dict[object, Any] = {None: report.candidate}

    def count(self, call: _Looks) -> None:
        report = self.report
        report.calls += 1
        report.runtime += not call.by_policy
        if call.gap:
            call.pairs.pop(None, None)
            self._add(self._group(call.gap, Unjudged(call.gap), report.unjudged), call.first)
        for policy, pair in call.pairs.items():
            old, new = pair.before, pair.after
            comparison = self._group(policy, policy and Comparison(*policy), report.shadows)
            comparison.compared += 1
            comparison.errors += new.error is not None
            if old.decision is not new.decision:
                comparison.changed += 1
                how = call.first.tool, old.decision, old.rule, new.decision, new.rule
                change = self._group((policy, how), Change(*how), comparison.changes)
                self._add(change, replace(call.first, reason=new.error or new.reason))

    def _group(self, key: object, new: object, listed: list[Any]) -> Any:
        if key not in self._groups:
            self._groups[key] = new
            listed.append(new)
        return self._groups[key]

    def _add(self, group: Change | Unjudged, example: Example) -> None:
        group.count += 1
        if len(group.examples) < self._examples:
            group.examples.append(example)


class _Walk:
    """One conversation. It holds a call only for as long as the gate may look at it again."""

    def __init__(self, tally: _Tally, judge: _Judge | None) -> None:
        self.tally, self.judge = tally, judge
        self.open: dict[str | None, dict[str | None, _Looks]] = {}
        """By case, then by action id. A lookup has no id."""
        self.last: tuple[_Looks, Ruling] | None = None
        """The verdict that a shadow's entry follows."""

    async def take(self, entry: Entry) -> None:
        self.tally.report.entries += 1
        detail = entry.detail
        if entry.kind == "verdict" and detail["stage"] == "shadow":
            if self.last:
                self.last[0].add((detail["policy"], detail["digest"]), self.last[1], _ruling(entry))
        elif entry.kind == "verdict":
            await self._look(entry)
        elif entry.kind == "action":
            if call := self.open.get(entry.case, {}).get(detail["action"]):
                call.ran = detail["status"] == Status.OK
        elif entry.kind == "plan":
            self._close(entry.case, keep=f"{detail['plan']}-")
        elif entry.kind == "move" and detail["outcome"]:
            self._close(entry.case)

    def finish(self) -> None:
        for case in list(self.open):
            self._close(case)

    def _close(self, case: str | None, keep: str | None = None) -> None:
        for id, call in self.open.pop(case, {}).items():
            if keep and id and id.startswith(keep):
                self.open.setdefault(case, {})[id] = call
            else:
                self.tally.count(call)

    async def _look(self, entry: Entry) -> None:
        id, said = entry.detail["action"], entry.payload or {}
        calls = self.open.setdefault(entry.case, {})
        call, tool, args = calls.get(id), entry.detail["tool"], said.get("args")
        recorded, self.last = _ruling(entry), None
        denied = recorded.decision is Decision.DENY
        # A proposal that was refused leaves its ids to the next.
        if call and (
            id is None
            or (call.first.tool, call.first.args) != (tool, args)
            or (call.denied and not denied)
        ):
            self.tally.count(call)
            call = None
        where = Example(entry.conversation, entry.seq, entry.at, said.get("user"), tool, args)
        call = calls[id] = call or _Looks(where)
        if recorded.rule.startswith("runtime:"):
            return
        call.by_policy, call.denied, self.last = True, denied, (call, recorded)
        if self.judge and not call.gap:
            try:
                call.add(None, recorded, await self.judge.judge(entry, _earlier(calls, id)))
            except Unjudgeable as error:
                call.gap = error.gap


def _earlier(calls: dict[str | None, _Looks], id: str | None) -> list[PastAction]:
    plan, _, number = (id or "-0").rpartition("-")
    found = []
    for other in (f"{plan}-{n}" for n in range(1, int(number))):
        call = calls[other]
        status = Status.OK if call.ran else Status.PLANNED
        found.append(
            PastAction(other, call.first.tool, call.first.args or {}, status, call.first.at)
        )
    return found
