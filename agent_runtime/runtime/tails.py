"""The journal rows behind the model's history, kept so that the next turn need not read them.

They are used only while they end in the hash that the conversation's record holds. So whatever
another worker has written, erased or pruned, they are either exactly the store's or ignored.
"""

from collections import OrderedDict
from collections.abc import Sequence

from agent_runtime.core.records import Conversation
from agent_runtime.stores.base import Row

CONVERSATIONS = 1_000
CHARACTERS = 50_000
"""For each conversation. A longer tail is read each time."""


class Tails:
    def __init__(self) -> None:
        self._kept: OrderedDict[str, list[Row]] = OrderedDict()

    def get(self, record: Conversation) -> list[Row] | None:
        if not record.head:
            return []
        rows = self._kept.get(record.id)
        return rows if rows and rows[-1].hash == record.head else None

    def keep(self, record: Conversation, rows: Sequence[Row]) -> None:
        """`rows` reach from the record's window, or before it, to its head."""
        self._kept.pop(record.id, None)
        wanted, size = [], 0
        for row in rows:
            if row.seq > record.window:
                wanted.append(row)
                size += len(row.envelope) + len(row.payload or "")
        if wanted and size <= CHARACTERS:
            self._kept[record.id] = wanted
            if len(self._kept) > CONVERSATIONS:
                self._kept.popitem(last=False)
