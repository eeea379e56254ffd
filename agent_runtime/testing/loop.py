"""An event loop whose timers cost no real time, and whose order of events is the same every run.

Time is real only while the user's own code awaits something, which may be a socket or a thread.
"""

import asyncio
import selectors
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_MOMENT = 0.1
"""Pauses shorter than this, such as a back-off, belong to the step that began them."""


class _Selector(selectors.DefaultSelector):
    loop: "SimulatedLoop"

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        loop = self.loop
        if loop.waiting_outside:
            began = time.monotonic()
            events = super().select(timeout)
            loop.elapsed += time.monotonic() - began
            return events
        if timeout is None or (timeout > _MOMENT and loop.is_over()):
            loop.stop()
        elif timeout:
            loop.elapsed += timeout + 1e-6  # Or rounding could leave the timer just out of reach.
        return []


class SimulatedLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.elapsed = 0.0
        self.waiting_outside: set[object] = set()
        self.is_over: Callable[[], bool] = lambda: True
        selector = _Selector()
        selector.loop = self
        super().__init__(selector)

    def time(self) -> float:
        return self.elapsed

    def run_until_quiet(self, is_over: Callable[[], bool] = lambda: True) -> None:
        """Skip ahead to timers until `is_over`, and stop when nothing more can run."""
        self.is_over = is_over
        self.run_forever()

    async def outside(self, work: Awaitable[T], patience: float = 1e9) -> T:
        """Await the user's code, in real time for up to `patience` seconds."""
        self.waiting_outside.add(token := object())
        timer = self.call_later(patience, self.waiting_outside.discard, token)
        try:
            return await work
        finally:
            timer.cancel()
            self.waiting_outside.discard(token)

    def run_in_executor(  # type: ignore[override]
        self, executor: object, func: Callable[..., T], *args: Any
    ) -> asyncio.Future[T]:
        """Threads would finish in any order. As in a thread, the function sees no running loop."""
        future = self.create_future()
        asyncio._set_running_loop(None)
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        finally:
            asyncio._set_running_loop(self)
        return future

    def shut_down(self) -> None:
        while tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.run_until_quiet()
        self.close()


def off_loop(function: Callable[[], T]) -> T:
    """Call it where a loop of its own can run, so that it also works from an async test."""
    if asyncio._get_running_loop() is None:
        return function()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()
