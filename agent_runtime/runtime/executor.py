"""The one path to a tool that changes things: commit the claim, make the call, record the result.

The three run in a task of their own, so a caller that cancels or disconnects interrupts none.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

from agent_runtime.core.errors import StoreError
from agent_runtime.core.records import Case
from agent_runtime.core.states import FINAL, Status
from agent_runtime.core.turns import Turn
from agent_runtime.gate.hooks import Context
from agent_runtime.gate.registry import Bound
from agent_runtime.gate.tools import NoEffect
from agent_runtime.runtime import telemetry
from agent_runtime.runtime.claims import Busy, Claim, advance
from agent_runtime.runtime.evidence import Report, Source, action_of, settle
from agent_runtime.runtime.gate import Gate
from agent_runtime.runtime.ledger import Ledger, Transaction
from agent_runtime.runtime.outbox import Outbox
from agent_runtime.runtime.tasks import Tasks

Decide = Callable[[Transaction], Awaitable[Case]]


@dataclass(slots=True)
class _Run:
    """One caller's share in carrying out a plan."""

    conversation: str
    answer: asyncio.Future[Turn | None]
    by_customer: bool
    wait_until: float
    overdue: bool = False
    """It is only waiting to record a result now. The sweep takes the plan further."""

    @property
    def unheard(self) -> bool:
        return not self.by_customer or self.overdue or self.answer.done()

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
        self, conversation: str, decide: Decide, *, by_customer: bool, wait: bool = True
    ) -> Turn:
        """Make a decision about a case and carry out what follows, afresh after each conflict."""
        attempt = 0
        while True:
            tx = await self.ledger.open(conversation, attempt)
            tx.unheard = not by_customer
            if turn := await self.proceed(tx, await decide(tx), wait):
                return turn
            attempt += 1

    async def proceed(
        self,
        tx: Transaction,
        case: Case,
        wait: bool = True,
        committed: Callable[[], None] | None = None,
    ) -> Turn | None:
        """Commit what `tx` holds, along with the case's next claim. None if that conflicts."""
        step = await advance(self.gate, tx, case, wait)
        if step is None:
            return await self._finish(tx, case) if await tx.commit() else None
        patience = self.ledger.settings.resource_wait.total_seconds() if wait else 0
        answer = asyncio.get_running_loop().create_future()
        run = _Run(tx.record.id, answer, not tx.unheard, time.monotonic() + patience)
        self.tasks.spawn(self._carry_out(run, tx, case, step, committed))
        return await run.answer

    async def _finish(self, tx: Transaction, case: Case) -> Turn:
        if tx.unheard and tx.record.outbox:
            await self.outbox.deliver(tx)
        return tx.turn(case)

    async def _carry_out(
        self,
        run: _Run,
        tx: Transaction,
        case: Case,
        step: Claim | Busy | None,
        committed: Callable[[], None] | None,
    ) -> None:
        try:
            if not await tx.commit():
                return run.reply(None)
            if committed:
                committed()
            while step:
                if isinstance(step, Claim):
                    report = await self._call(run, step)
                    tx, case = await self._keep(run, tx, step.look.ctx.idempotency_key, report)
                    if case.state in FINAL or report.status is not Status.OK or run.overdue:
                        break
                else:
                    await self._wait(run, step)
                tx, case, step = await self._next(run, case.id)
            if run.answer.cancelled() and not tx.unheard:  # The caller left during the last commit.
                tx, case = await self._repeat_for_on_turn(run, case.id)
            run.reply(await self._finish(tx, case))
        except BaseException as error:
            run.fail(error)

    async def _repeat_for_on_turn(self, run: _Run, case_id: str) -> tuple[Transaction, Case]:
        attempt = 0
        while True:
            tx = await self.ledger.open(run.conversation, attempt)
            case, tx.unheard = await tx.case(case_id), True
            tx.notify(case)
            if await tx.commit():
                return tx, case
            attempt += 1

    async def _next(self, run: _Run, case_id: str) -> tuple[Transaction, Case, Claim | Busy | None]:
        attempt = 0
        while True:
            tx = await self.ledger.open(run.conversation, attempt)
            case = await tx.case(case_id)
            step = await advance(self.gate, tx, case, time.monotonic() < run.wait_until)
            tx.unheard = run.unheard
            if await tx.commit():
                return tx, case, step
            attempt += 1

    async def _wait(self, run: _Run, busy: Busy) -> None:
        for attempt in count():
            await asyncio.sleep(min(0.001 * 1.5 ** min(attempt, 20), 0.1))
            [stored] = await self.ledger.store.read([busy.key])
            if not stored or stored.version != busy.version or time.monotonic() >= run.wait_until:
                return

    async def _call(self, run: _Run, claim: Claim) -> Report:
        """A timeout answers the caller but cancels nothing, so a late result is still recorded."""
        look, task = claim.look, asyncio.current_task()

        def time_out() -> None:
            self._fall_overdue(run, task)
            self.tasks.spawn(self._give_up_waiting(run, look.ctx.idempotency_key))

        timer = asyncio.get_running_loop().call_later(look.bound.tool.timeout, time_out)
        try:
            return await self.send("tool", look.bound, look.ctx, claim.send_by)
        finally:
            timer.cancel()

    def _fall_overdue(self, run: _Run, task: asyncio.Task[Any] | None) -> None:
        run.overdue = True
        if task:
            self.tasks.overdue(task, self.ledger.settings.late_result.total_seconds())

    async def send(self, source: Source, bound: Bound, ctx: Context, send_by: float) -> Report:
        """Make a call that a committed lease entitles this worker to make."""

        def check_lease() -> None:
            if self.ledger.now() > send_by:
                raise NoEffect("The lease ran out before the call was made, so it was not made.")

        with telemetry.span("tool", bound.tool.name, action=ctx.idempotency_key) as span:
            try:
                result = await bound.tool.run(ctx, bound.model.__dict__, check_lease)
            except (asyncio.CancelledError, GeneratorExit):
                raise  # The process is going down. The lease will lapse.
            except BaseException as error:  # Whatever it is, the call may have gone through.
                span.fail(error)
                return Report.raised(source, error)
        return await Report.returned(source, bound, ctx, result)

    async def _give_up_waiting(self, run: _Run, action_id: str) -> None:
        report = Report("timeout", Status.UNKNOWN, "The tool did not answer in time.")
        try:
            heard = run.by_customer and not run.answer.done()
            tx, case = await self._record(run.conversation, None, action_id, report, not heard)
            run.reply(await self._finish(tx, case))
        except BaseException as error:
            run.fail(error)

    async def _keep(
        self, run: _Run, tx: Transaction | None, action_id: str, report: Report
    ) -> tuple[Transaction, Case]:
        """Record a call's result. It exists nowhere else, so outwait a store that is down."""
        settings, failures = self.ledger.settings, 0
        while True:
            try:
                return await self._record(run.conversation, tx, action_id, report, run.unheard)
            except StoreError as error:
                if not run.answer.done():
                    run.fail(error)
                self._fall_overdue(run, asyncio.current_task())
            await asyncio.sleep(settings.pause(failures) / 10)
            tx, failures = None, failures + 1

    async def _record(
        self,
        conversation: str,
        tx: Transaction | None,
        action_id: str,
        report: Report,
        unheard: bool,
    ) -> tuple[Transaction, Case]:
        attempt = 0
        while True:
            if tx is None or attempt:
                tx = await self.ledger.open(conversation, attempt)
            tx.now, tx.unheard = self.ledger.now(), unheard
            case = await tx.case(action_id)
            if action := action_of(case, action_id):
                await settle(tx, case, action, report)
            if await tx.commit():
                return tx, case
            attempt += 1
