"""A time limit that costs nothing until the work first waits.

Setting and clearing a timer takes longer than a hook that answers from memory.
"""

import asyncio
from collections.abc import Coroutine, Generator
from types import coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def within(seconds: float, work: Coroutine[Any, Any, T]) -> T:
    """As `work` under `asyncio.timeout`. Only work that waits can be interrupted."""
    try:
        awaited = work.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    async with asyncio.timeout(seconds):
        return await _resume(work, awaited)


@coroutine
def _resume(work: Coroutine[Any, Any, T], awaited: Any) -> Generator[Any, None, T]:
    """What `await work` would have gone on to do."""
    try:
        while True:
            try:
                yield awaited
            except BaseException as error:
                interruption = error
            else:
                awaited = work.send(None)
                continue
            awaited = work.throw(interruption)
    except StopIteration as finished:
        result: T = finished.value
        return result
