"""Work that goes on when its caller is gone, and that a clean shutdown waits for."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

log = logging.getLogger("agent_runtime")

GRACE = 5


class Tasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        self._late: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.get_running_loop().create_task(work, name="agent-runtime")
        self._running.add(task)
        task.add_done_callback(self._forget)
        return task

    def overdue(self, task: asyncio.Task[Any], patience: float) -> None:
        """Stop counting on a task: it is cancelled after `patience` seconds, or at shutdown."""
        if task in self._running:
            self._running.remove(task)
            self._late.add(task)
            timer = asyncio.get_running_loop().call_later(patience, task.cancel)
            task.add_done_callback(lambda _: timer.cancel())

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        self._late.discard(task)
        if not task.cancelled() and (error := task.exception()):
            # Only the type: an exception's text can hold a customer's.
            log.error("Background work failed with %s. The sweep takes over.", type(error).__name__)

    def on_this_thread(self) -> bool:
        with suppress(RuntimeError):
            loop = asyncio.get_running_loop()
            return any(task.get_loop() is loop for task in _others(self._running))
        return False

    async def finish(self, besides: Callable[[], object]) -> None:
        """Wait for running work, on any loop, and give what is overdue a moment more."""
        while any(task is not besides() for task in _others(self._running)):
            await asyncio.sleep(0.005)
        loop = asyncio.get_running_loop()
        if late := [task for task in _others(self._late) if task.get_loop() is loop]:
            await asyncio.wait(late, timeout=GRACE)
            for task in late:
                task.cancel()
            await asyncio.wait(late, timeout=GRACE)


def _others(tasks: set[asyncio.Task[Any]]) -> list[asyncio.Task[Any]]:
    me = asyncio.current_task()
    return [task for task in tuple(tasks) if task is not me and task.get_loop().is_running()]
