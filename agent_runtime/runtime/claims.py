"""Before the call: the second look at an agreed plan, and the claim on its next action.

A claim marks the action running, holds its resource and counts it in its user's history, in one
commit that is conditional on what the look read. Only the worker whose commit wins may call.
"""

from msgspec import Struct

from agent_runtime.core.records import ActionRecord, Case, Deed, PlanRecord, Review
from agent_runtime.core.states import (
    CONFIRM,
    EXECUTE,
    FINAL,
    OK,
    PLANNED,
    RUNNING,
    Outcome,
    Status,
)
from agent_runtime.core.turns import Escalation
from agent_runtime.core.values import sentence
from agent_runtime.gate.policy import DENY
from agent_runtime.runtime import cases
from agent_runtime.runtime.ledger import Transaction
from agent_runtime.runtime.looks import Gate, Look, history_of
from agent_runtime.stores.base import NEVER, Write


class Claim(Struct):
    look: Look
    send_by: float
    """Past this, the call's timeout would outlast its lease, so it is not made."""


class Busy(Struct):
    """A running action holds a resource that the plan needs."""

    key: str
    version: int


async def advance(gate: Gate, tx: Transaction, case: Case, wait: bool) -> Claim | Busy | None:
    """Take a plan as far as deciding goes. None means that nothing can run now."""
    plan = case.plan
    if plan is None or case.state in FINAL or cases.expire(tx, case):
        return None
    if not plan.consented or plan.review or plan.in_doubt:
        return None
    waiting = [action for action in plan.actions if action.status is PLANNED]
    looks: list[Look] = []
    # Nothing starts unless all of the plan may run. After that, each action is judged in its turn.
    for action in waiting if case.state is CONFIRM else waiting[:1]:
        look = await _second_look(gate, tx, case, action, looks)
        if look is None:
            return None
        if look.busy and look.key and wait:
            return Busy(look.key, look.version)
        if look.busy or look.unreadable:
            _postpone(tx, case, plan)
            return None
        if plan.shown and look.line != action.line:
            cases.end(tx, case, Outcome.CHANGED)
            return None
        action.line = look.line
        looks.append(look)
    plan.shown = True
    if unseen := [each for each in escalations(looks) if each not in plan.approved]:
        _escalate(tx, case, plan, unseen, looks)
        return None
    return _claim(gate, tx, case, waiting[0], looks[0])


def escalations(looks: list[Look]) -> list[Escalation]:
    return [
        Escalation(look.ctx.idempotency_key, rule, reason)
        for look in looks
        for rule, reason in look.ruling.escalations
    ]


async def _second_look(
    gate: Gate, tx: Transaction, case: Case, action: ActionRecord, earlier: list[Look]
) -> Look | None:
    """None if the action is denied, which ends the case."""
    if bound := tx.bound or gate.registry.rebind(action):
        look = await gate.look(tx, case, bound, "run", action.id, earlier)
        if look.busy or look.unreadable or look.ruling.decision is not DENY:
            return look
        ruling = look.ruling
    else:
        ruling = gate.denial(tx, "withdrawn_tool")
        gate.log(tx, case, ruling, "run", action.tool, action.args, action.id, {})
    cases.end(tx, case, Outcome.DENIED, reason=sentence(ruling.reason))
    return None


def _postpone(tx: Transaction, case: Case, plan: PlanRecord) -> None:
    if not plan.postponed:
        cases.tell(tx, case, "under_way")
    plan.due = tx.now + (tx.settings.pause(plan.postponed - 1) if plan.postponed else 0)
    plan.postponed += 1
    tx.changed = True


def _escalate(
    tx: Transaction, case: Case, plan: PlanRecord, unseen: list[Escalation], looks: list[Look]
) -> None:
    plan.review = Review(tx.now, unseen, {look.ctx.idempotency_key: look.facts for look in looks})
    plan.expires, plan.due = tx.now + tx.settings.approval_expiry.total_seconds(), None
    cases.tell(tx, case, "review")


def _claim(gate: Gate, tx: Transaction, case: Case, action: ActionRecord, look: Look) -> Claim:
    tool, now = look.bound.tool, tx.ledger.now()  # Loading the facts may have taken a while.
    send_by = now + tx.settings.lease_margin.total_seconds()
    action.status, action.resource = RUNNING, look.key
    action.sent, action.sends, action.lease = now, 1, send_by + tool.timeout
    if case.state is CONFIRM:
        tx.move(case, EXECUTE)
    tx.attend(case)
    tx.log("action", case, {"action": action.id, "tool": action.tool, "status": action.status})
    if look.key:
        look.resource.holders[action.id] = action.lease
        tx.write(look.key, look.resource, look.version)
        tx.held = look.resource, look.version + 1
        read_history = gate.policy.period(tool.name) is not None
        record_deed(tx, case, action)
        touch_history(tx, look.history_version if read_history else None)
    return Claim(look, send_by)


def touch_history(tx: Transaction, expect: int | None) -> None:
    """Raise the history's version, so that a claim judged on the history before this one fails."""
    key = history_of(tx.record.owner)
    tx.writes[key] = Write(key, expect, "{}")


def deed_key(action_id: str) -> str:
    return f"deed:{action_id}"


def record_deed(tx: Transaction, case: Case, action: ActionRecord) -> None:
    """An action in doubt keeps its share of every limit, however old. A failed one has none."""
    key, name = deed_key(action.id), history_of(tx.record.owner)
    deed = Deed(action.id, action.tool, None if case.erased else action.args, action.status, tx.now)
    if action.status is Status.FAILED:
        tx.write(key, None)
    else:
        tx.write(key, deed, None, {name: tx.now if action.status is OK else NEVER})
