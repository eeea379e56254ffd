"""Group commit: calls that arrive while one batch is under way travel together in the next.

A call that is alone goes at once, in its caller's task. A batch runs in a task of its own, so a
caller that is cancelled leaves the others as they were. Each event loop has its own queue, and
nothing is kept for a loop that has no call under way.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from agent_runtime.core.errors import StoreError, StoreUnavailable

Request = TypeVar("Request")
Answer = TypeVar("Answer")
Send = Callable[[list[Request]], Awaitable[Sequence[Answer]]]
Calls = list[tuple[Request, asyncio.Future[Answer]]]

LARGEST = 64
NOT_UNICODE = "The text is not Unicode."


class Batches(Generic[Request, Answer]):
    def __init__(self) -> None:
        self._waiting: dict[asyncio.AbstractEventLoop, Calls[Request, Answer]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def ask(self, send: Send[Request, Answer], request: Request) -> Answer:
        """`send` answers a batch in order, and is the same on every call.

        If it raises a StoreError other than StoreUnavailable, it must have applied nothing.
        It is not kept, so that a store that nobody closed is freed as soon as it is dropped.
        """
        loop = asyncio.get_running_loop()
        if loop in self._waiting:
            answer: asyncio.Future[Answer] = loop.create_future()
            self._waiting[loop].append((request, answer))
            return await answer
        waiting = self._waiting[loop] = []
        try:
            return (await send([request]))[0]
        except UnicodeEncodeError:
            raise StoreError(NOT_UNICODE) from None
        except StoreUnavailable as error:
            _fail(waiting, error)
            raise
        finally:
            if waiting and not loop.is_closed() and not all(each.done() for _, each in waiting):
                self._hand_over(loop, send, waiting)
            else:
                del self._waiting[loop]

    def _hand_over(
        self,
        loop: asyncio.AbstractEventLoop,
        send: Send[Request, Answer],
        waiting: Calls[Request, Answer],
    ) -> None:
        def finished(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            # Callers are left only if the task was cancelled, as when its loop shuts down.
            if self._waiting.get(loop) is waiting:
                del self._waiting[loop]
                _fail(waiting, StoreUnavailable("The store's call was cancelled. Send it again."))

        task = loop.create_task(self._drain(loop, send, waiting))
        self._tasks.add(task)
        task.add_done_callback(finished)

    async def _drain(
        self,
        loop: asyncio.AbstractEventLoop,
        send: Send[Request, Answer],
        waiting: Calls[Request, Answer],
    ) -> None:
        while waiting:
            batch = waiting[:LARGEST]
            try:
                await self._answer(send, batch)
            except Exception as error:
                # The whole queue hears at once. Otherwise each batch would sit out its own timeout.
                _fail(waiting, error)
                break
            del waiting[: len(batch)]
        del self._waiting[loop]

    async def _answer(self, send: Send[Request, Answer], batch: Calls[Request, Answer]) -> None:
        batch = [call for call in batch if not call[1].done()]
        if not batch:
            return
        try:
            answers = await send([request for request, _ in batch])
        except StoreUnavailable:
            raise
        except (StoreError, UnicodeEncodeError) as error:
            if len(batch) == 1:
                reason = str(error) if isinstance(error, StoreError) else NOT_UNICODE
                _fail(batch, StoreError(reason))
                return
            # One bad request must not take its neighbours with it.
            for call in batch:
                await self._answer(send, [call])
            return
        for (_, caller), answer in zip(batch, answers, strict=True):
            if not caller.done():
                caller.set_result(answer)


def _fail(calls: Calls[Request, Answer], error: Exception) -> None:
    for _, answer in calls:
        if not answer.done():
            answer.set_exception(error)
