"""Forgetting: erasing a customer, and pruning old conversations.

Neither touches a resource's record, a used `invoke` key or anything in doubt, so neither can let
an action run twice.
"""

from itertools import count

from agent_runtime.core import journal
from agent_runtime.core.records import Case, Conversation, Deed, dump, load
from agent_runtime.core.states import FINAL, Outcome, State
from agent_runtime.runtime import cases
from agent_runtime.runtime.claims import deed_key
from agent_runtime.runtime.gate import history_of
from agent_runtime.runtime.ledger import (
    Ledger,
    Transaction,
    case_key,
    conversation_key,
    conversations_of,
    message_key,
)
from agent_runtime.stores.base import RECENT, Commit, Write

PRUNED = "pruned"


async def erase(ledger: Ledger, user: str) -> bool:
    """False if a conversation has an action in doubt: the sweep erases it once that is settled."""
    done = True
    async for item in ledger.listed(conversations_of(user)):
        done &= await erase_conversation(ledger, load(Conversation, item.key, item.body).id)
    return done


async def erase_conversation(ledger: Ledger, conversation: str) -> bool:
    attempt = 0
    while True:
        tx = await ledger.open(conversation, attempt)
        record = tx.record
        waits = any(case.troubled for case in record.cases)
        for case in record.cases:
            if case.state not in FINAL and not case.troubled and (case.plan or not waits):
                cases.close(tx, case, Outcome.DECLINED)
        tx.changed, record.erasing = record.erasing != waits, waits
        if not waits:
            await _scrub(tx)
        if await tx.commit():
            return not waits
        attempt += 1


async def _scrub(tx: Transaction) -> None:
    record = tx.record
    case_ids, action_ids, _ = await _contents(tx)
    for id in case_ids:
        _blank(await tx.case(id))
    keys = [deed_key(id) for id in action_ids]
    for key, stored in zip(keys, await tx.ledger.store.read(keys) if keys else [], strict=True):
        if stored:
            deed = load(Deed, key, stored.body)
            deed.args = None
            tx.write(key, deed, None, {history_of(record.owner): deed.at})
    tx.drafts.append(("erased", None, None, {}, {}))
    tx.remove = "payloads"
    record.done, record.outbox, record.summary, record.asking = [], [], "", None
    record.window = record.seq


def _blank(case: Case) -> None:
    case.erased, case.slots, case.said, case.handed_off = True, {}, [], None
    if case.plan:
        case.plan.approved = []
    for action in case.actions:
        action.args, action.line, action.finding = {}, "", ""
        action.given = action.result = action.receipt = None


async def _contents(tx: Transaction) -> tuple[set[str], set[str], set[str]]:
    """The ids of a conversation's cases, claimed actions and messages, from its journal."""
    conversation = tx.record.id
    found: tuple[set[str], set[str], set[str]] = set(), set(), set()
    async for row in tx.ledger.rows(conversation):
        if row.seq > tx.record.seq:
            break  # Newer than the record, so this commit will conflict anyway.
        for entry in journal.unseal(conversation, row.envelope, None, row.hash):
            if entry.case:
                found[0].add(entry.case)
            if entry.kind == "action":
                found[1].add(entry.detail["action"])
            if id := entry.detail.get("message_id"):
                found[2].add(id)
    return found


async def prune(ledger: Ledger, before: float) -> int:
    pruned = 0
    async for item in ledger.listed(RECENT, until=before):
        record = load(Conversation, item.key, item.body)
        if _idle(record, before):
            if not pruned:
                await _mark_pruned(ledger, before)
            pruned += await _prune_one(ledger, record.id, before)
    return pruned


async def pruned_until(ledger: Ledger) -> float | None:
    [stored] = await ledger.store.read([PRUNED])
    return float(stored.body) if stored else None


async def _mark_pruned(ledger: Ledger, before: float) -> None:
    """So that a backtest knows which history it cannot rebuild."""
    while True:
        [stored] = await ledger.store.read([PRUNED])
        if stored and float(stored.body) >= before:
            return
        mark = Write(PRUNED, stored.version if stored else 0, repr(before))
        await ledger.store.commit(Commit(PRUNED, [mark]))


def _idle(record: Conversation, before: float) -> bool:
    finished = all(case.state is State.COLLECT for case in record.cases)
    return finished and not record.outbox and record.updated <= before


async def _prune_one(ledger: Ledger, conversation: str, before: float) -> bool:
    for attempt in count():
        tx = await ledger.open_or_start(conversation, None, attempt)
        record = tx.record
        if not tx.version or not _idle(record, before):
            break
        case_ids, action_ids, message_ids = await _contents(tx)
        messages = (message_key(conversation, id) for id in message_ids)
        for key in (*map(case_key, case_ids), *map(deed_key, action_ids), *messages):
            tx.write(key, None)
        # A key of `invoke` stays used for ever.
        used = dump(Conversation(conversation, None, invoked=record.invoked))
        key = conversation_key(conversation)
        tx.writes[key] = Write(key, tx.version, used if record.invoked else None)
        tx.remove = "rows"
        if await tx.commit():
            return True
    return False
