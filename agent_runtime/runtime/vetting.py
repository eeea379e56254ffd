"""Holding a model's answer against the table, the registry, the checks and the gate.

Nothing here changes the case, so a refused proposal changes nothing.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

from msgspec import Struct

from agent_runtime.core.proposals import Intent, Proposal, ProposedCall, Refused
from agent_runtime.core.records import Case
from agent_runtime.core.states import CHOICES, CONFIRM, EXECUTE, State
from agent_runtime.core.turns import Record
from agent_runtime.gate import hooks
from agent_runtime.gate.policy import DENY, ESCALATE
from agent_runtime.gate.registry import Bound
from agent_runtime.gate.tools import Risk
from agent_runtime.models.reading import drop_nulls
from agent_runtime.runtime import cases
from agent_runtime.runtime.briefing import Briefing
from agent_runtime.runtime.ledger import Transaction
from agent_runtime.runtime.looks import Gate, Look
from agent_runtime.runtime.tasks import log

Check = Callable[[Proposal, Record], Any]
"""Returns why a proposal is wrong, for the model, or None. Sync or async."""


class Denied(Refused):
    def __init__(self, tool: str, reason: str, action: bool) -> None:
        super().__init__(f"`{tool}` was denied: {reason} Do not try it again. Tell the customer.")
        self.reason, self.action = reason, action


class Accepted(Struct):
    proposal: Proposal
    target: State
    slots: dict[str, Any]
    lookups: list[Look] = []
    actions: list[Look] = []
    """Empty where the waiting plan stands as it is."""


class Vetting(Struct):
    gate: Gate
    briefing: Briefing
    checks: Sequence[Check]
    tx: Transaction
    case: Case
    text: str

    async def accept(self, proposal: Proposal, may_look_up: bool = False) -> Accepted:
        case, settings = self.case, self.tx.settings
        if len(proposal.calls) > settings.calls:
            raise Refused(f"Make at most {settings.calls} calls at once.")
        if len(proposal.reply) > settings.message_chars:
            raise Refused("The reply is too long.")
        lookups: list[Bound] = []
        actions: list[Bound] = []
        for proposed in proposal.calls:
            call = self._bind(proposed)
            (lookups if call.tool.risk is Risk.READ else actions).append(call)
        if lookups and not may_look_up:
            raise Refused("No more lookups in this turn. Answer with what you have.")
        slots = self.briefing.patch(case.slots, proposal.slots) if proposal.slots else case.slots
        target = self._target(proposal, bool(lookups), bool(actions))
        waiting, restates = case.actions, self.gate.registry.restates
        if len(actions) == len(waiting) and all(map(restates, actions, waiting)):
            actions = []  # The plan that is waiting already.
        if target is EXECUTE and (actions or slots != {**slots, **case.slots}):
            raise Refused('That changes the plan. Propose the changed calls with "confirm".')
        if actions and len(self.tx.record.cases) > settings.open_cases:
            raise Refused("Too many requests are under way. Ask the customer to wait for them.")
        if self.checks:
            await self._check(proposal)
        accepted = Accepted(proposal, target, slots)
        for call in lookups:
            accepted.lookups.append(await self._look(call, "lookup"))
        for number, call in enumerate(actions, 1):
            id = cases.next_action_id(case, number)
            accepted.actions.append(await self._look(call, "proposal", id, accepted.actions))
        return accepted

    def _bind(self, call: ProposedCall) -> Bound:
        registry = self.gate.registry
        return registry.bind(call.tool, drop_nulls(registry.find(call.tool).schema, call.args))

    def _target(self, proposal: Proposal, lookups: bool, actions: bool) -> State:
        state = self.case.state
        target = proposal.next_state or state
        if target not in CHOICES[state]:
            choices = ", ".join(CHOICES[state])
            raise Refused(f"From {state} you cannot go to {target}. Choose from: {choices}.")
        if proposal.intent is Intent.WITHDRAW and not (
            self.tx.record.unstarted or lookups or actions
        ):
            if self.case.plan is None:
                raise Refused("Nothing can be called off: it has started, ended or never was.")
            target = target if target is EXECUTE else State.FAILED
        if target is State.FAILED or proposal.intent is Intent.HAND_OFF:
            if lookups or actions:
                raise Refused("Make no calls when you give up or hand off.")
            return State.FAILED
        if target is EXECUTE:
            if lookups:
                raise Refused('Make no lookups with "execute".')
            return target
        if actions:
            return CONFIRM
        if lookups:
            return state  # The move is made by the answer that follows their results.
        if target is CONFIRM and self.case.plan is None:
            raise Refused('"confirm" needs a call to an action tool. To ask, use "collect".')
        return target

    async def _check(self, proposal: Proposal) -> None:
        record, case = self.tx.record, self.case
        live = [a.public() for each in record.cases if not each.open for a in each.actions]
        actions = list({action.id: action for action in (*record.done, *live)}.values())
        plan = case.plan.public() if case.plan else None
        for check in self.checks:
            # Copies, so that a check that masks an account to log it cannot change what is paid.
            parts = deepcopy((case.slots, plan, actions))
            view = Record(record.user, self.text, case.state, *parts, self.gate.deps)
            try:
                problem = await hooks.call(check, deepcopy(proposal), view, inline=True)
            except Exception as error:
                log.warning("A check raised %s, so the proposal is refused.", type(error).__name__)
                raise Refused("A check could not be made on that answer.") from None
            if problem:
                raise Refused(str(problem))

    async def _look(
        self, call: Bound, stage: str, id: str = "", earlier: Sequence[Look] = ()
    ) -> Look:
        look = await self.gate.look(self.tx, self.case, call, stage, id, earlier)
        if look.ruling.decision is DENY:
            raise Denied(call.tool.name, look.ruling.reason, action=bool(id))
        if look.ruling.decision is ESCALATE and stage == "lookup":
            raise Refused(f"Only staff may run `{call.tool.name}` here. Offer to hand off.")
        return look
