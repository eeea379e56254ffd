"""One look at one call: its resource's version, then its facts and history, then the policy.

The order matters. A claim is conditional on versions that were read before the facts, so facts
that went stale in between can never be acted on.
"""

from collections.abc import Awaitable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from msgspec import Struct, field

from agent_runtime.core.records import ActionRecord, Case, Deed, Resource, load
from agent_runtime.core.states import OK
from agent_runtime.core.values import describe, jsonable, moment
from agent_runtime.gate.hooks import Context
from agent_runtime.gate.policy import DENY, Call, PastAction, Policy, Ruling
from agent_runtime.gate.registry import Bound, Registry
from agent_runtime.gate.tools import Risk
from agent_runtime.runtime import telemetry
from agent_runtime.runtime.ledger import Transaction, case_of
from agent_runtime.runtime.tasks import log

JOURNALLED_HISTORY = 100
_ALTERED = "ConfigError: A rule or a hook changed the arguments. It must work on a copy."
_UNJUDGED = Ruling(DENY, "runtime:unjudged")


def history_of(owner: str) -> str:
    """Names both the list of an owner's deeds and the record whose version guards it."""
    return f"history:{owner}"


class Look(Struct):
    bound: Bound
    ctx: Context
    period: timedelta | None
    """How much history the policy, or its shadow, reads for this tool."""
    ruling: Ruling
    line: str = ""
    facts: Any = None
    """The facts as JSON."""
    key: str | None = None
    resource: Resource = field(default_factory=Resource)
    version: int = 0
    history_version: int = 0
    busy: bool = False
    """A running action holds the resource, and nothing was judged."""
    unreadable: bool = False
    """The facts could not be loaded."""

    def record(self) -> ActionRecord:
        return self.bound.record(self.ctx.idempotency_key, self.line)


@dataclass(slots=True)
class Gate:
    registry: Registry
    policy: Policy
    shadow: Policy | None
    deps: Any

    def context(self, tx: Transaction, action_id: str = "") -> Context:
        return Context(tx.record.user, self.deps, None, action_id, tx.ledger.language.code)

    def look(
        self,
        tx: Transaction,
        case: Case,
        bound: Bound,
        stage: str,
        action_id: str = "",
        earlier: Sequence[Look] = (),
    ) -> Awaitable[Look]:
        """Judge a call and journal the verdict. `earlier` are the plan's actions before it."""
        name = bound.tool.name
        period = self._longer_period(name) if self.shadow else self.policy.period(name)
        look = Look(bound, self.context(tx, action_id), period, _UNJUDGED)
        if earlier:
            look.ctx.earlier = [deepcopy(each.record().public()) for each in earlier]
        return telemetry.traced("gate", name, self._look(tx, case, look, stage, earlier), stage)

    async def _look(
        self, tx: Transaction, case: Case, look: Look, stage: str, earlier: Sequence[Look]
    ) -> Look:
        refusal = await self._prepare(tx, look, stage == "run")
        if look.busy:
            return look
        history: list[PastAction] = []
        tool, args, id = look.bound.tool, look.bound.args, look.ctx.idempotency_key
        grounds: dict[str, Any] = {"facts": look.facts}  # So that a backtest can judge it again.
        if tool.loader is None:
            grounds["no_loader"] = True
        if refusal:
            look.ruling = refusal
        else:
            if look.period:
                history = await self._history(tx, case, look, look.period)
                grounds["history"] = history[-JOURNALLED_HISTORY:]
                grounds["history_length"] = len(history)
                grounds["history_seconds"] = look.period.total_seconds()
            await self._judge(tx, look, history, earlier)
            if look.bound.altered:
                look.ruling = self.denial(tx, "cannot_check", _ALTERED)
        self.log(tx, case, look.ruling, stage, tool.name, args, id, grounds)
        if self.shadow and not refusal:
            ruling = _shadow(self.shadow, _call(tx, look, self.shadow), look, history)
            self.log(tx, case, ruling, "shadow", tool.name, args, id, {})
        return look

    async def _prepare(self, tx: Transaction, look: Look, wait: bool) -> Ruling | None:
        """Read the versions and load the facts. Returns the denial, if it cannot be judged."""
        tool = look.bound.tool
        if tx.record.user is None and not tool.anonymous:
            return self.denial(tx, "identify_first")
        named_by_facts = tool.resource is not None and tool.resource.reads_facts
        if named_by_facts and (failure := await self._load_facts(tx, look)):
            return failure
        look.key = _resource_key(look)
        if look.key or look.period:
            await self._read_versions(tx, look)
        if holders := look.resource.holders:
            if min(holders.values()) <= tx.ledger.now():
                return self.denial(tx, "in_doubt")
            if wait:
                look.busy = True
                return None
        failure = await self._load_facts(tx, look) if tool.loader else None
        if named_by_facts and not failure and look.key != _resource_key(look):
            look.unreadable = True
            return self.denial(tx, "cannot_check", "The facts named two different resources.")
        return failure

    async def _read_versions(self, tx: Transaction, look: Look) -> None:
        keys = [look.key] if look.key else []
        if look.period:
            keys.append(history_of(tx.record.owner))
        found = await tx.ledger.store.read(keys)
        if look.period and (stored := found[-1]):
            look.history_version = stored.version
        if look.key and (staged := tx.writes.get(look.key)) and staged.body and staged.expect:
            # This commit also settles the action before, and so releases the resource.
            look.resource, look.version = load(Resource, look.key, staged.body), staged.expect
        elif look.key and (stored := found[0]):
            look.resource, look.version = load(Resource, look.key, stored.body), stored.version

    async def _load_facts(self, tx: Transaction, look: Look) -> Ruling | None:
        try:
            await look.bound.tool.load_facts(look.ctx, look.bound.model)
        except Exception as error:
            look.unreadable = True
            return self.denial(tx, "cannot_check", describe(error))
        look.facts = jsonable(look.ctx.facts)
        return None

    def _longer_period(self, tool: str) -> timedelta | None:
        period = self.policy.period(tool)
        other = self.shadow.period(tool) if self.shadow else None
        return max(period, other) if period and other else period or other

    async def _history(
        self, tx: Transaction, case: Case, look: Look, period: timedelta
    ) -> list[PastAction]:
        past: dict[str, PastAction] = {}
        if look.history_version:
            name, since = history_of(tx.record.owner), tx.now - period.total_seconds()
            for item in await tx.ledger.snapshot(name, since):
                deed = load(Deed, item.key, item.body)
                at = moment(deed.at)
                erased = deed.args is None
                past[deed.id] = PastAction(
                    deed.id, deed.tool, deed.args or {}, deed.status, at, erased
                )
        # A plan's own earlier actions count, however long ago they ran.
        ran = [deepcopy(each.public()) for each in case.actions if each.status is OK]
        for action in (*ran, *look.ctx.earlier):
            now = moment(tx.now)
            past[action.id] = PastAction(action.id, action.tool, action.args, action.status, now)
        return list(past.values())

    async def _judge(
        self, tx: Transaction, look: Look, history: Sequence[PastAction], earlier: Sequence[Look]
    ) -> None:
        tool = look.bound.tool
        look.ruling = self.policy.judge(_call(tx, look, self.policy), tool.risk, history)
        if look.ruling.error:
            look.ruling.reason = tx.ledger.language.say("cannot_check")
        if look.ruling.decision is DENY or not look.ctx.idempotency_key:
            return
        try:
            if look.key is None and tool.risk is not Risk.READ:
                raise ValueError("The resource's name cannot be formatted from these facts.")
            look.line = await tool.line(look.ctx, look.bound.model)
        except Exception as error:
            look.ruling = self.denial(tx, "cannot_check", describe(error))
        if earlier or look.version:
            for reason in _repeats(look, earlier):
                look.ruling.escalate("runtime:repeat", reason)

    def denial(self, tx: Transaction, why: str, error: str | None = None) -> Ruling:
        return Ruling(DENY, f"runtime:{why}", tx.ledger.language.say(why), error=error)

    def log(
        self,
        tx: Transaction,
        case: Case,
        ruling: Ruling,
        stage: str,
        tool: str,
        args: dict[str, Any],
        action_id: str,
        grounds: dict[str, Any],
    ) -> None:
        policy = self.shadow if self.shadow and stage == "shadow" else self.policy
        payload: dict[str, Any] = {
            "user": tx.record.user,
            "args": args,
            "reason": ruling.reason,
            "now": tx.now,
            "facts": None,
            **grounds,
        }
        if ruling.escalations:
            payload["escalations"] = ruling.escalations
        if ruling.error:
            payload["error"] = ruling.error
            # Only its type: the text may be a customer's.
            message = "%s could not be judged (%s, %s). `agent-runtime show %s` has the error."
            log.warning(message, tool, ruling.rule, ruling.error.partition(":")[0], case.id)
        tx.log(
            "verdict",
            case,
            {
                "stage": stage,
                "tool": tool,
                "action": action_id or None,
                "decision": ruling.decision,
                "rule": ruling.rule,
                "policy": policy.version,
                "digest": policy.digest,
            },
            payload,
        )


def _call(tx: Transaction, look: Look, policy: Policy) -> Call:
    now = moment(tx.now)
    bound = look.bound
    return Call(bound.tool.name, bound.model, look.ctx.facts, policy.params, tx.record.user, now)


def _shadow(policy: Policy, call: Call, look: Look, history: list[PastAction]) -> Ruling:
    """On copies, so that a candidate that sorts a list in place cannot change what is paid."""
    try:
        call.args, call.facts, history = deepcopy((call.args, call.facts, history))
    except Exception as error:
        return Ruling(DENY, "runtime:cannot_check", error=describe(error))
    return policy.judge(call, look.bound.tool.risk, history)


def _resource_key(look: Look) -> str | None:
    if look.bound.tool.risk is Risk.READ:
        return None
    try:
        return look.bound.tool.resource_key(look.ctx, look.bound.model)
    except Exception:  # As where the loader found nothing. A rule may have a better reason to deny.
        return None


def _repeats(look: Look, earlier: Sequence[Look]) -> list[str]:
    """Why this looks like a repeat, once for each identical action on its resource.

    The reason says what is known of the other, so that an approval lapses when that changes.
    """
    marks = look.resource.ruled_out | look.resource.last
    for other in earlier:
        if look.key and other.key == look.key:
            marks[other.ctx.idempotency_key] = other.bound.mark
    mine = look.bound.mark

    def fate(id: str) -> str:
        if case_of(id) == case_of(look.ctx.idempotency_key):
            return "is in the same plan"
        return "went through" if id in look.resource.last else "a reviewer ruled not applied"

    return [f"Identical to the action {id}, which {fate(id)}." for id in marks if marks[id] == mine]
