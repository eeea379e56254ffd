"""One message of a conversation at a time, within a worker. Between workers, versions do it."""

import asyncio
from collections import deque


class Place:
    def __init__(self, lines: dict[object, deque["Place"]], conversation: str) -> None:
        loop = asyncio.get_running_loop()
        self._lines, self._key = lines, (loop, conversation)
        self._line = lines.setdefault(self._key, deque())
        self.called: asyncio.Future[None] | None = loop.create_future() if self._line else None
        """Done when those ahead have left. None if there were none."""
        self._line.append(self)

    def leave(self) -> None:
        line = self._line
        if self not in line:
            return
        line.remove(self)
        if not line:
            del self._lines[self._key]
        elif (called := line[0].called) and not called.done():
            called.set_result(None)
