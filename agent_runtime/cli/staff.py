"""Commands for the people who review: the inbox, their decisions, and the sweep."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from getpass import getuser
from typing import TYPE_CHECKING, Annotated

import typer

from agent_runtime.cli.common import (
    DEFAULT_APP,
    AppOption,
    JsonOption,
    indented,
    print_json,
    print_table,
    read_json,
    run,
    say,
    stored_agent,
)
from agent_runtime.core.errors import InvalidInput
from agent_runtime.core.states import Outcome

if TYPE_CHECKING:
    from agent_runtime.agent import Agent
    from agent_runtime.core.turns import Turn
    from agent_runtime.runtime.views import InboxItem


def _login() -> str:
    try:
        return getuser()
    except (KeyError, OSError):  # As in a container that runs under a bare number.
        raise InvalidInput("Say who decides, with --reviewer NAME.") from None


PlanId = Annotated[str, typer.Argument(metavar="PLAN", help="Its id in the inbox.")]
Conversation = Annotated[str, typer.Argument(metavar="CONVERSATION")]
Reviewer = Annotated[
    str,
    typer.Option(
        default_factory=_login,
        envvar="AGENT_REVIEWER",
        show_default="your login name",
        help="Who decides, for the record.",
    ),
]


def inbox(
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="Conversations to show.")] = 100,
    after: Annotated[str | None, typer.Option(help="The cursor that a page ended on.")] = None,
    app: AppOption = DEFAULT_APP,
    json: JsonOption = False,
) -> None:
    """List what waits for a person, oldest first."""
    agent = stored_agent(app)
    items = run(agent, lambda: agent.inbox(limit=limit, after=after))
    if json:
        print_json(items)
    else:
        print_inbox(items)
    if len({item.cursor for item in items}) == limit:
        say(f"There may be more. Go on with --after {items[-1].cursor!r}", err=True)


def print_inbox(items: list[InboxItem]) -> None:
    if not items:
        say("Nothing waits for a person.")
        return
    rows = [
        (item.kind, item_id(item), item.user, f"{item.since:%Y-%m-%d %H:%M}", _about(item))
        for item in items
    ]
    print_table(["Kind", "Id", "Customer", "Since (UTC)", "About"], rows)


def item_id(item: InboxItem) -> str:
    """What the command that deals with it takes."""
    if item.action:
        return item.action.id
    return item.plan.id if item.plan and item.kind == "approval" else item.conversation


def _about(item: InboxItem) -> str:
    lines = [item.plan.summary if item.plan else "", item.finding]
    lines += [f"{each.rule}: {each.reason}" for each in item.escalations]
    lines += [f"token {item.token}" if item.token else ""]
    return "\n".join(filter(None, lines)) or f"reference {item.reference}"


def approve(
    plan: PlanId,
    reviewer: Reviewer,
    seen: Annotated[
        str | None, typer.Option(help="The token of the inbox item that you read.")
    ] = None,
    app: AppOption = DEFAULT_APP,
    json: JsonOption = False,
) -> None:
    """Approve a plan, and run it. Exits 1 if it has not completed."""

    async def decide(agent: Agent) -> Turn:
        if seen is None and await _escalated_again(agent, plan):
            raise InvalidInput(
                "This plan was approved and has escalated again. "
                "Read it in `agent-runtime inbox`, and pass its token as --seen."
            )
        return await agent.approve(plan, reviewer=reviewer, seen=seen)

    turn = _decide(app, json, reviewer, plan, decide)
    raise typer.Exit(0 if turn.outcome is Outcome.COMPLETED else 1)


async def _escalated_again(agent: Agent, plan: str) -> bool:
    """Running the same command twice must not approve what came up in between."""
    turn = await agent.status(plan)
    entries = await agent.journal(turn.conversation) if turn.waiting_for == "staff" else []
    return any(entry.kind == "review" and entry.detail.get("plan") == plan for entry in entries)


def reject(
    plan: PlanId,
    reviewer: Reviewer,
    reason: Annotated[str, typer.Option(help="For staff only.")] = "",
    app: AppOption = DEFAULT_APP,
    json: JsonOption = False,
) -> None:
    """Reject a plan."""
    _decide(
        app,
        json,
        reviewer,
        plan,
        lambda agent: agent.reject(plan, reviewer=reviewer, reason=reason),
    )


def counter(
    plan: PlanId,
    args: Annotated[str, typer.Argument(metavar="ARGS", help="Those to change, as JSON.")],
    reviewer: Reviewer,
    action: Annotated[str | None, typer.Option(help="Which one, if the plan has several.")] = None,
    note: Annotated[str, typer.Option(help="For staff only.")] = "",
    app: AppOption = DEFAULT_APP,
    json: JsonOption = False,
) -> None:
    """Offer the plan with other arguments. The customer has to agree to it."""
    changes = read_json("The arguments", args)
    _decide(
        app,
        json,
        reviewer,
        plan,
        lambda agent: agent.counter(plan, changes, reviewer=reviewer, action_id=action, note=note),
    )


def resolve(
    action: Annotated[str, typer.Argument(metavar="ACTION", help="Its id in the inbox.")],
    reviewer: Reviewer,
    applied: Annotated[bool, typer.Option("--applied", help="It took effect.")] = False,
    not_applied: Annotated[
        bool, typer.Option("--not-applied", help="It did not, and no longer can.")
    ] = False,
    note: Annotated[str, typer.Option(help="How you know. For staff only.")] = "",
    app: AppOption = DEFAULT_APP,
    json: JsonOption = False,
) -> None:
    """Record what became of an action in doubt."""
    if applied == not_applied:
        raise InvalidInput("Check with the service, then pass either --applied or --not-applied.")
    _decide(
        app,
        json,
        reviewer,
        action,
        lambda agent: agent.resolve(action, applied=applied, reviewer=reviewer, note=note),
    )


def reply(
    conversation: Conversation,
    text: Annotated[str, typer.Argument(metavar="TEXT")],
    reviewer: Reviewer,
    app: AppOption = DEFAULT_APP,
    json: JsonOption = False,
) -> None:
    """Write to a customer who was handed off."""
    agent = stored_agent(app)
    _print(run(agent, lambda: agent.reply(conversation, text, reviewer=reviewer)), json)


def release(
    conversation: Conversation,
    reviewer: Reviewer,
    app: AppOption = DEFAULT_APP,
    json: JsonOption = False,
) -> None:
    """Give a conversation that was handed off back to the model."""
    agent = stored_agent(app)
    work = partial(agent.release, conversation, reviewer=reviewer)
    turn, recorded = run(agent, lambda: _watch(agent, conversation, reviewer, work))
    if not recorded:
        say("Nothing was done: the conversation is not handed off.", "yellow", err=True)
        raise typer.Exit(1)
    _print(turn, json)


def sweep(app: AppOption = DEFAULT_APP, json: JsonOption = False) -> None:
    """Do what is due, once: expiries, reconciling and unfinished plans."""
    agent = stored_agent(app)
    count = run(agent, agent.sweep)
    if json:
        print_json({"conversations": count})
    else:
        say(f"Conversations with something due: {count}")


def _decide(
    app: str, json: bool, reviewer: str, id: str, decide: Callable[[Agent], Awaitable[Turn]]
) -> Turn:
    """Decide on the plan or action `id`. Exits 1 if that came too late."""
    from agent_runtime.runtime.ledger import case_of

    agent = stored_agent(app)

    async def work() -> tuple[Turn, bool]:
        conversation = (await agent.status(case_of(id))).conversation
        return await _watch(agent, conversation, reviewer, lambda: decide(agent))

    turn, recorded = run(agent, work)
    _print(turn, json)
    if not recorded:
        say("Nothing was done: this had already been settled.", "yellow", err=True)
        raise typer.Exit(1)
    return turn


async def _watch(
    agent: Agent, conversation: str, reviewer: str, decide: Callable[[], Awaitable[Turn]]
) -> tuple[Turn, bool]:
    """A late decision returns the present turn too, so only the journal shows if it counted."""
    last = await agent.journal(conversation, after=-1)
    turn = await decide()
    since = await agent.journal(conversation, after=last[-1].seq if last else 0)
    return turn, any(e.kind == "review" and e.detail["by"] == reviewer for e in since)


def _print(turn: Turn, json: bool) -> None:
    if json:
        print_json(turn)
    else:
        say(standing(turn), "bold")
        if turn.reply:
            say(indented("Last told to the customer: ", turn.reply))


def standing(turn: Turn) -> str:
    waiting = turn.waiting_for and f"waiting for {turn.waiting_for}"
    return ", ".join(filter(None, [turn.state.name, turn.outcome, waiting]))
