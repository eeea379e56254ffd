"""Work that goes on when its caller is gone, and that a clean shutdown waits for."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

log = logging.getLogger("agent_runtime")


class Tasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        self._late: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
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

    async def finish(self, grace: float) -> None:
        """Wait for this loop's work, and give what is overdue `grace` seconds more."""
        while running := self._mine(self._running):
            await asyncio.wait(running, timeout=0.05)  # One of them may fall overdue meanwhile.
        if late := self._mine(self._late):
            await asyncio.wait(late, timeout=grace)
            for task in late:
                task.cancel()
            await asyncio.wait(late, timeout=grace)

    @staticmethod
    def _mine(tasks: set[asyncio.Task[Any]]) -> list[asyncio.Task[Any]]:
        loop, me = asyncio.get_running_loop(), asyncio.current_task()
        return [task for task in tuple(tasks) if task.get_loop() is loop and task is not me]
