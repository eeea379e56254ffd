"""The journal's entries and their hash chain.

The entries of one commit are stored as one link of the chain: a lasting envelope, and a payload
that can be erased. The envelope holds a digest of the salted payload, and each hash covers the
envelope and the hash before it. So the chain still verifies after an erasure, and gives no way to
guess what was erased.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from typing import Any, Literal

from msgspec import MsgspecError
from msgspec.json import decode

from agent_runtime.core.errors import StoreError
from agent_runtime.core.records import Checked, encode, load
from agent_runtime.core.states import State
from agent_runtime.core.values import moment, sha256_of

Kind = Literal[
    "message",
    "proposal",
    "verdict",
    "lookup",
    "identified",
    "plan",
    "consent",
    "move",
    "action",
    "review",
    "summary",
    "abandoned",
    "erased",
]

Heading = tuple[Kind, str | None, State | None, dict[str, Any]]
"""What lasts of an entry: its kind, case, state and detail."""


@dataclass(slots=True)
class Entry:
    conversation: str
    seq: int
    at: datetime
    kind: Kind
    case: str | None
    state: State | None
    """The case's state once this had happened."""
    detail: dict[str, Any]
    """What lasts: ids, statuses, verdicts and counts."""
    payload: dict[str, Any] | None
    """Text, arguments, facts and results. None after an erasure."""
    hash: str
    """Of its link, which it shares with the other entries of its commit."""


class Envelope(Checked):
    seq: int
    """The number of its last entry."""
    at: float
    entries: list[Heading]
    digest: str

    @property
    def first(self) -> int:
        return self.seq - len(self.entries) + 1


def link(previous: str, envelope: str) -> str:
    """A link's hash. Before the first link stands the conversation's id."""
    return sha256_of((previous + envelope).encode())


def _digest(payload: bytes) -> str:
    return sha256_of(payload)[:32]


def seal(
    headings: list[Heading], payloads: list[Mapping[str, Any]], seq: int, at: float
) -> tuple[str, str]:
    """The envelope and the payload, as they are stored."""
    # The salt also means that no two workers ever write the same hash.
    payload = encode((os.urandom(12).hex(), *payloads))
    return encode(Envelope(seq, at, headings, _digest(payload))).decode(), payload.decode()


def read(conversation: str, envelope: str, payload: str | None) -> tuple[Envelope, list[Any]]:
    """A link's envelope, and a payload for each of its entries: None after an erasure."""
    head = load(Envelope, f"journal:{conversation}", envelope)
    if payload is None:
        return head, [None] * len(head.entries)
    try:
        if len(payloads := decode(payload)[1:]) == len(head.entries):
            return head, payloads
    except (MsgspecError, ValueError, TypeError, KeyError):
        pass
    raise StoreError(
        f"Entry {head.first} in the journal of {conversation!r} cannot be read, so nothing was "
        "run. Restore it from a backup."
    )


def unseal(conversation: str, envelope: str, payload: str | None, hash: str) -> list[Entry]:
    head, payloads = read(conversation, envelope, payload)
    at = moment(head.at)
    return [
        Entry(conversation, seq, at, *heading, body, hash)
        for seq, heading, body in zip(count(head.first), head.entries, payloads)
    ]


@dataclass(slots=True)
class Verification:
    """A journal's chain, checked one link at a time."""

    conversation: str
    entries: int = 0
    head: str = ""
    """The last hash. Keep it elsewhere, and a later check can tell that the tail was cut off."""
    problem: str | None = None
    _missing: int | None = field(default=None, repr=False)

    @property
    def ok(self) -> bool:
        return self.problem is None

    def add(self, seq: int, envelope: str, payload: str | None, hash: str) -> None:
        first = self.entries + 1
        intact = hash == link(self.head or self.conversation, envelope)
        head = decode(envelope) if intact else None
        if head is None or head["seq"] != seq:
            self.problem = (
                f"The chain breaks at entry {first}: something was edited, removed or moved."
            )
        elif payload is not None and _digest(payload.encode()) != head["digest"]:
            self.problem = f"The contents of entries {first} to {seq} were edited."
        elif any(entry[0] == "erased" for entry in head["entries"]):
            self._missing = None
        elif payload is None:
            self._missing = self._missing or first
        self.entries, self.head = seq, hash

    def finish(self) -> None:
        if self.ok and self._missing:
            self.problem = f"The contents of entry {self._missing} are gone without an erasure."
