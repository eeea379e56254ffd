"""Forgetting: erasing a customer, and pruning old conversations.

Neither touches a resource's record, a used `invoke` key or anything in doubt, so neither can let
an action run twice.
"""

from contextlib import suppress
from functools import partial

from msgspec import Struct

from agent_runtime.core import journal
from agent_runtime.core.errors import NotFound
from agent_runtime.core.records import Case, Conversation, Deed, load
from agent_runtime.core.states import COLLECT, FINAL, Outcome
from agent_runtime.runtime import cases
from agent_runtime.runtime.claims import deed_key
from agent_runtime.runtime.filing import case_key, conversation_key, conversations_of, message_key
from agent_runtime.runtime.ledger import Ledger, Transaction
from agent_runtime.runtime.looks import history_of
from agent_runtime.stores.base import RECENT, Commit, Write

PRUNED = "pruned"


async def erase(ledger: Ledger, user: str) -> bool:
    """False if a conversation has an action in doubt: the sweep erases it once that is settled."""
    done = True
    async for item in ledger.listed(conversations_of(user)):
        tx, _ = await ledger.change(load(Conversation, item.key, item.body).id, _begin_erasure)
        done &= not tx.record.erasing
    return done


async def _begin_erasure(tx: Transaction) -> None:
    for case in tx.record.cases:
        if case.plan and case.state not in FINAL and not case.troubled:
            cases.end(tx, case, Outcome.DECLINED)
    if not any(case.troubled for case in tx.record.cases):  # Or staff go on until it can be done.
        for case in tx.record.cases:
            case.handed_off = None
    tx.record.erasing = tx.changed = True
    await finish_erasure(tx)


async def finish_erasure(tx: Transaction) -> None:
    record = tx.record
    if not (record.erasing and record.erasable):
        return
    for case in record.cases:
        if case.state not in FINAL:
            cases.close(tx, case, Outcome.DECLINED)
    contents = await _contents(tx)
    for id in contents.cases:
        _blank(await tx.case(id))
    await _blank_deeds(tx, contents.actions)
    tx.log("erased", None, {})
    tx.payloads = [{}] * len(tx.headings)
    tx.remove = "payloads"
    record.done, record.outbox, record.summary, record.asking = [], [], "", None
    record.window = record.erased = record.seq + len(tx.headings)
    record.erasing = record.anonymous = False


async def _blank_deeds(tx: Transaction, action_ids: set[str]) -> None:
    """They stay, without arguments, so that a rule that would have counted them escalates."""
    keys = [deed_key(id) for id in action_ids]
    for key, stored in zip(keys, await tx.ledger.store.read(keys) if keys else [], strict=True):
        if stored:
            deed = load(Deed, key, stored.body)
            deed.args = None
            tx.write(key, deed, None, {history_of(tx.record.owner): deed.at})


def _blank(case: Case) -> None:
    case.erased, case.slots, case.said = True, {}, []
    if case.plan:
        case.plan.approved = []
    for action in case.actions:
        action.args, action.line, action.finding = {}, "", ""
        action.given = action.result = action.receipt = None


class _Contents(Struct):
    """The ids of a conversation's cases, claimed actions and messages."""

    cases: set[str] = set()
    actions: set[str] = set()
    messages: set[str] = set()
    doubted: bool = False
    """Something other than its tool has spoken for an action."""


async def _contents(tx: Transaction) -> _Contents:
    conversation, found = tx.record.id, _Contents()
    async for row in tx.ledger.rows(conversation):
        if row.seq > tx.record.seq:
            break  # Newer than the record, so this commit will conflict anyway.
        for entry in journal.unseal(conversation, row.envelope, None, row.hash):
            if entry.case:
                found.cases.add(entry.case)
            if entry.kind == "action":
                found.actions.add(entry.detail["action"])
                found.doubted |= entry.detail.get("by") not in (None, "tool")
            if id := entry.detail.get("message_id"):
                found.messages.add(id)
    return found


async def prune(ledger: Ledger, before: float) -> int:
    pruned = 0
    async for item in ledger.listed(RECENT, until=before):
        record = load(Conversation, item.key, item.body)
        if _idle(record, before):
            if not pruned:
                await _mark_pruned(ledger, before)
            with suppress(NotFound):  # Another worker has pruned it.
                pruned += (await ledger.change(record.id, partial(_prune_one, before)))[1]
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
    finished = all(case.state is COLLECT for case in record.cases)
    return finished and not record.outbox and record.updated <= before


async def _prune_one(before: float, tx: Transaction) -> bool:
    record = tx.record
    if not _idle(record, before):
        return False
    contents = await _contents(tx)
    if contents.doubted and tx.now - record.updated < tx.settings.late_result.total_seconds():
        return False  # A call that timed out may still answer, against how it was settled.
    for id in contents.cases:
        tx.write(case_key(id), None)
    for id in contents.messages:
        tx.write(message_key(record.id, id), None)
    await _blank_deeds(tx, contents.actions)
    # A stub stays: its version must never repeat, and a key of `invoke` is used for ever.
    tx.write(
        conversation_key(record.id),
        Conversation(record.id, None, invoked=record.invoked),
        tx.version,
    )
    tx.remove, record.settled = "rows", None
    return True
