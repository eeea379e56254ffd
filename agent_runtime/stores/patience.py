"""One timer for all the calls on a connection. Setting one for each costs as much as a call."""

import asyncio
from collections.abc import Callable
from math import inf


class Patience:
    """Calls `give_up` if `seconds` pass between a `begin` and its `end`."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, seconds: float, give_up: Callable[[], object]
    ) -> None:
        self._loop, self._seconds, self._give_up = loop, seconds, give_up
        self._deadline: float | None = None
        self._ended = -inf
        self._ticking = self.exhausted = False

    def begin(self) -> None:
        self._deadline = self._loop.time() + self._seconds
        if not self._ticking:
            self._check()

    def end(self) -> None:
        self._deadline, self._ended = None, self._loop.time()

    @property
    def just_answered(self) -> bool:
        """Then there is no need to check that the server is still there."""
        return self._loop.time() - self._ended < 0.001 and not self.exhausted

    def _check(self) -> None:
        self._ticking = False
        if self._deadline is None:
            return
        if self._loop.time() < self._deadline:
            self._ticking = True
            self._loop.call_at(self._deadline, self._check)
        else:
            self.exhausted = True
            self._give_up()
