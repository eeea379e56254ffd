"""One message of a conversation at a time, within a worker. Between workers, versions do it."""

import asyncio

from msgspec import Struct


class Place(Struct, eq=False):
    lines: dict[object, list["Place"]]
    key: object
    called: asyncio.Future[None] | None
    """Done when those ahead have left. None if there were none."""
    left: bool = False

    def leave(self) -> None:
        if self.left:
            return
        self.left, line = True, self.lines[self.key]
        line.remove(self)
        if not line:
            del self.lines[self.key]
        elif (called := line[0].called) and not called.done():
            called.set_result(None)


def join(lines: dict[object, list[Place]], conversation: str) -> Place:
    loop = asyncio.get_running_loop()
    key = loop, conversation
    line = lines.setdefault(key, [])
    place = Place(lines, key, loop.create_future() if line else None)
    line.append(place)
    return place
