"""After the call: what each piece of evidence does to an action, its resource and its case.

`ok` and `failed` each need evidence. Everything else is `unknown`, and keeps the resource.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import is_dataclass
from datetime import date
from numbers import Number
from typing import Any, Literal
from uuid import UUID

from msgspec import Struct
from pydantic import BaseModel

from agent_runtime.core.parts import is_undone, objects_in
from agent_runtime.core.records import ActionRecord, Case, Conversation, Resource, load
from agent_runtime.core.states import FINAL, OK, RUNNING, UNKNOWN, Outcome, Status
from agent_runtime.core.turns import Action
from agent_runtime.core.values import describe, fingerprint, jsonable
from agent_runtime.gate.hooks import Context
from agent_runtime.gate.registry import Bound
from agent_runtime.gate.tools import NoEffect, Pending
from agent_runtime.runtime import cases
from agent_runtime.runtime.claims import record_deed, touch_history
from agent_runtime.runtime.ledger import Transaction, case_of

REMEMBERED = 10
_DATA = (Sequence, Mapping, Set, Number, UUID, date, BaseModel)
SINCE = "\nSince then: "

Source = Literal["tool", "timeout", "lease", "reconcile", "resend", "reviewer"]


class Report(Struct):
    source: Source
    status: Status
    finding: str = ""
    """For staff."""
    result: Any = None
    receipt: str | None = None
    pending: bool = False
    sends: int = 1
    """How many sends it speaks for."""
    fingerprint: str | None = None
    """The call's, from a worker that still knows the arguments should they have been erased."""

    @classmethod
    async def returned(cls, source: Source, bound: Bound, ctx: Context, result: Any) -> "Report":
        if any(map(is_undone, objects_in(result))):  # As in `{"id": payments.refund(...)}`.
            return cls(source, UNKNOWN, "It returned work that it had not awaited.")
        receipt = await bound.tool.receipt(ctx, bound.model, result, later=source != "tool")
        return cls(source, OK, "", jsonable(result), receipt, fingerprint=bound.mark)

    @classmethod
    def raised(cls, source: Source, error: BaseException) -> "Report":
        # A resend that is refused proves nothing about the first send.
        proof = isinstance(error, NoEffect) and source != "resend"
        status = Status.FAILED if proof else UNKNOWN
        return cls(source, status, describe(error), pending=isinstance(error, Pending))


def is_find(result: object, stored: Any) -> bool:
    """Whether a reconcile hook has found something. A query or a response may stand for nothing."""
    is_data = is_dataclass(result) or isinstance(result, _DATA)
    return _says_something(stored) and bool(result if is_data else getattr(result, "id", None))


def _says_something(value: Any) -> bool:
    """Not so `{"data": []}`, or the `{"result": null}` of an MCP server."""
    if isinstance(value, dict | list):
        return any(map(_says_something, value.values() if isinstance(value, dict) else value))
    return bool(value)


def _weigh(action: ActionRecord, report: Report) -> Status:
    """The action's status in the light of a report."""
    status = report.status
    if status is UNKNOWN and action.resource is None:
        return Status.FAILED if action.status is RUNNING else action.status  # A read.
    if report.source == "reviewer":
        return status
    if status is Status.FAILED and report.sends < action.sends:
        status = UNKNOWN  # It was sent again since.
    if action.status is OK:
        return OK
    if action.status is Status.FAILED and status is UNKNOWN:
        # The call was still on its way when the reviewer looked, so the doubt is back.
        returned_late = action.reviewed and (report.source in ("tool", "resend") or report.pending)
        return UNKNOWN if returned_late else Status.FAILED
    return status


async def settle(tx: Transaction, case: Case, action: ActionRecord, report: Report) -> None:
    was, status = action.status, _weigh(action, report)
    news = status is not was or (status is UNKNOWN and report.pending and not action.pending)
    landed_after_all = news and status is OK and case.state in FINAL
    never_landed = was is OK and action.reviewed and report.status is Status.FAILED
    if (landed_after_all or never_landed) and report.source != "reviewer":
        action.contradicted = tx.now
    elif not news and (status is not UNKNOWN or report.source in ("timeout", "lease")):
        return
    payload = {} if case.erased else {"finding": report.finding, "result": report.result}
    finding = report.finding
    if report.source in ("reconcile", "resend"):  # Staff need what the call itself said, too.
        finding = SINCE.join(filter(None, (action.finding.partition(SINCE)[0], finding)))
    action.finding = "" if case.erased else finding
    action.status, action.pending = status, action.pending or report.pending
    tx.log(
        "action",
        case,
        {"action": action.id, "tool": action.tool, "status": status, "by": report.source},
        payload,
    )
    if status is not was:
        action.reviewed, action.lease = report.source == "reviewer", 0
        action.due = tx.now if status is UNKNOWN else None
        if not case.erased:
            action.result, action.receipt = report.result, report.receipt
        await _account(tx, case, action, report, was)
    if news:
        _go_on(tx, case, action)


async def _account(
    tx: Transaction, case: Case, action: ActionRecord, report: Report, was: Status
) -> None:
    """Bring the resource, the user's history and the conversation's memory into line."""
    if action.resource is None:
        return
    resource, version = tx.held or await _read_resource(tx, action.resource)
    tx.held = None
    mark = report.fingerprint or fingerprint(action.tool, action.args)
    resource.holders.pop(action.id, None)
    if action.status is UNKNOWN:
        resource.holders[action.id] = 0
    elif action.status is OK:
        own_plan = {id: each for id, each in resource.last.items() if case_of(id) == case.id}
        resource.ruled_out.pop(action.id, None)
        resource.last = (resource.last if case.state in FINAL else own_plan) | {action.id: mark}
    elif action.reviewed:
        resource.ruled_out = dict([*resource.ruled_out.items(), (action.id, mark)][-REMEMBERED:])
    if not tx.record.invoked:
        _remind_model(tx.record, action)
    tx.write(action.resource, resource, version)
    record_deed(tx, case, action)
    if was is Status.FAILED:
        touch_history(tx, None)


def _remind_model(record: Conversation, action: ActionRecord) -> None:
    done = [each for each in record.done if each.id != action.id]
    if action.status is OK:
        done.append(Action(action.id, action.tool, action.args, action.status))
    record.done = done[-REMEMBERED:]


async def _read_resource(tx: Transaction, key: str) -> tuple[Resource, int]:
    [stored] = await tx.ledger.store.read([key])
    return (load(Resource, key, stored.body), stored.version) if stored else (Resource(), 0)


def _go_on(tx: Transaction, case: Case, action: ActionRecord) -> None:
    if action.status is UNKNOWN:
        cases.tell(tx, case, "under_way" if action.pending else "checking")
    elif case.state in FINAL:
        cases.tell(tx, case, "corrected" if action.status is OK else "failed")
    elif action.status is Status.FAILED:
        cases.end(tx, case, Outcome.FAILED)
    elif all(each.status is OK for each in case.actions):
        cases.end(tx, case, Outcome.COMPLETED)
    elif case.plan:
        case.plan.due = tx.now + tx.settings.retry.total_seconds()
        tx.attend(case)


def action_of(case: Case, action_id: str) -> ActionRecord | None:
    for action in case.actions:
        if action.id == action_id:
            return action
    return None
