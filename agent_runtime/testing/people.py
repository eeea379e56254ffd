"""What each kind of step does to an agent, through its public methods alone."""

from contextlib import suppress
from typing import Any

from agent_runtime.core.errors import AgentError
from agent_runtime.core.turns import Turn
from agent_runtime.gate.hooks import Context
from agent_runtime.gate.policy import Policy
from agent_runtime.gate.tools import Tool
from agent_runtime.testing.checker import IN_DOUBT, Checker, moment
from agent_runtime.testing.jobs import Job
from agent_runtime.testing.observed import SeenAction, SeenPlan
from agent_runtime.testing.services import Services
from agent_runtime.testing.steps import (
    Customer,
    Earlier,
    Invoke,
    Press,
    Reviewer,
    Wait,
    seconds,
    split,
)

MOST_SWEEPS = 25


class Impossible(AgentError):
    """The step speaks of something that is not there, such as a plan."""


async def act(job: Job, services: Services, now: float) -> Turn | None:
    step, agent, checker = job.step, job.process.agent, services.checker
    match step:
        case Customer():
            checker.writes(job, step)
            return await agent.step(
                job.conversation, step.customer, user=job.user, message_id=step.message_id
            )
        case Press(press="confirm"):
            plan = _plan(job, checker, step.plan)
            checker.confirms(job, plan)
            return await agent.confirm(plan.id, user=job.user)
        case Press():
            return await agent.decline(_plan(job, checker, step.plan).id, user=job.user)
        case Reviewer(reviewer="reply"):
            return await agent.reply(job.conversation, step.text, reviewer=step.by)
        case Reviewer(reviewer="release"):
            return await agent.release(job.conversation, reviewer=step.by)
        case Reviewer(reviewer="resolve"):
            return await _resolve(job, step, _plan(job, checker, step.plan))
        case Reviewer():
            return await _review(job, step, checker)
        case Invoke():
            return await agent.invoke(*split(step.invoke), user=job.user or "", key=step.key)
        case Earlier():
            await _remember(job, step, services, now - seconds(step.ago))
        case Wait(sweep=True):
            for _ in range(MOST_SWEEPS):  # One sweep can make more fall due.
                if not await agent.sweep():
                    break
        case Wait():
            pass
        case _:
            raise Impossible("No worker is paused.")
    return None


def _plan(job: Job, checker: Checker, position: int | None) -> SeenPlan:
    chat = checker.chats.get(job.conversation)
    plans = chat.plans if chat else []
    if len(plans) < (position or 1):
        raise Impossible(f"The conversation {job.conversation!r} has had {len(plans)} plans.")
    return plans[position - 1 if position else -1]


def _action(plan: SeenPlan, position: int | None) -> SeenAction:
    if position is None:
        started = [action for action in plan.actions if action.status != "planned"]
        in_doubt = [action for action in started if action.status in IN_DOUBT]
        return (in_doubt or started or plan.actions[:1])[-1]
    if position > len(plan.actions):
        raise Impossible(f"The plan has {len(plan.actions)} actions.")
    return plan.actions[position - 1]


async def _review(job: Job, step: Reviewer, checker: Checker) -> Turn:
    agent, plan = job.process.agent, _plan(job, checker, step.plan)
    if step.reviewer == "reject":
        return await agent.reject(plan.id, reviewer=step.by, reason=step.text)
    token = ""
    for item in await agent.inbox():
        if item.token and item.plan and item.plan.id == plan.id:
            token, job.shown = item.token, {(each.rule, each.reason) for each in item.escalations}
    if step.reviewer == "approve":
        checker.approves(job, step, plan)
        return await agent.approve(plan.id, reviewer=step.by, seen=token)
    action = _action(plan, step.action).id if step.action else None
    return await agent.counter(
        plan.id, step.args, reviewer=step.by, action_id=action, note=step.text
    )


async def _resolve(job: Job, step: Reviewer, plan: SeenPlan) -> Turn:
    action, applied = _action(plan, step.action), step.applied
    if applied is None:
        applied = action.effect
        if applied is None or (not applied and action.on_its_way):
            raise Impossible("Nobody can know yet whether it was applied. Say so with `applied`.")
    return await job.process.agent.resolve(
        action.id, applied=applied, reviewer=step.by, note=step.text
    )


def _nothing() -> None:
    pass


async def _remember(job: Job, step: Earlier, services: Services, at: float) -> None:
    """Put an action in the user's history by invoking a double of its tool, which does nothing."""
    (name, args), agent = split(step.earlier), job.process.agent
    real = services.real[name]
    facts: Any = None
    resource = "earlier:{user}"
    with suppress(Exception):  # On its own resource, doing it again is seen as a repeat.
        ctx, model = Context(job.user, agent.deps), real.validate(args)
        ctx.facts = facts = real.loader and await services.facts(real, ctx, vars(model))
        if real.resource and real.resource_key(ctx, model):
            resource = real.resource.text
    double = Tool(_nothing, risk=real.risk, resource=resource, name=name, arguments=real.arguments)
    double.facts(lambda: facts)
    policy = Policy(version=agent.policy.version, allow=[name])
    past = agent.replace(tools=[double], policy=policy, shadow=None, clock=lambda: moment(at))
    key = f"earlier {len(services.checker.entries)}"
    turn = await past.invoke(name, args, user=job.user or "", key=key)
    if turn.plan and turn.waiting_for:
        await past.approve(turn.plan.id, reviewer=key)
