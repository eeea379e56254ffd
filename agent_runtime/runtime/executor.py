"""The one path to a tool that changes things: commit the claim, make the call, record the result.

The three run in a task of their own, so a caller that cancels or disconnects interrupts none.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from msgspec import Struct

from agent_runtime.core.errors import StoreError
from agent_runtime.core.records import Case
from agent_runtime.core.states import FINAL, OK, UNKNOWN
from agent_runtime.core.turns import Turn
from agent_runtime.core.waiting import once_waiting
from agent_runtime.gate.hooks import Context
from agent_runtime.gate.registry import Bound
from agent_runtime.gate.tools import NoEffect
from agent_runtime.runtime import telemetry
from agent_runtime.runtime.claims import Busy, Claim, advance
from agent_runtime.runtime.evidence import Report, Source, action_of, settle
from agent_runtime.runtime.ledger import Ledger, Transaction
from agent_runtime.runtime.looks import Gate, Look
from agent_runtime.runtime.outbox import Outbox
from agent_runtime.runtime.tasks import Tasks

Decide = Callable[[Transaction], Awaitable[Case]]

CONFLICT = None
"""In place of a turn: the commit lost a race, so the caller must read and decide again."""


class _Run(Struct):
    """One caller's share in carrying out a plan."""

    conversation: str
    case: str
    answer: asyncio.Future[Turn | None]
    unheard: bool
    """No customer is waiting for the answer, so it goes to `on_turn`."""
    wait_until: float
    overdue: bool = False
    """It is only waiting to record a result now. The sweep takes the plan further."""

    def reply(self, turn: Turn | None) -> None:
        if not self.answer.done():
            self.answer.set_result(turn)

    def fail(self, error: BaseException) -> None:
        if self.answer.done():
            raise error
        if isinstance(error, asyncio.CancelledError):
            self.answer.cancel()
        else:
            self.answer.set_exception(error)


@dataclass(slots=True)
class Executor:
    ledger: Ledger
    gate: Gate
    outbox: Outbox
    tasks: Tasks

    async def apply(
        self, conversation: str, decide: Decide, *, unheard: bool, wait: bool = True
    ) -> Turn:
        """Make a decision about a case and carry out what follows, afresh after each conflict."""
        telemetry.find_providers()
        attempt = 0
        while True:
            tx = await self.ledger.open(conversation, attempt)
            tx.unheard = unheard
            if turn := await self.proceed(tx, await decide(tx), wait):
                return turn
            attempt += 1

    async def proceed(self, tx: Transaction, case: Case, wait: bool = True) -> Turn | None:
        """Commit what `tx` holds, along with the case's next claim, and run the plan."""
        tx.unheard |= case.awaited
        step = await advance(self.gate, tx, case, wait)
        if step is None:
            tx.promise_outcome(case)
            return await self._finish(tx, case) if await tx.commit() else CONFLICT
        patience = self.ledger.settings.resource_wait.total_seconds() if wait else 0
        answer: asyncio.Future[Turn | None] = asyncio.get_running_loop().create_future()
        run = _Run(tx.record.id, case.id, answer, tx.unheard, time.monotonic() + patience)
        self.tasks.spawn(self._carry_out(run, tx, case, step))
        try:
            return await answer
        finally:
            run.unheard = True

    async def _carry_out(
        self, run: _Run, tx: Transaction, case: Case, step: Claim | Busy | None
    ) -> None:
        try:
            if not await tx.commit():
                return run.reply(CONFLICT)
            while step:
                if isinstance(step, Busy):
                    await self._wait(run, step)
                else:
                    bound, ctx = step.look.bound, step.look.ctx
                    call = self.send("tool", bound, ctx, step.send_by)
                    report = await once_waiting(call, self._timing, run, step.look)
                    tx, case = await self._keep(run, tx, ctx.idempotency_key, report)
                    if case.state in FINAL or report.status is not OK or run.overdue:
                        break
                tx, (case, step) = await self._next(run)
            if run.answer.cancelled() and not tx.unheard:  # The caller left during the last commit.
                return await self.outbox.announce(run.conversation, case.id)
            run.reply(await self._finish(tx, case))
        except BaseException as error:
            run.fail(error)

    async def send(self, source: Source, bound: Bound, ctx: Context, send_by: float) -> Report:
        """Make a call that a committed lease entitles this worker to make."""

        def check_lease() -> None:
            if self.ledger.now() > send_by:
                raise NoEffect("The lease ran out before the call was made, so it was not made.")

        try:
            call = bound.tool.run(ctx, bound.values, check_lease)
            result = await telemetry.traced("tool", bound.tool.name, call, ctx.idempotency_key)
        except (asyncio.CancelledError, GeneratorExit):
            raise  # The process is going down. The lease will lapse.
        except BaseException as error:  # Whatever it is, the call may have gone through.
            return Report.raised(source, error)
        return await Report.returned(source, bound, ctx, result)

    async def _keep(
        self, run: _Run, tx: Transaction | None, action_id: str, report: Report
    ) -> tuple[Transaction, Case]:
        """Record a call's result. It exists nowhere else, so outwait a store that is down."""
        failures = 0
        while True:
            try:
                return await self._record(run, tx, action_id, report)
            except StoreError as error:
                if not run.answer.done():
                    run.fail(error)
                self._fall_overdue(run, asyncio.current_task())
            await asyncio.sleep(min(0.5 * 2 ** min(failures, 8), 30))
            tx, failures = None, failures + 1

    async def _record(
        self, run: _Run, tx: Transaction | None, action_id: str, report: Report
    ) -> tuple[Transaction, Case]:
        async def record(tx: Transaction) -> Case:
            case = await tx.case(action_id)
            # A timeout has answered the caller, so the result that follows it is news.
            tx.now = self.ledger.now()
            tx.unheard = run.unheard or case.awaited or (run.overdue and report.source != "timeout")
            if action := action_of(case, action_id):
                await settle(tx, case, action, report)
            return case

        return await self.ledger.change(run.conversation, record, tx)

    async def _next(self, run: _Run) -> tuple[Transaction, tuple[Case, Claim | Busy | None]]:
        async def decide(tx: Transaction) -> tuple[Case, Claim | Busy | None]:
            case = await tx.case(run.case)
            step = await advance(self.gate, tx, case, time.monotonic() < run.wait_until)
            tx.unheard = run.unheard or case.awaited
            return case, step

        return await self.ledger.change(run.conversation, decide)

    async def _finish(self, tx: Transaction, case: Case) -> Turn:
        if tx.unheard and tx.record.outbox:
            await self.outbox.deliver(tx)
        return tx.turn(case)

    # Waiting, and giving up waiting.

    async def _wait(self, run: _Run, busy: Busy) -> None:
        for attempt in count():
            await asyncio.sleep(min(0.001 * 1.5 ** min(attempt, 20), 0.1))
            [stored] = await self.ledger.store.read([busy.key])
            if not stored or stored.version != busy.version or time.monotonic() >= run.wait_until:
                return

    @asynccontextmanager
    async def _timing(self, run: _Run, look: Look) -> AsyncIterator[None]:
        """A timeout answers the caller but cancels nothing, so a late result is still recorded."""
        late = partial(self._time_out, run, asyncio.current_task(), look.ctx.idempotency_key)
        timer = asyncio.get_running_loop().call_later(look.bound.tool.timeout, late)
        try:
            yield
        finally:
            timer.cancel()

    def _time_out(self, run: _Run, task: asyncio.Task[Any] | None, action_id: str) -> None:
        async def mark_unknown() -> None:
            report = Report("timeout", UNKNOWN, "The tool did not answer in time.")
            try:
                run.reply(await self._finish(*await self._record(run, None, action_id, report)))
            except BaseException as error:
                run.fail(error)

        self._fall_overdue(run, task)
        self.tasks.spawn(mark_unknown())

    def _fall_overdue(self, run: _Run, task: asyncio.Task[Any] | None) -> None:
        run.overdue = True
        if task:
            self.tasks.overdue(task, self.ledger.settings.late_result.total_seconds())
