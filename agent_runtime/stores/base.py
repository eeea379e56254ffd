"""What a store does: versioned records, sorted lists of them, and append-only journals.

A store holds no business logic and never looks inside a body. It may be called from any thread
and any event loop, connects on first use, and raises `StoreUnavailable` when it gets no answer.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from agent_runtime.core.errors import ConfigError

FORMAT = 1
"""The stored format. A store that was written under a newer one is refused."""

DUE, INBOX, RECENT = "due", "inbox", "recent"
"""The lists that all records share. A record can be on these and on at most one other."""

NEVER = 1e18
"""A score above every time."""


class Stored(Struct, frozen=True, gc=False):
    version: int
    """1 after the first write, and one more after each."""
    body: str


class Listed(Struct, gc=False):
    score: float
    key: str
    body: str


class Write(Struct, gc=False):
    key: str
    expect: int | None
    """The version that the record must have: 0 for "absent", None for "any"."""
    body: str | None
    """None deletes the record."""
    lists: Mapping[str, float] = {}
    """Every list that the record is on from now, with its score there."""


class Row(Struct, array_like=True, gc=False):
    seq: int
    """Rising, with gaps. The committer numbers them, under a record's version."""
    envelope: str
    payload: str | None
    hash: str


class Commit(Struct, gc=False):
    journal: str
    writes: Sequence[Write]
    """At least one, and no key twice."""
    rows: Sequence[Row] = ()
    remove: Literal["payloads", "rows"] | None = None
    """What to take out of the journal before `rows` are appended."""


class Store(Protocol):
    async def read(self, keys: Sequence[str]) -> list[Stored | None]:
        """The records under `keys`, in that order, as of one moment."""

    async def rows(self, journal: str, after: int, limit: int) -> list[Row]:
        """Up to `limit` rows whose `seq` is above `after`, in order."""

    async def scan(
        self,
        name: str,
        *,
        limit: int,
        after: tuple[float, str] | None = None,
        until: float | None = None,
        reverse: bool = False,
    ) -> list[Listed]:
        """Up to `limit` records of a list, ordered by (score, key), keys compared as UTF-8.

        `after` is the (score, key) to go on from, itself left out, and `until` is the last score
        to include. Both follow the direction of the scan.
        """

    async def commit(self, commit: Commit) -> bool:
        """Apply all of it durably, or, where an expected version does not hold, none: False.

        Sending a commit twice is safe, because its first write always expects a version.
        """

    async def close(self) -> None:
        """Release connections and threads. The next call opens them again."""


class Server:
    """A store on a server, which sets itself up on first use unless it `must_exist`."""

    must_exist = False

    def check_may_create(self) -> None:
        if self.must_exist:
            raise ConfigError(
                "No agent has used the store at this URL. "
                "Run this with the settings that the agent runs with."
            )
