"""A thread that does blocking work for any event loop, one job at a time.

Unlike an executor's, a job here is never dropped when its caller is cancelled (it may be the
COMMIT of an open transaction), and the thread neither delays nor refuses work at exit.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")


class Worker:
    """Its owner calls `submit` and `stop` under a lock."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] = (
            SimpleQueue()
        )
        self._thread: threading.Thread | None = None
        self._submitted = self._finished = 0

    @property
    def idle(self) -> bool:
        return self._submitted == self._finished

    def submit(self, job: Callable[[], Result]) -> asyncio.Future[Result]:
        if self._thread is None:
            thread = threading.Thread(target=self._work, name="agent-runtime-store", daemon=True)
            thread.start()
            self._thread = thread
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._submitted += 1
        self._jobs.put((job, future))
        return future

    def stop(self, *, wait: bool = True) -> None:
        """End the thread once its jobs are done. After a wait, `submit` starts another."""
        if self._thread is not None:
            self._jobs.put(None)
            if wait:
                self._thread.join()
            self._thread = None

    def _work(self) -> None:
        while item := self._jobs.get():
            self._run(*item)
            del item

    def _run(self, job: Callable[[], Result], future: asyncio.Future[Result]) -> None:
        try:
            settle = partial(future.set_result, job())
        except Exception as error:
            settle = partial(future.set_exception, error)
        self._finished += 1
        with contextlib.suppress(RuntimeError):  # The caller's loop has closed.
            future.get_loop().call_soon_threadsafe(lambda: future.done() or settle())
