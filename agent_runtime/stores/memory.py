"""A store that lasts as long as its process: for tests and demos. No call yields to the loop."""

import threading
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import islice
from operator import attrgetter

from msgspec.structs import replace
from sortedcontainers import SortedList

from agent_runtime.core.errors import StoreError
from agent_runtime.stores.base import Commit, Listed, Row, Stored
from agent_runtime.stores.lists import own_list

_seq = attrgetter("seq")
_ABSENT = Stored(0, "")


class MemoryStore:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._records: dict[str, Stored] = {}
        self._journals: dict[str, list[Row]] = {}
        # Records move far more often than lists are scanned, so a scan does the sorting.
        self._moved: dict[str, Mapping[str, float]] = {}
        self._places: dict[str, Mapping[str, float]] = {}
        self._lists: dict[str, SortedList[tuple[float, str]]] = {}

    async def read(self, keys: Sequence[str]) -> list[Stored | None]:
        with self._lock:
            return [*map(self._records.get, keys)]

    async def rows(self, journal: str, after: int, limit: int) -> list[Row]:
        with self._lock:
            rows = self._journals.get(journal, [])
            start = bisect_right(rows, after, key=_seq)
            return rows[start : start + limit]

    async def scan(
        self,
        name: str,
        *,
        limit: int,
        after: tuple[float, str] | None = None,
        until: float | None = None,
        reverse: bool = False,
    ) -> list[Listed]:
        with self._lock:
            while self._moved:
                self._move(*self._moved.popitem())
            members = self._lists.get(name)
            if members is None:
                return []
            low, high = (None, after) if reverse else (after, None)
            found = []
            for score, key in islice(members.irange(low, high, (False, False), reverse), limit):
                if until is not None and (score < until if reverse else score > until):
                    break
                found.append(Listed(score, key, self._records[key].body))
            return found

    async def commit(self, commit: Commit) -> bool:
        records, rows = self._records, commit.rows
        with self._lock:
            for write in commit.writes:
                if len(write.lists) > 1:
                    own_list(write.lists)
                expect = write.expect
                if expect is not None and expect != records.get(write.key, _ABSENT).version:
                    return False
            kept = None if commit.remove == "rows" else self._journals.get(commit.journal)
            if kept and rows and rows[0].seq <= kept[-1].seq:
                raise StoreError("The journal already has a row with that number.")

            for write in commit.writes:
                key = write.key
                if write.body is None:
                    records.pop(key, None)
                    self._moved[key] = {}
                else:
                    records[key] = Stored(records.get(key, _ABSENT).version + 1, write.body)
                    self._moved[key] = write.lists
            if kept:
                if commit.remove == "payloads":
                    kept[:] = [replace(row, payload=None) for row in kept]
                kept += rows
            elif rows:
                self._journals[commit.journal] = [*rows]
            else:
                self._journals.pop(commit.journal, None)
            return True

    async def close(self) -> None:
        pass

    def _move(self, key: str, lists: Mapping[str, float]) -> None:
        before = self._places.pop(key, {})
        for name, score in before.items():
            if lists.get(name) != score:
                members = self._lists[name]
                members.remove((score, key))
                if not members and name not in lists:
                    del self._lists[name]
        for name, score in lists.items():
            if before.get(name) != score:
                if name not in self._lists:
                    self._lists[name] = SortedList()
                self._lists[name].add((score, key))
        if lists:
            self._places[key] = lists
