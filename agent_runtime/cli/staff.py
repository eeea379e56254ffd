"""Commands for the people who review: the inbox, their decisions, and the sweep."""

from collections.abc import Awaitable, Callable
from getpass import getuser
from typing import Annotated

import typer

from agent_runtime.agent import Agent
from agent_runtime.cli.common import (
    DEFAULT_APP,
    AppOption,
    JsonOption,
    indented,
    print_json,
    print_table,
    run,
    say,
    stored_agent,
)
from agent_runtime.core.errors import InvalidInput
from agent_runtime.core.states import Outcome, Waiting
from agent_runtime.core.turns import Turn
from agent_runtime.runtime.views import InboxItem

PlanId = Annotated[str, typer.Argument(metavar="PLAN", help="Its id in the inbox.")]
Conversation = Annotated[str, typer.Argument(metavar="CONVERSATION")]
Reviewer = Annotated[
    str,
    typer.Option(
        default_factory=getuser,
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
        (item.kind, item_id(item), item.user, f"{item.since:%m-%d %H:%M}", _about(item))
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
        str | None, typer.Option(help="The item's token: do nothing if it has changed since.")
    ] = None,
    app: AppOption = DEFAULT_APP,
    json: JsonOption = False,
) -> None:
    """Approve a plan, and run it. Exits 1 if it has not completed."""

    async def decide(agent: Agent) -> Turn:
        if seen is None:
            await _refuse_unseen(agent, plan)
        return await agent.approve(plan, reviewer=reviewer, seen=seen)

    _decide(app, json, decide, lambda turn: turn.outcome is Outcome.COMPLETED)


async def _refuse_unseen(agent: Agent, plan: str) -> None:
    """Running the same command twice must not approve an escalation that arose in between."""
    turn = await agent.status(plan)
    if turn.waiting_for is Waiting.STAFF:
        for entry in await agent.journal(turn.conversation):
            if entry.kind == "review" and entry.detail.get("plan") == plan:
                raise InvalidInput(
                    "This plan was approved and has escalated again. "
                    "Read it in `agent-runtime inbox`, and pass its token as --seen."
                )


def reject(
    plan: PlanId,
    reviewer: Reviewer,
    reason: Annotated[str, typer.Option(help="For staff only.")] = "",
    app: AppOption = DEFAULT_APP,
    json: JsonOption = False,
) -> None:
    """Reject a plan. Exits 1 if it had already gone another way."""
    _decide(
        app,
        json,
        lambda agent: agent.reject(plan, reviewer=reviewer, reason=reason),
        lambda turn: turn.outcome is Outcome.REJECTED,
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
    _decide(app, json, lambda agent: agent.reply(conversation, text, reviewer=reviewer))


def release(
    conversation: Conversation,
    reviewer: Reviewer,
    app: AppOption = DEFAULT_APP,
    json: JsonOption = False,
) -> None:
    """Give a conversation that was handed off back to the model."""
    _decide(app, json, lambda agent: agent.release(conversation, reviewer=reviewer))


def sweep(app: AppOption = DEFAULT_APP, json: JsonOption = False) -> None:
    """Do what is due, once: expiries, reconciling and unfinished plans."""
    agent = stored_agent(app)
    count = run(agent, agent.sweep)
    if json:
        print_json({"conversations": count})
    else:
        say(f"Conversations with something due: {count}")


def _decide(
    app: str,
    json: bool,
    decide: Callable[[Agent], Awaitable[Turn]],
    as_asked: Callable[[Turn], bool] = lambda turn: True,
) -> None:
    agent = stored_agent(app)
    turn = run(agent, lambda: decide(agent))
    if json:
        print_json(turn)
    else:
        say(standing(turn), "bold")
        if turn.reply:
            say(indented("Last told to the customer: ", turn.reply))
    raise typer.Exit(0 if as_asked(turn) else 1)


def standing(turn: Turn) -> str:
    waiting = turn.waiting_for and f"waiting for {turn.waiting_for}"
    return ", ".join(filter(None, [turn.state.name, turn.outcome, waiting]))
