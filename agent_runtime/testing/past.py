"""Reading the whole journal in bounded memory, and a user's history as it stood at some moment.

What has to be remembered goes into a temporary SQLite file, which is deleted when it is closed.
"""

import json
import math
import sqlite3
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from agent_runtime.agent import Agent
from agent_runtime.core.journal import Entry
from agent_runtime.core.records import IN_DOUBT
from agent_runtime.core.states import Status
from agent_runtime.gate.policy import PastAction
from agent_runtime.gate.tools import Risk

PAGE = 500

# A spell is the time for which an action had one status. `counts` is the latest start of a period
# that can see it: an action in doubt is in every period, for as long as it is in doubt.
_SCHEMA = """
CREATE TABLE conversations (id TEXT UNIQUE, user TEXT);
CREATE TABLE spells (
    owner TEXT, counts REAL, conversation TEXT, action TEXT, tool TEXT, args TEXT, status TEXT,
    began REAL, began_seq INTEGER, ended REAL, ended_seq REAL
);
CREATE INDEX by_owner ON spells (owner, counts);
CREATE INDEX by_action ON spells (action);
"""


class Gap(StrEnum):
    """Why a recorded call cannot be judged again."""

    ERASED = "erased"
    ARGUMENTS = "arguments_no_longer_fit"
    FACTS = "facts_no_longer_fit"
    UNTYPED = "facts_have_no_type"
    HISTORY_ERASED = "history_erased"
    HISTORY_PRUNED = "history_pruned"
    HISTORY_ORDER = "history_order_unknown"
    NOT_REPRODUCED = "verdict_not_reproduced"


EXPLANATIONS = {
    Gap.ERASED: "Its customer was erased.",
    Gap.ARGUMENTS: "Its tool is gone, or would no longer make the same call.",
    Gap.FACTS: "Its recorded facts do not fit what the loader returns today.",
    Gap.UNTYPED: "The facts loader has no usable return annotation. Give it one.",
    Gap.HISTORY_ERASED: "Part of the history that the policy reads was erased.",
    Gap.HISTORY_PRUNED: "The policy reads history from a time that has been pruned.",
    Gap.HISTORY_ORDER: "Another conversation acted at the same instant, before or after it.",
    Gap.NOT_REPRODUCED: "The policy that judged it gives another verdict on what was recorded. "
    "A rule reads something else, or the facts' type loses something in JSON.",
}


class Unjudgeable(Exception):
    def __init__(self, gap: Gap) -> None:
        super().__init__(EXPLANATIONS[gap])
        self.gap = gap


def _owner(user: str | None, conversation: str) -> str:
    return f"guest:{conversation}" if user is None else f"user:{user}"


class Past:
    """The journal of all users, or of one. Call `list_conversations` first, and `close` last."""

    def __init__(self, agent: Agent, user: str | None = None) -> None:
        self._agent, self._user = agent, user
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)
        self._indexed = False
        self._pruned: datetime | None = None

    def close(self) -> None:
        self._db.close()

    async def list_conversations(self) -> datetime | None:
        """Returns the time of the latest entry. Up to then, no conversation is missing."""
        latest = floor = None
        while True:
            top, pages, added = await self._list_down_to(floor)
            latest, floor = latest or top, top
            # One that is written to meanwhile jumps to the head of the list, past the cursor.
            if pages == 1 or not added or self._user:
                return latest

    async def _list_down_to(self, floor: datetime | None) -> tuple[datetime | None, int, int]:
        top, after, pages, added = None, None, 0, 0
        while True:
            page = await self._agent.conversations(user=self._user, limit=PAGE, after=after)
            rows = [(each.conversation, each.user) for each in page]
            insert = "INSERT OR IGNORE INTO conversations VALUES (?, ?)"
            added += self._db.executemany(insert, rows).rowcount
            top, pages = top or (page[0].updated if page else None), pages + 1
            if len(page) < PAGE or (floor and page[-1].updated < floor):
                return top, pages, added
            after = page[-1].cursor

    def conversations(self) -> Iterator[tuple[str, str | None]]:
        """Each one's id and user, latest first."""
        return self._db.execute("SELECT id, user FROM conversations ORDER BY rowid")

    async def entries(self, conversation: str) -> AsyncIterator[Entry]:
        after = 0
        while True:
            page = await self._agent.journal(conversation, after=after, limit=PAGE)
            for entry in page:
                yield entry
            if len(page) < PAGE:
                return
            after = page[-1].seq

    async def history(
        self, user: str | None, now: datetime, period: timedelta, entry: Entry | None = None
    ) -> list[PastAction]:
        """What did or may have happened in the period before `now`, the time of `entry`."""
        if not self._indexed:
            for conversation, its_user in self.conversations():
                await self._index(conversation, its_user)
            self._indexed, self._pruned = True, await self._agent.pruned_until()
        if self._pruned and now - period <= self._pruned:
            raise Unjudgeable(Gap.HISTORY_PRUNED)
        own, seq, moment = entry.conversation if entry else "", entry and entry.seq, now.timestamp()
        found = []
        for conversation, id, tool, args, status, began, first, ended, last in self._db.execute(
            "SELECT conversation, action, tool, args, status, began, began_seq, ended, ended_seq "
            "FROM spells WHERE owner = ? AND counts >= ? AND (began <= ? OR conversation = ?) "
            "ORDER BY counts",
            (_owner(user, own), (now - period).timestamp(), moment, own),
        ):
            if entry and conversation != own and moment in (began, ended):
                raise Unjudgeable(Gap.HISTORY_ORDER)
            if not (first < seq < last if conversation == own else moment < ended):
                continue
            if args is None:
                raise Unjudgeable(Gap.HISTORY_ERASED)
            at = datetime.fromtimestamp(began, UTC)
            found.append(PastAction(id, tool, json.loads(args), Status(status), at))
        return found

    async def _index(self, conversation: str, user: str | None) -> None:
        judged: dict[str | None, dict[str, tuple[str | None, str]]] = {}
        async for entry in self.entries(conversation):
            if entry.kind == "verdict" and entry.detail["stage"] == "run" and entry.payload:
                # Every claim follows a verdict, which holds its user and its arguments.
                call = entry.payload["user"], json.dumps(entry.payload["args"])
                judged.setdefault(entry.case, {})[entry.detail["action"]] = call
            elif entry.kind == "move" and entry.detail["outcome"]:
                judged.pop(entry.case, None)
            elif entry.kind == "action":
                who, args = judged.get(entry.case, {}).get(entry.detail["action"], (user, None))
                self._note(entry, _owner(who, conversation), args)

    def _note(self, entry: Entry, owner: str, args: str | None) -> None:
        id, name, status = (entry.detail[key] for key in ("action", "tool", "status"))
        if (tool := self._agent.tools.get(name)) and tool.risk is Risk.READ:
            return
        at = entry.at.timestamp()
        latest = (
            "SELECT rowid, status, owner, args FROM spells WHERE action = ? ORDER BY rowid DESC"
        )
        if before := self._db.execute(latest, (id,)).fetchone():
            row, was, owner, args = before
            if was == status:
                return
            self._db.execute(
                "UPDATE spells SET ended = ?, ended_seq = ?, counts = min(counts, ?) "
                "WHERE rowid = ?",
                (at, entry.seq, at, row),
            )
        counts = math.inf if status in IN_DOUBT else at if status == Status.OK else -math.inf
        spell = owner, counts, entry.conversation, id, name, args, status, at, entry.seq
        self._db.execute(
            "INSERT INTO spells VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*spell, math.inf, math.inf),
        )
