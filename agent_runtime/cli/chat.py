"""A conversation in the terminal, with each verdict and move shown beside it."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from threading import Semaphore, Thread
from typing import TYPE_CHECKING, Annotated
from uuid import uuid4

import typer

from agent_runtime.cli.common import DEFAULT_APP, AppOption, describe_model, indented, say
from agent_runtime.cli.staff import standing
from agent_runtime.cli.timeline import describe
from agent_runtime.core.errors import InvalidInput
from agent_runtime.project import load_agent

if TYPE_CHECKING:
    from agent_runtime.agent import Agent
    from agent_runtime.core.journal import Entry

POLL = 0.25
PROMPT = "you> "
SPEAKERS = {"model": "model", "runtime": "agent", "staff": "staff"}


def chat(
    user: Annotated[
        str | None, typer.Option(help="The customer to speak as. Without one, a guest.")
    ] = None,
    conversation: Annotated[str | None, typer.Option(help="Go on with this one.")] = None,
    app: AppOption = DEFAULT_APP,
) -> None:
    """Talk to your agent. Its tools really run. Exits 1 if the model could not be reached."""
    agent = load_agent(app)
    conversation = conversation or f"chat-{uuid4().hex[:8]}"
    say(describe_model(agent), "yellow")
    who = user or "a guest (name a customer with --user)"
    say(f"You are {who}, in the conversation {conversation}. End with /quit.")
    Terminal(agent, conversation, user).run()


class Terminal:
    """Prints from the journal, so what staff and the sweep do appears as a turn does."""

    def __init__(self, agent: Agent, conversation: str, user: str | None) -> None:
        self.agent, self.conversation, self.user = agent, conversation, user
        self.interactive = sys.stdin.isatty()
        self.model_failed = False
        self._printed = 0

    def run(self) -> None:
        asyncio.run(self._talk())
        raise typer.Exit(1 if self.model_failed else 0)

    async def _talk(self) -> None:
        async with self.agent:
            if last := await self.agent.journal(self.conversation, limit=1):
                last = await self.agent.journal(self.conversation, after=-1)
                self._printed = last[-1].seq
                # Checks whose it is, and shows what a first "yes" would answer.
                for said in await self.agent.transcript(
                    self.conversation, user=self.user, after=-8
                ):
                    say(indented(f"{SPEAKERS.get(said.author, 'you')}> ", said.text), "dim")
            async for line in self._lines():
                if line.lower() in ("/quit", "/exit"):
                    break
                try:
                    await self.take(line)
                except InvalidInput as error:
                    if not self.interactive:
                        raise
                    say(f"Error: {error}", "red", err=True)
                await self.print_news()

    async def take(self, line: str) -> None:
        await self.agent.step(self.conversation, line, user=self.user)

    async def print_news(self, over_prompt: bool = False) -> None:
        entries = await self.agent.journal(self.conversation, after=self._printed)
        if not entries:
            return
        self._printed = entries[-1].seq
        if over_prompt:
            say()
        for entry in entries:
            self._print(entry)
        if any(entry.kind == "message" for entry in entries):
            say(f"[{standing(await self.agent.latest(self.conversation))}]", "bold")
        if over_prompt:
            print(PROMPT, end="", flush=True)

    def _print(self, entry: Entry) -> None:
        if entry.kind == "message":
            if speaker := SPEAKERS.get(entry.detail["author"]):
                text = (entry.payload or {}).get("text", "")
                say(indented(f"{speaker}> ", text), "" if speaker == "model" else "cyan")
        elif entry.kind not in ("plan", "lookup") and not entry.detail.get("accepted"):
            say(indented(f"  - {entry.kind}: ", describe(entry)), "dim")
        self.model_failed |= entry.kind == "abandoned" and entry.detail["why"] == "model"

    async def _lines(self) -> AsyncIterator[str]:
        """What is typed or piped. While a person thinks, news is printed as it comes."""
        loop, wanted = asyncio.get_running_loop(), Semaphore(0)
        lines: asyncio.Queue[bytes] = asyncio.Queue()
        limit = 4 * self.agent.settings.message_chars + 8

        def read() -> None:
            # Not through sys.stdin, whose lock would be held as the interpreter exits.
            with suppress(RuntimeError), open(sys.stdin.fileno(), "rb", closefd=False) as stdin:
                while wanted.acquire():
                    loop.call_soon_threadsafe(lines.put_nowait, stdin.readline(limit))

        Thread(target=read, daemon=True).start()
        while True:
            if self.interactive:
                print(PROMPT, end="", flush=True)
            wanted.release()
            reading = asyncio.ensure_future(lines.get())
            while not (await asyncio.wait([reading], timeout=POLL))[0]:
                await self.print_news(over_prompt=self.interactive)
            if not (raw := reading.result()):
                return
            if len(raw) == limit:
                raise InvalidInput("That line is too long for a message. Send a shorter one.")
            if line := _decode(raw).strip():
                if not self.interactive:
                    say(f"{PROMPT}{line}", "bold")
                yield line


def _decode(raw: bytes) -> str:
    try:
        return raw.decode(sys.stdin.encoding).removeprefix("\ufeff")
    except UnicodeDecodeError:
        raise InvalidInput(f"The input is not {sys.stdin.encoding}. Save it as that.") from None
