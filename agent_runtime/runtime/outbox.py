"""Hands `on_turn` the turns that the customer did not start, in order and at least once."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

from agent_runtime.core.turns import Turn
from agent_runtime.gate.hooks import call
from agent_runtime.runtime.ledger import Ledger, Transaction
from agent_runtime.runtime.tasks import log


@dataclass(slots=True)
class Outbox:
    ledger: Ledger
    on_turn: Callable[[Turn], Any] | None

    async def deliver(self, tx: Transaction) -> None:
        """Deliver what a committed transaction holds. A turn is forgotten only once taken."""
        taken, failed = [], None
        for notice in tx.record.outbox:
            try:
                async with asyncio.timeout(self.ledger.settings.lease_margin.total_seconds()):
                    if self.on_turn is None:
                        raise LookupError
                    await call(self.on_turn, notice.turn)
            except Exception as error:
                log.warning("on_turn failed with %s, and is tried again.", type(error).__name__)
                failed = notice
                break
            taken.append((notice.seq, notice.turn.reference))
        for attempt in count():
            if attempt:
                tx = await self.ledger.open(tx.record.id, attempt)
            left = [n for n in tx.record.outbox if (n.seq, n.turn.reference) not in taken]
            if failed:
                pause = tx.settings.pause(failed.failures - 1) if failed.failures else 0
                for notice in left:
                    notice.due, notice.failures = tx.now + pause, notice.failures + 1
            tx.record.outbox, tx.changed = left, True
            if await tx.commit():
                return
