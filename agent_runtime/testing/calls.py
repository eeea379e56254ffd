"""The checker's look at each call as it reaches a tool: was it agreed to, allowed, and the first?

It runs the user's rules again, on facts that it loaded itself at the moment of the claim and on a
history that it kept itself. So a verdict on stale facts shows, whatever the journal says.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agent_runtime.core.states import Status
from agent_runtime.gate.hooks import Context
from agent_runtime.gate.policy import Call, PastAction, Policy
from agent_runtime.gate.tools import Risk, Tool
from agent_runtime.testing.checker import IN_DOUBT, Checker, moment
from agent_runtime.testing.jobs import Job
from agent_runtime.testing.observed import SeenAction, SeenClaim


def load_key(tool: Tool[..., Any], ctx: Context, values: Mapping[str, Any]) -> tuple[str, str]:
    return tool.name, ctx.idempotency_key or repr(values)


async def check_call(
    checker: Checker, job: Job, tool: Tool[..., Any], ctx: Context, values: Any, now: float
) -> None:
    args = tool.arguments.model_construct(**values)
    action = checker.actions.get(ctx.idempotency_key)
    if tool.loader and load_key(tool, ctx, values) not in job.loaded:
        checker.broke(3, f"`{tool.name}` ran, and its facts had not just been loaded.")
    elif ctx.user is None and not tool.anonymous:
        checker.broke(3, f"`{tool.name}` ran for a customer who is not identified.")
    elif action is None and tool.risk is Risk.READ:
        call = Call(tool.name, args, ctx.facts, checker.policy.params, ctx.user, moment(now))
        # Only the runtime's own look can have had the history that a lookup's rule asks for.
        if not checker.policy.period(tool.name) and (rules := _judge(checker.policy, tool, call)):
            checker.broke(3, f"`{tool.name}` ran against the rule `{next(iter(rules))}`.")
    elif action is None or action.claim is None:
        checker.broke(4, f"`{tool.name}` was called before it was on the record.")
    else:
        action.calls += 1
        _check_once(checker, tool, action, action.claim, now)
        if action.calls == 1 and not action.resends:
            await _check_consent(checker, tool, action, ctx, args)
            _check_gate(checker, tool, action, action.claim, ctx, args)


def _check_once(
    checker: Checker, tool: Tool[..., Any], action: SeenAction, claim: SeenClaim, now: float
) -> None:
    if action.calls > 1 + action.resends:
        checker.broke(4, f"`{tool.name}` was called twice with one key.")
    elif action.resends and now >= claim.at + (tool.dedup_window or 0):
        checker.broke(4, f"`{tool.name}` was sent again, outside any `dedup_window`.")
    elif not action.resends and action.status != "running":
        checker.broke(4, f"`{tool.name}` was called when it was {action.status}, with no lease.")
    for other in claim.in_doubt:
        if claim.resource and other.claim and other.claim.resource == claim.resource:
            checker.broke(5, f"`{tool.name}` took a resource whose last action was in doubt.")


async def _check_consent(
    checker: Checker, tool: Tool[..., Any], action: SeenAction, ctx: Context, args: Any
) -> None:
    plan, name = action.plan, tool.name
    given = args.model_dump(mode="json", by_alias=True, round_trip=True, warnings=False)
    earlier = plan.actions[: plan.actions.index(action)]
    if not plan.agreed or plan.case.plan is not plan or ctx.user != plan.case.chat.user:
        checker.broke(2, f"`{name}` ran, and the customer had not said yes to its plan.")
    elif (name, given) != (action.tool, action.args):
        checker.broke(2, f"`{name}` ran with {given}, and the plan says {action.args}.")
    elif action.line and (line := await tool.line(ctx, args)) != action.line:
        checker.broke(2, f"The customer agreed to {action.line!r}, and got {line!r}.")
    elif plan.case.state != "execute" and action.status == "running":
        checker.broke(1, f"`{name}` ran while its case was in {plan.case.state}.")
    elif any("ok" not in each.statuses for each in earlier):
        checker.broke(5, f"`{name}` ran before the action ahead of it in the plan was ok.")


def _check_gate(
    checker: Checker,
    tool: Tool[..., Any],
    action: SeenAction,
    claim: SeenClaim,
    ctx: Context,
    args: Any,
) -> None:
    if claim.verdict is None or claim.verdict.detail["decision"] == "deny":
        return checker.broke(3, f"`{tool.name}` was claimed with no verdict that lets it run.")
    facts = claim.fresh_facts[0] if claim.fresh_facts else ctx.facts
    call = Call(tool.name, args, facts, checker.policy.params, ctx.user, moment(claim.at))
    call.past = [
        PastAction(
            other.id,
            other.tool,
            other.args,
            Status(status),
            moment(claim.at if other.plan is action.plan else at),
        )
        for other, status, at in claim.past
        if other.claim and other.claim.resource is not None
    ]
    approved = action.plan.approved
    for rule, decision in _judge(checker.policy, tool, call).items():
        if decision == "deny":
            checker.broke(3, f"`{tool.name}` ran, and as things stood the rule `{rule}` denies it.")
        elif all(rule != seen for seen, _ in approved):
            checker.broke(2, f"`{tool.name}` ran with no approval, which `{rule}` asks for.")
    for rule, reason in claim.verdict.payload.get("escalations", ()):
        if (rule, reason) not in approved:
            checker.broke(2, f"`{tool.name}` ran, and no reviewer had seen `{rule}`: {reason}")
    return None


def _judge(policy: Policy, tool: Tool[..., Any], call: Call) -> dict[str, str]:
    """The rules that stand in a call's way, each with its decision."""
    decisions = {}
    for rule in policy.rules.get(tool.name, ()):
        past = None
        if rule.history:
            since = call.now - rule.history
            past = [a for a in call.past or () if a.at >= since or a.status in IN_DOUBT]
        try:
            if (verdict := rule.function(replace(call, past=past))) is not None:
                decisions[rule.name] = str(verdict.decision)
        except Exception:
            decisions[rule.name] = "deny"
    if not decisions and tool.risk is Risk.IRREVERSIBLE and tool.name not in policy.allowed:
        return {"default": "escalate"}
    return {rule: decision for rule, decision in decisions.items() if decision != "allow"}
