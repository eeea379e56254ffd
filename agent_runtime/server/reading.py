"""What the pages read. Each reads an index and a bounded tail, however much is stored."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from agent_runtime.agent import Agent
from agent_runtime.core.errors import InvalidInput, NotFound
from agent_runtime.core.journal import Entry
from agent_runtime.core.turns import Author, Said, Turn
from agent_runtime.core.values import check_id
from agent_runtime.runtime.ledger import case_of
from agent_runtime.runtime.views import InboxItem, Listing, transcript

T = TypeVar("T")

TAILS = (60, 2000)
"""How far back a case is looked for: first where it nearly always is, then once further."""
WORDS = 6


async def found(lookup: Awaitable[T]) -> T | None:
    try:
        return await lookup
    except (NotFound, InvalidInput):
        return None


async def present_turn(agent: Agent, conversation: str) -> Turn | None:
    """None where the only message was abandoned."""
    return await found(agent.latest(conversation))


async def tail_with(agent: Agent, conversation: str, case: str) -> list[Entry]:
    """The end of a journal, back to where this case's customer spoke if that is within reach."""
    for length in TAILS:
        entries = await agent.journal(conversation, after=-length)
        spoke = (e.case == case and e.detail.get("author") == Author.CUSTOMER for e in entries)
        if len(entries) < length or any(spoke):
            break
    return entries


async def words(agent: Agent, item: InboxItem) -> list[Said]:
    """What the customer said about an item or, for a hand-off, the end of the conversation."""
    entries = await tail_with(agent, item.conversation, item.reference)
    if item.kind == "handoff":
        return transcript(entries)[-3 * WORDS :]
    said = transcript([entry for entry in entries if entry.case == item.reference])
    return [each for each in said if each.author is Author.CUSTOMER][-WORDS:]


@dataclass
class Row:
    conversation: str
    user: str | None
    updated: datetime
    turn: Turn | None
    cursor: str | None
    """None for a match by id, which is on no list."""


async def search(agent: Agent, query: str, limit: int, after: str | None) -> list[Row]:
    async def row(each: Listing) -> Row:
        turn = await present_turn(agent, each.conversation)
        return Row(each.conversation, each.user, each.updated, turn, each.cursor)

    if query := query.strip():
        try:
            check_id("query", query)
        except InvalidInput:
            return []  # Nothing has such an id.
    listed = await agent.conversations(user=query or None, limit=limit, after=after)
    rows = await asyncio.gather(*map(row, listed))
    if not query or after:
        return rows
    # Customers quote a reference in any case, and with the full stop that followed it.
    reference = case_of(query.lower().rstrip("."))
    turns = await asyncio.gather(present_turn(agent, query), found(agent.status(reference)))
    matches = [
        Row(turn.conversation, turn.user, entry.at, turn, None)
        for turn in filter(None, turns)
        for entry in await agent.journal(turn.conversation, after=-1, limit=1)
    ]
    return matches + rows
