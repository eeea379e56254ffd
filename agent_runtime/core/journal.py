"""The journal's entries and their hash chain.

An entry is a lasting envelope and a payload that can be erased. The envelope holds a digest of the
salted payload, and each hash covers the envelope and the hash before it, so the chain still
verifies after an erasure and gives no way to guess what was erased.
"""

import os
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any, Literal

from pydantic_core import from_json, to_json

from agent_runtime.core.errors import StoreError
from agent_runtime.core.records import load
from agent_runtime.core.states import State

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

Draft = tuple[Kind, str | None, State | None, dict[str, Any], dict[str, Any]]
"""An entry before it is numbered: kind, case, state, detail and payload."""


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


@dataclass(slots=True)
class _Envelope:
    seq: int
    at: float
    kind: Kind
    case: str | None
    state: State | None
    detail: dict[str, Any]
    digest: str


def link(previous: str, envelope: str) -> str:
    """An entry's hash. Before the first entry stands the conversation's id."""
    return sha256((previous + envelope).encode()).hexdigest()


def _digest(payload: bytes) -> str:
    return sha256(payload).hexdigest()[:32]


def seal(draft: Draft, seq: int, at: float) -> tuple[str, str]:
    """The envelope and the payload, as they are stored."""
    kind, case, state, detail, payload = draft
    # Every entry is salted, so no two workers ever write the same hash.
    stored = to_json([os.urandom(12).hex(), payload])
    envelope = {
        "seq": seq,
        "at": at,
        "kind": kind,
        "case": case,
        "state": state,
        "detail": detail,
        "digest": _digest(stored),
    }
    return to_json(envelope).decode(), stored.decode()


def unseal(conversation: str, envelope: str, payload: str | None, hash: str) -> Entry:
    head = load(_Envelope, f"journal:{conversation}", envelope)
    body = None if payload is None else open_payload(conversation, payload)
    at = datetime.fromtimestamp(head.at, UTC)
    return Entry(
        conversation, head.seq, at, head.kind, head.case, head.state, head.detail, body, hash
    )


def open_payload(conversation: str, payload: str) -> dict[str, Any]:
    try:
        _salt, body = from_json(payload)
        return dict(body)
    except (ValueError, TypeError):
        raise StoreError(
            f"An entry in the journal of {conversation!r} cannot be read. Verify it to find which."
        ) from None


@dataclass(slots=True)
class Verification:
    """A journal's chain, checked one entry at a time."""

    conversation: str
    entries: int = 0
    head: str = ""
    """The last hash. Keep it elsewhere, and a later check can tell that the tail was cut off."""
    problem: str | None = None
    _missing: int | None = field(default=None, repr=False)

    @property
    def ok(self) -> bool:
        return self.problem is None

    def add(self, seq: int, kind: str, envelope: str, payload: str | None, hash: str) -> None:
        expected = self.entries + 1
        if seq != expected:
            self.problem = f"Entry {expected} was removed."
        elif hash != link(self.head or self.conversation, envelope):
            self.problem = f"Entry {seq} was edited or moved."
        else:
            self._check(seq, kind, from_json(envelope), payload)
        self.entries, self.head = expected, hash

    def _check(self, seq: int, kind: str, head: dict[str, Any], payload: str | None) -> None:
        if head["kind"] != kind or (payload and _digest(payload.encode()) != head["digest"]):
            self.problem = f"The contents of entry {seq} were edited."
        elif kind == "erased":
            self._missing = None
        elif not payload:
            self._missing = self._missing or seq

    def finish(self) -> None:
        if self.ok and self._missing:
            self.problem = f"The contents of entry {self._missing} are gone without an erasure."
