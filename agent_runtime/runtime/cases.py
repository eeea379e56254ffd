"""The steps of a case that need no outside call, each with what the customer is told.

Every confirmation and outcome is written here, from the record.
"""

from agent_runtime.core.errors import Conflict, Forbidden, InvalidInput
from agent_runtime.core.records import (
    ActionRecord,
    Case,
    CaseFile,
    PlanRecord,
)
from agent_runtime.core.states import (
    COLLECT,
    CONFIRM,
    DONE,
    FINAL,
    OK,
    PLANNED,
    RUNNING,
    UNKNOWN,
    Outcome,
    State,
    Status,
)
from agent_runtime.core.turns import Author
from agent_runtime.runtime.filing import case_key
from agent_runtime.runtime.ledger import Transaction

_LINES = {
    OK: "ok",
    PLANNED: "not_yet",
    RUNNING: "pending",
    UNKNOWN: "unknown",
    Status.FAILED: "not_done",
    Status.SKIPPED: "not_done",
}


def check_owner(tx: Transaction, user: str | None) -> None:
    if user != tx.record.user and not (user is None and tx.record.anonymous):
        raise Forbidden("That belongs to another user. Check `user=` and the id.")


def plan_of(case: Case, plan_id: str) -> PlanRecord:
    if plan_id == case.id:
        raise InvalidInput(f"{plan_id!r} is a reference. Pass the plan's id, `turn.plan.id`.")
    if case.plan is None or case.plan.id != plan_id:
        raise Conflict(f"The plan {plan_id!r} has been replaced. Use the latest turn's plan.")
    return case.plan


def next_plan_id(case: Case) -> str:
    return f"{case.id}-{case.plans + 1}"


def next_action_id(case: Case, number: int) -> str:
    return f"{next_plan_id(case)}-{number}"


def propose(tx: Transaction, case: Case, actions: list[ActionRecord]) -> PlanRecord:
    """Put a new plan, with a new id and no consent, in place of any before it."""
    if not case.plans:
        tx.write(case_key(case.id), CaseFile(tx.record.id))
    expires = tx.now + tx.settings.plan_expiry.total_seconds()
    plan = case.plan = PlanRecord(next_plan_id(case), actions, expires)
    case.plans += 1
    listed = [{"id": a.id, "tool": a.tool, "args": a.args, "line": a.line} for a in actions]
    tx.log("plan", case, {"plan": plan.id}, {"actions": listed})
    if case.state is COLLECT:
        tx.move(case, CONFIRM)
    return plan


def revise(tx: Transaction, case: Case) -> None:
    case.plan = None
    tx.move(case, COLLECT)


def show(tx: Transaction, case: Case, plan: PlanRecord) -> None:
    """Show the summary. Until anything else is said, a yes in words is a yes to this plan."""
    tx.say(case, "summary", lines="\n".join([f"- {action.line}" for action in plan.actions]))
    tx.record.asking, tx.record.asked = plan.id, tx.now


def consent(tx: Transaction, case: Case, plan: PlanRecord, by: str) -> None:
    plan.consented = True
    give_time(tx, plan)
    tx.attend(case)
    tx.record.asking = None
    tx.log("consent", case, {"plan": plan.id, "by": by})


def give_time(tx: Transaction, plan: PlanRecord) -> None:
    """The plan may go on. This worker takes it further, and the sweep does if this worker dies."""
    plan.expires = tx.now + tx.settings.plan_expiry.total_seconds()
    plan.due = tx.now + tx.settings.retry.total_seconds()


def expire(tx: Transaction, case: Case) -> bool:
    """End a plan that has waited too long. Time never settles an action that is in doubt."""
    plan = case.plan
    if plan is None or case.state in FINAL or tx.now < plan.expires or plan.in_doubt:
        return False
    end(tx, case, Outcome.EXPIRED)
    return True


def hand_off(tx: Transaction, case: Case) -> None:
    case.handed_off = tx.now
    end(tx, case, Outcome.HANDED_OFF)


def close(tx: Transaction, case: Case, outcome: Outcome) -> None:
    """End a case without a word."""
    if plan := case.plan:
        plan.review = plan.due = None
        for action in plan.actions:
            if action.status is PLANNED:
                action.status = Status.SKIPPED
    if outcome is Outcome.COMPLETED:
        tx.record.model_calls = tx.record.tokens = 0
    tx.move(case, DONE if outcome is Outcome.COMPLETED else State.FAILED, outcome)


def end(tx: Transaction, case: Case, outcome: Outcome, **values: str) -> None:
    close(tx, case, outcome)
    tell(tx, case, outcome, **values)


def tell(tx: Transaction, case: Case, closing: str, **values: str) -> None:
    """The receipt: where each action of an agreed plan stands, and then `closing`."""
    text = ""
    for action in case.plan.actions if case.plan and case.plan.consented else ():
        text += f"{_line(tx, case, action)}\n"
    tx.post(case, Author.RUNTIME, text + tx.words(case, closing, **values))


def _line(tx: Transaction, case: Case, action: ActionRecord) -> str:
    if action.status is OK and action.receipt:
        return action.receipt
    pending = action.status is UNKNOWN and action.pending
    return tx.words(case, "pending" if pending else _LINES[action.status], line=action.line)
