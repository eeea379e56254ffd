"""`policy check` and `policy backtest`: asking a policy what it would say. No action runs."""

from __future__ import annotations

from contextlib import closing
from copy import copy
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic_core import to_json

from agent_runtime.cli.common import (
    DEFAULT_APP,
    AppOption,
    JsonOption,
    print_json,
    print_table,
    read_json,
    run,
    say,
    stored_agent,
)
from agent_runtime.core.errors import ConfigError, InvalidInput
from agent_runtime.project import load, load_agent

if TYPE_CHECKING:
    from agent_runtime.agent import Agent
    from agent_runtime.gate.hooks import Context
    from agent_runtime.gate.policy import Call, PastAction, Policy, Ruling
    from agent_runtime.gate.registry import Bound
    from agent_runtime.testing.backtest import Comparison, Example

app = typer.Typer(no_args_is_help=True, help="Try a policy on one call, or on the journal.")

_STYLES = {"allow": "green", "escalate": "yellow", "deny": "red"}


@app.command()
def check(
    tool: Annotated[str | None, typer.Argument(help="Leave it out to list the rules.")] = None,
    args: Annotated[str, typer.Argument(help="The call's arguments, as JSON.")] = "{}",
    user: Annotated[str | None, typer.Option(help="Whose call it is.")] = None,
    facts: Annotated[str | None, typer.Option(help="JSON, in place of the loader's.")] = None,
    history: Annotated[
        str | None, typer.Option(help='JSON, in place of the store\'s: a list of {"tool", "args"}.')
    ] = None,
    policy: Annotated[
        str | None, typer.Option(metavar="MODULE:NAME", help="In place of the agent's.")
    ] = None,
    app: AppOption = DEFAULT_APP,
    json: JsonOption = False,
) -> None:
    """Explain each rule's verdict on one call."""
    from agent_runtime.core.proposals import Refused
    from agent_runtime.core.values import check_id
    from agent_runtime.gate.hooks import Context
    from agent_runtime.gate.policy import Call
    from agent_runtime.gate.registry import Registry

    agent = load_agent(app)
    chosen = _policy(policy) if policy else agent.policy
    registry = Registry(agent.tools.values(), chosen)
    if tool is None:
        return _list_rules(agent, chosen, json)
    try:
        bound = registry.bind(tool, read_json("The arguments", args))
    except Refused as refusal:
        raise InvalidInput(str(refusal)) from None
    if user is None and not bound.tool.anonymous:
        raise InvalidInput(f"`{tool}` needs a known customer. Name one with --user.")
    ctx, now = (
        Context(user if user is None else check_id("user", user), agent.deps),
        datetime.now(UTC),
    )

    async def gather() -> tuple[Any, list[PastAction]]:
        loaded = await _facts(bound, ctx, facts)
        if history is not None:
            return loaded, _given_history(history, now)
        return loaded, await _stored_history(agent, chosen, tool, user, now)

    loaded, past = run(agent, gather)
    call = Call(tool, bound.model, loaded, chosen.params, user, now)
    found = _explain(chosen, call, bound, past)
    return print_json(found) if json else _print_check(found)


@app.command()
def backtest(
    candidate: Annotated[
        str | None,
        typer.Argument(metavar="[MODULE:NAME]", help="The candidate. By default, the agent's own."),
    ] = None,
    examples: Annotated[int, typer.Option(min=0, max=1000, help="For each kind of change.")] = 3,
    app: AppOption = DEFAULT_APP,
    json: JsonOption = False,
) -> None:
    """Show which recorded verdicts a policy would change, and where a shadow disagreed."""
    from agent_runtime.testing import backtest as library
    from agent_runtime.testing.past import EXPLANATIONS

    agent = stored_agent(app)
    chosen = _policy(candidate) if candidate else agent.policy
    report = run(agent, lambda: library.backtest(agent, chosen, examples=examples))
    if json:
        return print_json(report)
    say(f"{report.calls:,} calls in {report.entries:,} journal entries.")
    if report.runtime:
        say(f"{report.runtime:,} are left out: the runtime ruled on them, not the policy.")
    if report.candidate:
        _print_comparison("Candidate", report.candidate)
    for gap in report.unjudged:
        say(f"\n{gap.count:,} cannot be judged ({gap.why}). {EXPLANATIONS[gap.why]}", "yellow")
        _print_examples(gap.examples)
    for shadow in report.shadows:
        _print_comparison("Shadow", shadow)
    return None


def _policy(spec: str) -> Policy:
    from agent_runtime.gate.policy import Policy

    found = load(spec)
    if not isinstance(found, Policy):
        raise ConfigError(f"{spec} is not a Policy. Name one, as in policies.candidate:policy.")
    return found


async def _facts(bound: Bound, ctx: Context, given: str | None) -> Any:
    from agent_runtime.core.proposals import explain
    from agent_runtime.core.values import describe
    from agent_runtime.testing.backtest import revive_facts
    from agent_runtime.testing.past import Unjudgeable

    tool = bound.tool
    if tool.loader is None:
        if given is not None:
            raise InvalidInput(f"`{tool.name}` has no facts loader. Leave --facts out.")
        return None
    if given is None:
        try:
            await tool.load_facts(ctx, bound.model)
            return ctx.facts
        except Exception as error:
            raise InvalidInput(
                f"The facts loader raised {describe(error)}, so the gate would deny this call. "
                "To try the rules without it, give --facts."
            ) from None
    data = read_json("--facts", given)
    try:
        return revive_facts(tool, data, extra="forbid")
    except Unjudgeable as error:
        raise ConfigError(str(error)) from None
    except Exception as error:
        raise InvalidInput(f"--facts is not what the loader returns: {explain(error)}.") from None


def _given_history(text: str, now: datetime) -> list[PastAction]:
    from pydantic import TypeAdapter

    from agent_runtime.gate.policy import PastAction

    defaults = {"id": "given", "status": "ok", "at": now}
    try:
        items = [{**defaults, **item} for item in read_json("--history", text)]
        past = TypeAdapter(list[PastAction]).validate_python(items, extra="forbid")
    except (ValueError, TypeError):
        past = None
    if past is None or any(action.at.tzinfo is None for action in past):
        raise InvalidInput(
            '--history must be a list like [{"tool": "refund", "args": {"cents": 500}}]. An item '
            'may also have a "status", and an "at" like "2027-01-31T09:00:00Z".'
        )
    return past


async def _stored_history(
    agent: Agent, policy: Policy, tool: str, user: str | None, now: datetime
) -> list[PastAction]:
    from agent_runtime.testing.past import Past, Unjudgeable

    period, file = policy.period(tool), getattr(agent.store, "path", None)
    if period is None or user is None or (file and not file.exists()):  # Reading would create it.
        return []
    with closing(Past(agent, user)) as past:
        await past.list_conversations()
        try:
            return await past.history(user, now, period)
        except Unjudgeable as error:
            raise InvalidInput(f"{error} Give it with --history.") from None


def _explain(policy: Policy, call: Call, bound: Bound, past: list[PastAction]) -> dict[str, Any]:
    from agent_runtime.core.values import jsonable
    from agent_runtime.gate.policy import Decision
    from agent_runtime.gate.tools import Risk

    rules, reached = [], True
    for rule in policy.rules.get(call.tool, ()):
        alone = copy(policy)
        alone.rules, alone.allowed = {call.tool: [rule]}, frozenset()
        own = alone.judge(call, Risk.READ, past) if reached else None
        verdict = "not reached" if own is None else own.decision
        if own and own.rule != rule.name:
            verdict = "no opinion"
        rules.append({"rule": rule.name, "verdict": verdict, "reason": _reason(own) if own else ""})
        reached = reached and verdict is not Decision.DENY
    ruling = policy.judge(call, bound.tool.risk, past)
    return {
        "policy": policy.version,
        "digest": policy.digest,
        "tool": call.tool,
        "args": bound.args,
        "facts": jsonable(call.facts),
        "history": past if policy.period(call.tool) else None,
        "rules": rules,
        "decision": ruling.decision,
        "rule": ruling.rule,
        "reason": _reason(ruling),
    }


def _reason(ruling: Ruling) -> str:
    return f"It raised {ruling.error}" if ruling.error else ruling.reason


def _print_check(found: dict[str, Any]) -> None:
    say(f"Policy {found['policy']} ({found['digest']})")
    say(f"Call: {found['tool']} {to_json(found['args']).decode()}")
    say(f"Facts: {to_json(found['facts']).decode()}")
    if found["history"] is not None:
        say(f"Actions in the history: {len(found['history'])}")
    if found["rules"]:
        say()
        print_table(["Rule", "Verdict", "Reason"], [list(each.values()) for each in found["rules"]])
    verdict = f"{found['decision'].upper()}, by {found['rule']}. {found['reason']}"
    say(f"\n{verdict.strip()}", _STYLES[found["decision"]])


def _list_rules(agent: Agent, policy: Policy, json: bool) -> None:
    rules = {name: [rule.name for rule in policy.rules.get(name, ())] for name in agent.tools}
    if json:
        return print_json({"policy": policy.version, "digest": policy.digest, "rules": rules})
    say(f"Policy {policy.version} ({policy.digest}) covers every tool.\n")
    rows = [(name, agent.tools[name].risk, ", ".join(rules[name]) or "allowed") for name in rules]
    return print_table(["Tool", "Risk", "Rules"], rows)


def _print_comparison(role: str, found: Comparison) -> None:
    differs = f"differs on {found.changed:,} of {found.compared:,} calls"
    say(f"\n{role} {found.policy} ({found.digest}) {differs}.", "bold")
    if found.errors:
        say(f"One of its rules raised on {found.errors:,} of them, which denies.", "red")
    for change in found.changes:
        how = f"{change.before} ({change.before_rule}) -> {change.after} ({change.after_rule})"
        say(f"\n{change.count:,} x {change.tool}: {how}", _STYLES[change.after])
        _print_examples(change.examples)


def _print_examples(examples: list[Example]) -> None:
    from agent_runtime.core.values import one_line

    for each in examples:
        call = "" if each.args is None else f"{each.user} {to_json(each.args).decode()}"
        where = f"{each.at:%Y-%m-%d %H:%M} {each.conversation} #{each.seq}"
        say("  " + one_line(f"{where} {call} {each.reason}"))
