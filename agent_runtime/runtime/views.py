"""Reading without changing: the inbox, the list of conversations, the journal and its chain."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from agent_runtime.core import journal
from agent_runtime.core.errors import InvalidInput
from agent_runtime.core.journal import Entry, Verification
from agent_runtime.core.records import Case, Conversation, Matter, load
from agent_runtime.core.turns import Action, Author, Escalation, Plan, Said
from agent_runtime.core.values import expect, moment
from agent_runtime.runtime.filing import conversation_key, conversations_of
from agent_runtime.runtime.ledger import PAGE, Ledger
from agent_runtime.stores.base import INBOX, RECENT, Listed

MOST = 100_000


@dataclass(slots=True)
class InboxItem:
    """Something that waits for a person. For staff only."""

    kind: Matter
    conversation: str
    user: str | None
    reference: str
    since: datetime
    plan: Plan | None
    cursor: str
    """Pass the last item's as `after=` for the next page."""
    action: Action | None = None
    """What is in doubt."""
    finding: str = ""
    """What the tool and reconciling have said of it."""
    escalations: list[Escalation] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    """By action id."""
    token: str | None = None
    """Pass it to `approve` as `seen=`."""


@dataclass(slots=True)
class Listing:
    conversation: str
    user: str | None
    updated: datetime
    reference: str | None
    """Of its latest case."""
    cursor: str


def _cursor(item: Listed) -> str:
    return f"{item.score!r}~{item.key}"


def _position(cursor: str | None) -> tuple[float, str] | None:
    if cursor is None:
        return None
    score, _, key = str(cursor).partition("~")
    try:
        if key.isprintable() and len(key) < 1000 and abs(float(score)) < 1e18:
            return float(score), key
    except ValueError:
        pass
    raise InvalidInput("That is not a cursor. Pass the `cursor` of the last item of a page.")


def _check_limit(limit: int | None) -> None:
    if limit is not None and not (isinstance(limit, int) and 0 < limit <= MOST):
        raise InvalidInput(f"`limit` must be a number from 1 to {MOST}.")


async def inbox(ledger: Ledger, limit: int | None, after: str | None) -> list[InboxItem]:
    """Oldest first. `limit` counts conversations, so that a page never splits one."""
    _check_limit(limit)
    items: list[InboxItem] = []
    position = _position(after)
    while True:
        page = await ledger.store.scan(INBOX, limit=limit or PAGE, after=position)
        for listed in page:
            record = load(Conversation, listed.key, listed.body)
            for case in record.cases:
                items += _items(record, case, _cursor(listed))
        if limit or len(page) < PAGE:
            return items
        position = page[-1].score, page[-1].key


def _items(record: Conversation, case: Case, cursor: str) -> Iterator[InboxItem]:
    plan = case.plan
    for kind, since, action in case.needs_person():
        shown = plan.public() if plan else None
        item = InboxItem(kind, record.id, record.user, case.id, moment(since), shown, cursor)
        if action:
            item.action, item.finding = action.public(), action.finding
        elif kind == "approval" and plan and (review := plan.review):
            item.escalations, item.facts, item.token = (
                review.escalations,
                review.facts,
                review.token,
            )
        yield item


async def conversations(
    ledger: Ledger, user: str | None, limit: int, after: str | None, reverse: bool
) -> list[Listing]:
    _check_limit(limit)
    name = RECENT if user is None else conversations_of(user)
    page = await ledger.store.scan(name, limit=limit, after=_position(after), reverse=reverse)
    records = [(load(Conversation, item.key, item.body), _cursor(item)) for item in page]
    return [Listing(r.id, r.user, moment(r.updated), r.latest, cursor) for r, cursor in records]


async def entries(ledger: Ledger, conversation: str, after: int, limit: int | None) -> list[Entry]:
    _check_limit(limit)
    expect("`after`", after, int, "the number of an entry", InvalidInput)
    after = min(after, 2**53)  # Past any journal, and within every store's integers.
    if after < 0:
        after = max((await ledger.open(conversation)).record.seq + after, 0)
    if limit:
        return await ledger.entries(conversation, after, limit)
    return [
        entry
        async for row in ledger.rows(conversation, after)
        for entry in journal.unseal(conversation, row.envelope, row.payload, row.hash)
        if entry.seq > after
    ]


def transcript(entries: list[Entry]) -> list[Said]:
    return [
        Said(entry.seq, entry.at, Author(entry.detail["author"]), entry.payload["text"])
        for entry in entries
        if entry.kind == "message" and entry.payload
    ]


async def verify(ledger: Ledger, conversation: str, head: str | None) -> Verification:
    key = conversation_key(conversation)
    [stored] = await ledger.store.read([key])
    # Both hashes must be in the chain. It may have grown past them.
    own_head = load(Conversation, key, stored.body).head if stored else ""
    wanted = {head, own_head} - {None, ""}
    result = Verification(conversation)
    async for row in ledger.rows(conversation):
        if result.ok:
            result.add(row.seq, row.envelope, row.payload, row.hash)
            wanted.discard(row.hash)
    result.finish()
    if result.ok and wanted:
        result.problem = f"The journal was cut off or rewritten: it ends at entry {result.entries}."
    elif result.ok and not own_head:
        if not result.entries:
            await ledger.open(conversation)  # Raises NotFound.
        result.problem = "The conversation's own record was removed."
    return result
