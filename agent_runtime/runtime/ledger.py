"""One conversation, read at a version and changed in one commit.

Every change goes through `Transaction.commit`, so a state never moves without its journal entries,
and never from a stale reading.
"""

import asyncio
import os
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from msgspec import Struct

from agent_runtime.core import journal
from agent_runtime.core.errors import Conflict, NotFound, StoreError, StoreUnavailable
from agent_runtime.core.journal import Entry, Heading, Kind
from agent_runtime.core.language import Language
from agent_runtime.core.records import (
    Case,
    CaseFile,
    Conversation,
    Notice,
    Resource,
    Seen,
    dump,
    load,
)
from agent_runtime.core.settings import Settings
from agent_runtime.core.states import MOVES, Outcome, State
from agent_runtime.core.turns import Author, Message, Turn
from agent_runtime.core.usage import Usage
from agent_runtime.core.values import check_id
from agent_runtime.gate.registry import Bound
from agent_runtime.runtime import telemetry
from agent_runtime.runtime.filing import (
    case_key,
    conversation_key,
    file_away,
    lists_of,
    message_key,
)
from agent_runtime.runtime.tails import Tails
from agent_runtime.stores.base import Commit, Listed, Row, Store, Write

T = TypeVar("T")

PAGE = 200
ATTEMPTS = 200
RESEND_PAUSES = (0.02, 0.1, 0.4, 1.5)


@dataclass(slots=True)
class Ledger:
    store: Store
    settings: Settings
    language: Language
    now: Callable[[], float]
    notifies: bool
    """Whether this worker has an `on_turn`."""
    tails: Tails = field(default_factory=Tails)

    async def open(self, conversation: str, attempt: int = 0) -> "Transaction":
        tx = await self.open_or_start(conversation, None, attempt)
        if not tx.record.seq:
            raise NotFound(
                f"There is no conversation {conversation!r}. Check the id and the store."
            )
        return tx

    async def open_or_start(
        self, conversation: str, user: str | None, attempt: int, message_id: str | None = None
    ) -> "Transaction":
        """Read a conversation. `attempt` counts the commits of this change that have conflicted."""
        if attempt >= ATTEMPTS:
            raise Conflict(f"The conversation {conversation!r} keeps changing. Try again shortly.")
        if attempt > 1:
            await asyncio.sleep(random.random() * min(attempt, 50) / 1000)
        key = conversation_key(conversation)
        keys = [key] if message_id is None else [key, message_key(conversation, message_id)]
        found = await self.store.read(keys)
        stored = found[0]
        record = stored and load(Conversation, key, stored.body)
        if not record or not (record.seq or record.invoked):  # New, or pruned.
            record = Conversation(conversation, user, anonymous=user is None)
        record.notifies |= self.notifies
        tx = Transaction(self, self.settings, record, stored.version if stored else 0, self.now())
        if record.anonymous and record.user is not None:
            # Being identified lasts like a sign-in. Once it has lapsed, nothing brings it back.
            record.anonymous = tx.now - record.updated <= self.settings.plan_expiry.total_seconds()
        if message_id is not None:
            old = found[1]
            tx.seen = load(Seen, keys[1], old.body).case if old else record.taken.get(message_id)
        return tx

    async def change(
        self,
        conversation: str,
        decide: Callable[["Transaction"], Awaitable[T]],
        tx: "Transaction | None" = None,
    ) -> tuple["Transaction", T]:
        """Decide and commit, afresh after each conflict. A `tx` at hand saves the first read."""
        attempt = 0
        while True:
            if tx is None or attempt:
                tx = await self.open(conversation, attempt)
            result = await decide(tx)
            if await tx.commit():
                return tx, result
            attempt += 1

    async def file(self, id: str) -> CaseFile:
        """The file of a case, by its own id or that of one of its plans or actions."""
        key = case_key(case_of(check_id("id", id)))
        [stored] = await self.store.read([key])
        if stored is None:
            raise NotFound(f"There is no plan or action {id!r}. Check the id and the store.")
        return load(CaseFile, key, stored.body)

    async def snapshot(self, name: str, since: float) -> list[Listed]:
        """A list as of one moment. Read in pages, a record that moved could be missed."""
        limit = PAGE
        while len(found := await self.store.scan(name, limit=limit, after=(since, ""))) == limit:
            limit *= 8
        return found

    async def listed(self, name: str, until: float | None = None) -> AsyncIterator[Listed]:
        after = None
        while True:
            page = await self.store.scan(name, limit=PAGE, after=after, until=until)
            for item in page:
                yield item
            if len(page) < PAGE:
                return
            after = page[-1].score, page[-1].key

    async def rows(self, conversation: str, after: int = 0) -> AsyncIterator[Row]:
        while True:
            page = await self.store.rows(conversation, after, PAGE)
            for row in page:
                yield row
            if len(page) < PAGE:
                return
            after = page[-1].seq

    async def entries(self, conversation: str, after: int, limit: int) -> list[Entry]:
        entries: list[Entry] = []
        for row in await self.store.rows(conversation, after, limit):
            entries += journal.unseal(conversation, row.envelope, row.payload, row.hash)
            if entries[-1].seq >= after + limit:
                break
        return [entry for entry in entries if after < entry.seq <= after + limit]


def case_of(id: str) -> str:
    """A plan's id is `CASE-n`, and an action's is `CASE-n-m`."""
    return id.partition("-")[0]


class Transaction(Struct):
    ledger: Ledger
    settings: Settings
    record: Conversation
    version: int
    now: float
    seen: str | None = None
    """The case that has already taken this message id."""
    unheard: bool = False
    """No customer is waiting on this call, so what is said must go to `on_turn`."""
    held: tuple[Resource, int] | None = None
    """The resource as the last claim wrote it, which saves reading it again to release it."""
    bound: Bound | None = None
    """The one call of an `invoke` that begins here, which saves validating it again."""
    tail: list[Row] | None = None
    """The rows behind the model's history, once it has been asked for."""
    headings: list[Heading] = []
    payloads: list[Mapping[str, Any]] = []
    """The entries to journal: the parts that last, and those that can be erased."""
    writes: dict[str, Write] = {}
    changed: bool = False
    """Set it for a change that journals nothing."""
    remove: Literal["payloads", "rows"] | None = None
    on_commit: Callable[[], None] | None = None
    _spoke: dict[str, Case] = {}

    async def case(self, id: str) -> Case:
        """A case of this conversation, brought back from its file if it has settled."""
        wanted = case_of(id)
        for case in self.record.cases:
            if case.id == wanted:
                return case
        if (filed := self.record.settled) and filed.id == wanted:
            self.record.settled = None
        else:
            filed = (await self.ledger.file(wanted)).case
        if filed is None:
            raise StoreError(f"The case {wanted!r} is missing. Restore the store from a backup.")
        self.record.cases.append(filed)
        return filed

    async def read_tail(self, after: int) -> list[Row]:
        record = self.record
        self.tail = self.ledger.tails.get(record)
        if self.tail is None and after < record.seq:
            rows = await self.ledger.store.rows(record.id, after, record.seq - after)
            self.tail = [row for row in rows if row.seq <= record.seq]
        return self.tail or []

    def start_case(self) -> Case:
        case = Case(os.urandom(10).hex())
        self.record.cases.append(case)
        return case

    def write(
        self, key: str, record: object, expect: int | None = None, lists: Mapping[str, float] = {}
    ) -> None:
        """Write another record in the same commit. None deletes it."""
        self.writes[key] = Write(key, expect, None if record is None else dump(record), lists)

    def log(
        self, kind: Kind, case: Case | None, detail: dict[str, Any], payload: Mapping[str, Any] = {}
    ) -> None:
        self.headings.append(
            (kind, case.id, case.state, detail) if case else (kind, None, None, detail)
        )
        self.payloads.append(payload)

    def move(self, case: Case, to: State, outcome: Outcome | None = None) -> None:
        source = case.state
        if (source, to) not in MOVES:
            raise RuntimeError(f"The table has no move from {source} to {to}.")
        case.state, case.outcome = to, outcome
        self.log("move", case, {"source": source, "move": MOVES[source, to], "outcome": outcome})

    def attend(self, case: Case) -> None:
        """Begin a new turn of this case: what it last said is no longer its present word."""
        if case.id not in self._spoke:
            self._spoke[case.id] = case
            case.said = []
        self.record.latest = case.id

    def post(self, case: Case, author: Author, text: str, **detail: Any) -> None:
        self.attend(case)
        case.said.append(Message(text, author))
        self.record.asking = None
        if author is Author.RUNTIME and not case.plans:  # So that its reference can be looked up.
            self.write(case_key(case.id), CaseFile(self.record.id))
        self.log("message", case, {"author": author, **detail}, {"text": text})

    def words(self, case: Case, key: str, **values: str) -> str:
        return self.ledger.language.say(key, reference=case.id, **values)

    def say(self, case: Case, key: str, **values: str) -> None:
        self.post(case, Author.RUNTIME, self.words(case, key, **values))

    def turn(self, case: Case, usage: Usage | None = None) -> Turn:
        messages = case.said.copy()
        if case.silent:
            messages.append(Message(self.words(case, "under_way"), Author.RUNTIME))
        return Turn(
            self.record.id,
            self.record.user,
            case.id,
            case.state,
            messages,
            case.slots.copy(),
            case.plan.public() if case.plan else None,
            case.waiting_for,
            case.outcome,
            usage or Usage(),
        )

    def promise_outcome(self, case: Case) -> None:
        """Before answering "under way" for another call, whose own answer may reach nobody.

        That call's worker may be dead with its last commit on its way. This one then conflicts.
        """
        if case.silent and self.record.notifies and not (case.awaited or self.unheard):
            case.awaited = self.changed = True

    def notify(self, case: Case) -> None:
        """Keep the case's present turn for `on_turn`."""
        if self.record.notifies and case.said:
            # This worker delivers it next, if it can. The sweep does, should this worker die first.
            due = self.now + (self.settings.retry.total_seconds() if self.ledger.notifies else 0)
            self.record.outbox.append(Notice(self.record.seq, self.turn(case), due))
            self.changed = True

    async def commit(self) -> bool:
        """False if the conversation, or a record that a decision rested on, has changed since."""
        if not (self.headings or self.writes or self.changed):
            return True
        commit = self._assemble()
        if not await self._send(commit):
            return False
        if self.tail is not None or self.remove:
            self.ledger.tails.keep(self.record, [*(self.tail or ()), *commit.rows])
            self.tail = None
        telemetry.count(self.headings)
        self.version += 1
        self.headings, self.payloads, self.writes, self._spoke = [], [], {}, {}
        self.changed, self.remove = False, None
        if self.on_commit:
            self.on_commit()
        return True

    async def _send(self, commit: Commit) -> bool:
        store, failures = self.ledger.store, 0
        while True:
            try:
                if await store.commit(commit):
                    return True
                if not commit.rows:
                    return False
                # What moved the version may be this very commit, sent before, its answer lost.
                [mine] = commit.rows
                found = await store.rows(commit.journal, mine.seq - 1, 1)
                return bool(found) and found[0].hash == mine.hash
            except StoreUnavailable:
                if failures == len(RESEND_PAUSES):
                    raise
            await asyncio.sleep(RESEND_PAUSES[failures])
            failures += 1

    def _assemble(self) -> Commit:
        record, rows = self.record, []
        if self.headings:
            record.seq += len(self.headings)
            envelope, payload = journal.seal(self.headings, self.payloads, record.seq, self.now)
            record.head = journal.link(record.head or record.id, envelope)
            record.updated = self.now
            rows.append(Row(record.seq, envelope, payload, record.head))
        if self.unheard:
            for case in self._spoke.values():
                self.notify(case)
        file_away(record, self.writes, at_once=self.remove is not None)
        key = conversation_key(record.id)
        own = self.writes.pop(key, None) or Write(
            key, self.version, dump(record), lists_of(record, self.now)
        )
        return Commit(record.id, [own, *self.writes.values()], rows, self.remove)
