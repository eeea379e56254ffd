"""Hands `on_turn` the turns that the customer did not start, in order and at least once."""

import asyncio
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agent_runtime.core.records import Notice
from agent_runtime.core.turns import Turn
from agent_runtime.gate.hooks import call
from agent_runtime.runtime.ledger import Ledger, Transaction
from agent_runtime.runtime.tasks import log

TIMEOUT = 30


@dataclass(slots=True)
class Outbox:
    ledger: Ledger
    on_turn: Callable[[Turn], Any] | None
    _delivering: set[str] = field(default_factory=set)

    async def announce(self, conversation: str, case_id: str) -> None:
        """Send a case's present turn this way, because the caller left before it had it."""

        async def keep(tx: Transaction) -> None:
            tx.notify(await tx.case(case_id))

        tx, _ = await self.ledger.change(conversation, keep)
        await self.deliver(tx)

    async def deliver(self, tx: Transaction) -> None:
        """Deliver what a committed transaction holds. A turn is forgotten only once taken."""
        conversation = tx.record.id
        # Whoever is delivering will find the new turns too. That may be `on_turn`'s own caller.
        if self.on_turn is None or conversation in self._delivering:
            return
        self._delivering.add(conversation)
        try:
            taken = True
            while taken and tx.record.outbox:
                notice = tx.record.outbox[0]
                taken = await _offer(self.on_turn, notice.turn)
                tx, _ = await self.ledger.change(conversation, partial(_mark, notice, taken), tx)
        finally:
            self._delivering.discard(conversation)


async def _offer(on_turn: Callable[[Turn], Any], turn: Turn) -> bool:
    try:
        async with asyncio.timeout(TIMEOUT):
            await call(on_turn, deepcopy(turn))  # The turn shares its parts with the record.
    except Exception as error:
        log.warning("on_turn raised %s, and is tried again.", type(error).__name__)
        return False
    return True


async def _mark(notice: Notice, taken: bool, tx: Transaction) -> None:
    record, tx.changed = tx.record, True
    if taken:
        sent = notice.seq, notice.turn.reference
        record.outbox = [each for each in record.outbox if (each.seq, each.turn.reference) != sent]
        return
    due = tx.now + (tx.settings.pause(notice.failures - 1) if notice.failures else 0)
    for each in record.outbox:
        each.due, each.failures = due, each.failures + 1
