"""Showing a reply while it is written: only once its move is accepted, and taken back if not."""

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from typing import Any

from msgspec.structs import replace
from pydantic_core import from_json

from agent_runtime.core.proposals import Proposal, Refused
from agent_runtime.core.states import COLLECT, CONFIRM
from agent_runtime.core.turns import BETWEEN_MESSAGES, Author, Delta, Event, Reset, Turn
from agent_runtime.models.base import Response
from agent_runtime.models.proposing import read_proposal
from agent_runtime.runtime.vetting import Vetting

Emit = Callable[[Event], Awaitable[None]]

_REPLY = re.compile(r'"reply"\s*:\s*"')
_SENTENCES = re.compile(r".*(?:[.!?]\s|[\n。！？])", re.DOTALL)


class LiveReply:
    """Follows one answer's text as it arrives."""

    def __init__(self, vetting: Vetting, emit: Emit) -> None:
        self.vetting, self.emit = vetting, emit
        self.text = self.shown = ""
        self._head: Proposal | None = None
        self._start = 0

    async def take_back(self) -> None:
        shown, self.text, self.shown, self._head, self._start = self.shown, "", "", None, 0
        if shown:
            await self.emit(Reset())

    async def feed(self, piece: str | None) -> None:
        if piece is None:
            return await self.take_back()
        searched = max(len(self.text) - 32, 0)
        self.text += piece
        try:
            if not self._start and (found := _REPLY.search(self.text, searched)):
                self._start = found.end()
                await self._accept_move(self.text[: found.start()].rstrip().removesuffix(",") + "}")
            if self._head:
                await self._show(self._head)
        except (Refused, ValueError):
            self._head = None  # The whole answer is judged when it is complete.

    async def _accept_move(self, text: str) -> None:
        head = read_proposal(Response(text))
        talks = head.next_state in (COLLECT, CONFIRM) and head.intent is None
        if talks and not head.calls:
            await self.vetting.accept(head)
            self._head = head

    async def _show(self, head: Proposal) -> None:
        reply = from_json(f'"{self.text[self._start :]}', allow_partial="trailing-strings").lstrip()
        if self.vetting.checks:  # They see each sentence before the customer does.
            reply = found.group() if (found := _SENTENCES.match(reply)) else ""
        reply = reply.rstrip()
        if len(reply) > len(self.shown):
            if self.vetting.checks:
                await self.vetting.accept(replace(head, reply=reply))
            new, self.shown = reply[len(self.shown) :], reply
            await self.emit(Delta(new, Author.MODEL))


async def stream(
    take: Callable[[Emit], Coroutine[Any, Any, Turn]],
) -> AsyncGenerator[Event | Turn, None]:
    """Run a turn beside its reader, and cancel it if the reader leaves."""
    events: asyncio.Queue[Event | None] = asyncio.Queue()
    keeping_up = True

    async def emit(event: Event) -> None:
        nonlocal keeping_up
        events.put_nowait(event)
        try:
            # In step with the reader, so that leaving stops the model, but never held up for long.
            async with asyncio.timeout(1 if keeping_up else 0):
                await events.join()
        except TimeoutError:
            keeping_up = False

    task = asyncio.create_task(take(emit))
    task.add_done_callback(lambda _: events.put_nowait(None))
    shown = ""
    try:
        while event := await events.get():
            if isinstance(event, Delta):
                shown += event.text
            elif isinstance(event, Reset):
                shown = ""
            yield event
            events.task_done()
    finally:
        task.cancel()
        await asyncio.wait([task])
    turn = task.result()
    if not turn.reply.startswith(shown):
        shown = ""
        yield Reset()
    skip = len(shown)
    for index, message in enumerate(turn.messages):
        text = (BETWEEN_MESSAGES if index else "") + message.text
        if text[skip:]:
            yield Delta(text[skip:], message.author)
        skip = max(skip - len(text), 0)
    yield turn
