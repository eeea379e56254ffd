"""A time limit that costs nothing until the work first waits.

Setting and clearing a timer takes longer than a hook that answers from memory.
"""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from types import coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def within(seconds: float, work: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
    """As `work` under `asyncio.timeout`, counted from when it first waits."""
    return once_waiting(work, asyncio.timeout, seconds)


async def once_waiting(
    work: Coroutine[Any, Any, T], guard: Callable[..., AbstractAsyncContextManager[Any]], *args: Any
) -> T:
    """Await `work`, inside `guard(*args)` from the moment that it first waits."""
    try:
        awaited = work.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    async with guard(*args):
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
