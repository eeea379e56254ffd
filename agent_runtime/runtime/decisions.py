"""Decisions made outside the chat: the customer's buttons, staff's answers, and `invoke`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agent_runtime.core.errors import Conflict, Forbidden, InvalidInput, NotFound
from agent_runtime.core.proposals import Refused
from agent_runtime.core.records import IN_DOUBT, INVOKED, Case, PlanRecord
from agent_runtime.core.states import CONFIRM, FINAL, OK, Outcome, Status
from agent_runtime.core.turns import Author, Turn
from agent_runtime.core.values import check_id, check_text, digest, expect, jsonable
from agent_runtime.gate.policy import DENY
from agent_runtime.gate.registry import Bound
from agent_runtime.runtime import cases, telemetry
from agent_runtime.runtime.claims import escalations
from agent_runtime.runtime.evidence import Report, action_of, settle
from agent_runtime.runtime.executor import Decide, Executor
from agent_runtime.runtime.ledger import Transaction
from agent_runtime.runtime.looks import Look

MAX_NOTE = 10_000


def _check_reviewer(tx: Transaction, reviewer: str) -> None:
    check_id("reviewer", reviewer)
    if reviewer.strip().casefold() == (tx.record.user or "").strip().casefold():
        raise Forbidden("Customers cannot review their own requests. Ask another reviewer.")


@dataclass(slots=True)
class _Reading:
    """What a reviewer decided on: the token they gave, or else what waited when they called."""

    seen: str | None
    first: str = ""

    def still_holds(self, plan: PlanRecord) -> bool:
        token = plan.review.token if plan.review else "none"
        self.first = self.first or token  # After a conflict, the plan may have escalated anew.
        if plan.review and self.seen not in (None, token):
            raise _changed(plan)
        return token == self.first


def _changed(plan: PlanRecord) -> Conflict:
    return Conflict(f"The item for {plan.id!r} has changed. Read it again in the inbox.")


def _note(text: str) -> str:
    return check_text("note or reason", text, MAX_NOTE) if text and str(text).strip() else ""


@dataclass(slots=True)
class Decisions:
    executor: Executor

    async def _apply(self, id: str, decide: Decide, unheard: bool = True) -> Turn:
        conversation = (await self.executor.ledger.file(id)).conversation
        return await self.executor.apply(conversation, decide, unheard=unheard)

    async def press(self, plan_id: str, user: str | None, yes: bool) -> Turn:
        async def decide(tx: Transaction) -> Case:
            cases.check_owner(tx, user)
            case = await tx.case(plan_id)
            plan = cases.plan_of(case, plan_id)
            if case.state is CONFIRM and not cases.expire(tx, case):
                if not yes:
                    cases.end(tx, case, Outcome.DECLINED)
                elif not plan.consented:
                    cases.consent(tx, case, plan, by="button")
            return case

        return await self._apply(plan_id, decide, unheard=False)

    async def _under_review(
        self, tx: Transaction, plan_id: str, reviewer: str
    ) -> tuple[Case, PlanRecord]:
        _check_reviewer(tx, reviewer)
        case = await tx.case(plan_id)
        plan = cases.plan_of(case, plan_id)
        cases.expire(tx, case)
        if case.open:
            raise Conflict(f"The customer has not agreed to {plan_id!r} yet. Wait for the inbox.")
        return case, plan

    async def approve(self, plan_id: str, reviewer: str, seen: str | None) -> Turn:
        reading = _Reading(seen)

        async def decide(tx: Transaction) -> Case:
            case, plan = await self._under_review(tx, plan_id, reviewer)
            if reading.still_holds(plan) and plan.review:
                covered = plan.review.escalations
                plan.approved, plan.review = [*plan.approved, *covered], None
                cases.give_time(tx, plan)
                payload = {"escalations": covered}
                tx.log(
                    "review",
                    case,
                    {"decision": "approve", "plan": plan.id, "by": reviewer},
                    payload,
                )
            return case

        return await self._apply(plan_id, decide)

    async def reject(self, plan_id: str, reviewer: str, reason: str) -> Turn:
        async def decide(tx: Transaction) -> Case:
            case, plan = await self._under_review(tx, plan_id, reviewer)
            if plan.review or case.state is CONFIRM:
                payload = {"note": _note(reason)}
                tx.log(
                    "review", case, {"decision": "reject", "plan": plan.id, "by": reviewer}, payload
                )
                cases.end(tx, case, Outcome.REJECTED)
            return case

        return await self._apply(plan_id, decide)

    async def counter(
        self,
        plan_id: str,
        reviewer: str,
        args: Mapping[str, Any],
        action_id: str | None,
        note: str,
        seen: str | None,
    ) -> Turn:
        reading = _Reading(seen)

        async def decide(tx: Transaction) -> Case:
            case, plan = await self._under_review(tx, plan_id, reviewer)
            if case.state in FINAL:
                return case
            if plan.review is None or case.state is not CONFIRM:
                raise Conflict(f"The plan {plan_id!r} has started, or needs no review.")
            if not reading.still_holds(plan):
                raise _changed(plan)
            looks = await self._amend(tx, case, plan, args, action_id)
            payload = {"note": _note(note), "args": jsonable(args)}
            tx.log(
                "review", case, {"decision": "counter", "plan": plan.id, "by": reviewer}, payload
            )
            saw = {(each.rule, each.reason) for each in plan.review.escalations}
            offer = cases.propose(tx, case, [look.record() for look in looks])
            offer.approved = [e for e in escalations(looks) if (e.rule, e.reason) in saw]
            # The customer's next words answer the offer, whatever else they had begun.
            tx.record.cases.sort(key=lambda each: each is case)
            tx.say(case, "counter")
            cases.show(tx, case, offer)
            return case

        return await self._apply(plan_id, decide)

    async def _amend(
        self,
        tx: Transaction,
        case: Case,
        plan: PlanRecord,
        args: Mapping[str, Any],
        action_id: str | None,
    ) -> list[Look]:
        expect("`args`", args, Mapping, "a mapping", InvalidInput)
        only = plan.actions[0] if len(plan.actions) == 1 else None
        changed = action_of(case, action_id) if action_id else only
        if changed is None:
            raise InvalidInput("Say which action of the plan to change, with `action_id=`.")
        looks: list[Look] = []
        for number, action in enumerate(plan.actions, 1):
            given = {**action.asked, **(args if action is changed else {})}
            id, bound = cases.next_action_id(case, number), self._bind(action.tool, given)
            look = await self.executor.gate.look(tx, case, bound, "proposal", id, looks)
            if look.ruling.decision is DENY:
                raise InvalidInput(f"The policy denies that offer. {look.ruling.reason}")
            looks.append(look)
        return looks

    def _bind(self, tool: str, args: Mapping[str, Any]) -> Bound:
        try:
            return self.executor.gate.registry.bind(tool, args)
        except Refused as refusal:
            raise InvalidInput(str(refusal)) from None

    async def resolve(
        self, action_id: str, applied: bool, reviewer: str, note: str, result: Any
    ) -> Turn:
        if not isinstance(applied, bool):
            raise InvalidInput("`applied` must be True or False.")
        status = OK if applied else Status.FAILED

        async def decide(tx: Transaction) -> Case:
            _check_reviewer(tx, reviewer)
            case = await tx.case(action_id)
            action = action_of(case, action_id)
            if action is None:
                raise NotFound(f"There is no action {action_id!r}. Take its id from the inbox.")
            if action.status is status and action.contradicted is None:
                return case
            if tx.now < action.lease:
                raise Conflict(f"The action {action_id!r} is being sent. Look again in a minute.")
            disputed = action.contradicted is not None and (applied or action.reviewed)
            if action.status not in IN_DOUBT and not disputed:
                raise Conflict(f"The action {action_id!r} is {action.status}, and not in doubt.")
            if disputed and not applied and case.plan and case.plan.in_doubt:
                raise Conflict("A later action of this plan is in doubt. Settle that one first.")
            action.contradicted = None
            decision = "applied" if applied else "not_applied"
            payload = {"note": _note(note)}
            tx.log(
                "review", case, {"decision": decision, "action": action_id, "by": reviewer}, payload
            )
            report = Report("reviewer", status, result=jsonable(result) if applied else None)
            await settle(tx, case, action, report)
            return case

        return await self._apply(action_id, decide)

    async def answer(self, conversation: str, reviewer: str, text: str | None) -> Turn:
        """Reply to a customer who was handed off or, with no text, give them back to the model."""

        async def decide(tx: Transaction) -> Case:
            _check_reviewer(tx, reviewer)
            case = tx.record.handed_off
            if case is None and text is None and tx.record.latest:
                return await tx.case(tx.record.latest)
            if case is None:
                raise Conflict(f"The conversation {conversation!r} has not been handed off.")
            if text is None:
                case.handed_off, tx.record.model_calls, tx.record.tokens = None, 0, 0
                tx.log("review", case, {"decision": "release", "by": reviewer})
                tx.say(case, "released")
            else:
                reply = check_text("reply", text, tx.settings.message_chars)
                tx.post(case, Author.STAFF, reply, by=reviewer)
            return case

        conversation = check_id("conversation id", conversation)
        return await self.executor.apply(conversation, decide, unheard=True)

    async def invoke(self, tool: str, args: Mapping[str, Any], user: str, key: str) -> Turn:
        """A key names a conversation of its own, which holds one case with one action."""
        user = check_id("user", user)
        conversation = INVOKED + digest(user, check_id("key", key))
        bound = self._bind(tool, args)
        telemetry.find_providers()
        mark, attempt = bound.mark, 0
        while True:
            tx = await self.executor.ledger.open_or_start(conversation, user, attempt)
            if not tx.version:
                case, tx.record.invoked = tx.start_case(), mark
                id, line = cases.next_action_id(case, 1), bound.tool.bare_line(bound.model)
                plan = cases.propose(tx, case, [bound.record(id, line)])
                plan.shown = False
                tx.bound = None if attempt else bound  # A hook may have altered it since.
                cases.consent(tx, case, plan, by="caller")
            elif tx.record.invoked != mark:
                raise Conflict("This key was used for another call. Give each call its own key.")
            elif tx.record.latest is None:
                raise Conflict("This key was used, and its record has been pruned. Nothing ran.")
            else:
                case = await tx.case(tx.record.latest)
            if turn := await self.executor.proceed(tx, case):
                return turn
            attempt += 1
