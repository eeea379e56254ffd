"""How much one user may ask of one process."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fastapi import HTTPException

from agent_runtime.core.errors import ConfigError
from agent_runtime.server.identity import Identity


@dataclass(frozen=True, kw_only=True)
class Limits:
    body_bytes: int = 512 * 1024
    requests_per_minute: int = 600
    messages_per_minute: int = 30
    """Lower, since a message costs model calls."""
    open_feeds: int = 5
    feed_seconds: int = 300
    """Then a feed ends, so that its reader has to show their credentials again."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) is not int or value <= 0:
                raise ConfigError(f"Limits.{name} must be a positive int.")


def _too_many(detail: str, seconds: int) -> HTTPException:
    return HTTPException(429, detail, {"Retry-After": str(seconds)})


class Rate:
    """Counts in windows of a minute, so it holds no more than one minute's users."""

    def __init__(self, what: str, most: int) -> None:
        self.what, self.most = what, most
        self._ends = 0.0
        self._counts: Counter[Identity] = Counter()

    def spend(self, who: Identity) -> None:
        if (now := time.monotonic()) >= self._ends:
            self._ends, self._counts = now + 60, Counter()
        if self._counts[who] >= self.most:
            wait = int(self._ends - now) + 1
            raise _too_many(f"The limit is {self.most} {self.what} a minute. Wait {wait} s.", wait)
        self._counts[who] += 1


class Feeds:
    def __init__(self, most: int) -> None:
        self.most = most
        self._open: Counter[str] = Counter()

    @contextmanager
    def hold(self, user: str) -> Iterator[None]:
        if self._open[user] >= self.most:
            raise _too_many(f"The limit is {self.most} open feeds. Close one first.", 5)
        self._open[user] += 1
        try:
            yield
        finally:
            self._open[user] -= 1
            if not self._open[user]:
                del self._open[user]
