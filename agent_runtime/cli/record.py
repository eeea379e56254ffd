"""Commands on the record: reading it, proving it whole, and forgetting."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from io import TextIOWrapper
from json import detect_encoding
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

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
from agent_runtime.cli.timeline import describe
from agent_runtime.core.errors import InvalidInput, NotFound
from agent_runtime.core.states import diagram

if TYPE_CHECKING:
    from agent_runtime.agent import Agent
    from agent_runtime.core.journal import Entry, Verification

PAGE = 500
LONGEST_LINE = 4096

audit = typer.Typer(no_args_is_help=True, help="Export the journal, or verify its hash chain.")

OneOrAll = Annotated[
    str | None, typer.Argument(metavar="[CONVERSATION]", help="Without one, all of them.")
]
YesOption = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]


def conversations(
    user: Annotated[str | None, typer.Option(help="Only this customer's.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many to show.")] = 100,
    app: AppOption = DEFAULT_APP,
    json: JsonOption = False,
) -> None:
    """List conversations, latest first, or one customer's, by id."""
    agent = stored_agent(app)
    listed = run(agent, lambda: agent.conversations(user=user, limit=limit))
    if json:
        print_json(listed)
    else:
        rows = [(each.conversation, each.user, f"{each.updated:%Y-%m-%d %H:%M}") for each in listed]
        print_table(["Conversation", "Customer", "Updated (UTC)"], rows)
    if len(listed) == limit:
        say("There may be more. Raise --limit.", err=True)


def show(
    id: Annotated[str, typer.Argument(help="A conversation, a reference or a plan's id.")],
    app: AppOption = DEFAULT_APP,
    json: JsonOption = False,
) -> None:
    """Print a conversation's timeline."""
    agent = stored_agent(app)

    async def work() -> None:
        conversation = id
        if not await agent.journal(id, limit=1):
            try:
                conversation = (await agent.status(id)).conversation
            except NotFound:
                raise NotFound(
                    f"No conversation, reference or plan has the id {id!r}. "
                    "For a customer's, run `agent-runtime conversations --user`."
                ) from None
        if not json:
            say(f"Conversation {conversation} (times are UTC)", "bold")
        async for entry in _entries(agent, conversation):
            if json:
                print_json(entry)
            else:
                start = f"{entry.seq:>4} {entry.at:%Y-%m-%d %H:%M:%S} {entry.state or '':<7}"
                say(indented(f"{start} {entry.kind:<9} ", describe(entry)))

    run(agent, work)


@audit.command()
def export(conversation: OneOrAll = None, app: AppOption = DEFAULT_APP) -> None:
    """Print the journal as JSON Lines, one entry a line."""
    agent = stored_agent(app)

    async def work() -> None:
        if conversation and not await agent.journal(conversation, limit=1):
            raise NotFound(f"There is no conversation {conversation!r}. Check the id.")
        async for id in _conversations(agent, conversation):
            async for entry in _entries(agent, id):
                print_json(entry)

    run(agent, work)


@audit.command()
def verify(
    conversation: OneOrAll = None,
    heads: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            help="What --json printed earlier. Checks that none of it has been cut off since.",
        ),
    ] = None,
    app: AppOption = DEFAULT_APP,
    json: JsonOption = False,
) -> None:
    """Check that no entry was edited, moved or removed. Exits 1 if one was."""
    agent = stored_agent(app)

    async def work() -> int:
        checked = entries = broken = 0
        async for result in _verifications(agent, conversation, heads):
            checked, entries, broken = (
                checked + 1,
                entries + result.entries,
                broken + (not result.ok),
            )
            if json:
                names = ("conversation", "ok", "entries", "head", "problem")
                print_json({name: getattr(result, name) for name in names})
            elif not result.ok:
                say(f"{result.conversation}: {result.problem}", "red")
        if heads and not checked:
            raise InvalidInput(f"{heads} has no head to check. Fill it with `audit verify --json`.")
        say(f"Conversations: {checked}. Entries: {entries}. Broken: {broken}.", err=json)
        return broken

    raise typer.Exit(1 if run(agent, work) else 0)


async def _verifications(
    agent: Agent, conversation: str | None, heads: Path | None
) -> AsyncIterator[Verification]:
    from agent_runtime.core.journal import Verification

    if heads is None:
        async for id in _conversations(agent, conversation):
            try:
                yield await agent.audit(id)
            except NotFound:
                if conversation:
                    raise  # Otherwise it was pruned a moment ago.
        return
    for id, head in _read_heads(heads):
        if conversation in (None, id):
            try:
                yield await agent.audit(id, head=head)
            except NotFound:
                yield Verification(id, problem="It was pruned or removed.")


def _read_heads(path: Path) -> Iterator[tuple[str, str]]:
    from pydantic import BaseModel, Field, ValidationError

    class Head(BaseModel):
        conversation: str
        head: str = Field(pattern="^([0-9a-f]{64})?$")

    # Windows PowerShell's `>` writes UTF-16.
    with (
        path.open("rb") as raw,
        TextIOWrapper(raw, detect_encoding(raw.peek(4)), errors="replace") as file,
    ):
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), 1):
            try:
                if line.strip():
                    kept = Head.model_validate_json(line.strip())
                    yield kept.conversation, kept.head
            except ValidationError:
                raise InvalidInput(
                    f"{path}, line {number}: expected a line of `audit verify --json`."
                ) from None


async def _conversations(agent: Agent, only: str | None) -> AsyncIterator[str]:
    """Oldest first: one that is written to meanwhile moves to the end, and so is never missed."""
    if only is not None:
        yield only
        return
    after = None
    while page := await agent.conversations(limit=PAGE, after=after, oldest_first=True):
        for listing in page:
            yield listing.conversation
        after = page[-1].cursor


async def _entries(agent: Agent, conversation: str) -> AsyncIterator[Entry]:
    after = 0
    while True:
        page = await agent.journal(conversation, after=after, limit=PAGE)
        for entry in page:
            yield entry
        if len(page) < PAGE:
            return
        after = page[-1].seq


def erase(
    user: Annotated[str, typer.Argument(help="The customer's id.")],
    yes: YesOption = False,
    app: AppOption = DEFAULT_APP,
    json: JsonOption = False,
) -> None:
    """Erase a customer's words, arguments and results. Exits 1 if part of that has to wait."""
    agent = stored_agent(app)
    if not run(agent, lambda: agent.conversations(user=user, limit=1)):
        raise NotFound(f"The store has no conversation of {user!r}. Check the id.")
    _ask(f"Erase all that {user!r} said and was told, for good?", yes)
    done = run(agent, lambda: agent.erase(user))
    if json:
        print_json({"user": user, "erased": done})
    else:
        say("Erased." if done else "An action is in doubt. A sweep finishes once it is settled.")
    raise typer.Exit(0 if done else 1)


def prune(
    days: Annotated[int, typer.Option(min=1, max=36_500, help="Keep this many days.")],
    yes: YesOption = False,
    app: AppOption = DEFAULT_APP,
    json: JsonOption = False,
) -> None:
    """Delete old, finished conversations. What a rule still looks back on is kept."""
    agent = stored_agent(app)
    _ask(f"Delete finished conversations older than {days} days, with their journals?", yes)
    count = run(agent, lambda: agent.prune(timedelta(days=days)))
    if json:
        print_json({"pruned": count})
    else:
        say(f"Conversations deleted: {count}")


def move(
    url: Annotated[str, typer.Argument(metavar="URL", help="An empty PostgreSQL store.")],
    yes: YesOption = False,
    app: AppOption = DEFAULT_APP,
    json: JsonOption = False,
) -> None:
    """Move a SQLite store to PostgreSQL. The file cannot be used afterwards."""
    from agent_runtime.stores.moving import move_store

    agent = stored_agent(app)
    _ask("Copy the store to that URL, and retire the file for good?", yes)
    count = run(agent, lambda: move_store(agent.store, url))
    if json:
        print_json({"moved": count})
    else:
        say(f"Records moved: {count}. Start the workers with the new URL, and delete the file.")


def _ask(question: str, yes: bool) -> None:
    if not yes and not (sys.stdin.isatty() and typer.confirm(question, err=True)):
        raise InvalidInput("Nothing was done. This cannot be undone, so confirm it with --yes.")


def graph() -> None:
    """Print the states and their moves as a Mermaid diagram."""
    print(diagram())
