"""Blocking calls: each hands its coroutine to one background loop, so it works inside a loop too.

The loop outlives the call, so an interrupted caller never interrupts a claimed action.
"""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from agent_runtime.core.errors import AgentError

P = ParamSpec("P")
T = TypeVar("T")

_loops: dict[int, tuple[asyncio.AbstractEventLoop, threading.Thread]] = {}
_starting = threading.Lock()


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A user's function that exits fails its own call. It must not hang all later ones.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    process = os.getpid()  # A forked child has none of its parent's threads.
    with _starting:
        if process not in _loops:
            loop = asyncio.new_event_loop()
            thread = threading.Thread(target=_serve, args=[loop], name="agent-runtime", daemon=True)
            thread.start()
            _loops[process] = loop, thread
    loop, thread = _loops[process]
    if thread is threading.current_thread():
        coroutine.close()
        raise AgentError("A `_sync` call cannot be made from an async tool or hook. Await it.")
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        return future.result()
    finally:
        future.cancel()


def blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @wraps(function)
    def twin(*args: P.args, **kwargs: P.kwargs) -> T:
        return run_sync(function(*args, **kwargs))

    return twin
