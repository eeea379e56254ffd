"""What falls due with time: expiries, lapsed leases, reconciling, unfinished plans, `on_turn`.

Every step is an ordinary conditional commit, so any number of workers may sweep at once.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from agent_runtime.core.errors import NotFound
from agent_runtime.core.records import ActionRecord, Case, Conversation, load
from agent_runtime.core.states import FINAL, RUNNING, UNKNOWN
from agent_runtime.core.waiting import within
from agent_runtime.gate.hooks import Context
from agent_runtime.gate.registry import Bound
from agent_runtime.runtime import cases
from agent_runtime.runtime.evidence import Report, action_of, is_find, settle
from agent_runtime.runtime.executor import Executor
from agent_runtime.runtime.ledger import Transaction
from agent_runtime.runtime.retention import finish_erasure
from agent_runtime.runtime.tasks import log
from agent_runtime.stores.base import DUE, Listed

AT_ONCE = 128
MOST_SENDS = 5


@dataclass(slots=True)
class Sweeper:
    executor: Executor
    _working: dict[tuple[object, str], asyncio.Task[None]] = field(default_factory=dict)

    async def sweep(self) -> int:
        """Returns how many conversations had something due. One that fails holds up no other."""
        errors: list[Exception] = []
        due = await self._start(errors.append, None)
        if mine := self._mine():
            await asyncio.wait(mine)
        if errors:
            raise errors[0]
        return due

    async def sweep_until(self, stop: asyncio.Event) -> None:
        """A pass does not wait for the one before it, so a slow hook holds up only its own case."""

        def complain(error: Exception) -> None:
            log.error("A sweep failed with %s. Call sweep() to see why.", type(error).__name__)

        pause = self.executor.ledger.settings.sweep_every.total_seconds()
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), pause)
                return
            try:
                await self._start(complain, stop)
            except Exception as error:
                complain(error)

    async def _start(self, failed: Callable[[Exception], None], stop: asyncio.Event | None) -> int:
        ledger, loop = self.executor.ledger, asyncio.get_running_loop()
        seen: set[str] = set()

        async def attend(item: Listed) -> None:
            try:
                await self._conversation(load(Conversation, item.key, item.body))
            except NotFound:
                pass  # Pruned meanwhile.
            except Exception as error:
                failed(error)
            finally:
                del self._working[loop, item.key]

        async for item in ledger.listed(DUE, until=ledger.now()):
            while len(self._working) >= AT_ONCE and (mine := self._mine()):
                await asyncio.wait(mine, return_when=asyncio.FIRST_COMPLETED)
            if stop and stop.is_set():
                break
            if item.key not in seen and (loop, item.key) not in self._working:
                self._working[loop, item.key] = self.executor.tasks.spawn(attend(item))
            seen.add(item.key)
        return len(seen)

    def _mine(self) -> list[asyncio.Task[None]]:
        loop, me = asyncio.get_running_loop(), asyncio.current_task()
        tasks = [task for (owner, _), task in list(self._working.items()) if owner is loop]
        return [task for task in tasks if task is not me and not task.done()]

    async def _conversation(self, record: Conversation) -> None:
        executor, now = self.executor, self.executor.ledger.now()
        apply = partial(executor.apply, record.id, unheard=True, wait=False)
        if any(notice.due <= now for notice in record.outbox):
            await executor.outbox.deliver(await executor.ledger.open(record.id))
        for case in record.cases:
            if any(at <= now for at in case.due()):
                turn = await apply(partial(_lapse, case.id))
                for action in turn.plan.actions if turn.plan and case.troubled else ():
                    if action.status is UNKNOWN:
                        await self._reconcile(record.id, action.id)
        if record.erasing:
            await executor.ledger.change(record.id, finish_erasure)

    async def _reconcile(self, conversation: str, action_id: str) -> None:
        executor = self.executor
        tx = await executor.ledger.open(conversation)
        case = await tx.case(action_id)
        action = action_of(case, action_id)
        if action is None or action.due is None or action.due > tx.now:
            return
        bound, ctx = executor.gate.registry.rebind(action), executor.gate.context(tx, action_id)
        if bound and not case.erased:
            report = await self._inquire(tx, case, action, bound, ctx)
        else:
            report = Report("reconcile", UNKNOWN, "Its tool is gone or has changed.")
        if report is None:
            return
        report.sends = action.sends

        async def decide(tx: Transaction) -> Case:
            case = await tx.case(action_id)
            if now := action_of(case, action_id):
                if not now.finding.endswith(report.finding) or report.status is not now.status:
                    await settle(tx, case, now, report)
                if now.status is UNKNOWN and now.sends == action.sends:
                    if report.source == "resend":
                        now.lease = 0
                    now.due = tx.now + tx.settings.pause(now.looks)
                    now.looks, tx.changed = now.looks + 1, True
            return case

        await executor.apply(conversation, decide, unheard=True, wait=False)

    async def _inquire(
        self, tx: Transaction, case: Case, action: ActionRecord, bound: Bound, ctx: Context
    ) -> Report | None:
        """Ask the hook, and then the service itself if it deduplicates. None: another worker is."""
        tool, same_call = bound.tool, False
        report = Report("reconcile", UNKNOWN)
        with suppress(Exception):  # A hook that looks only for the key can do without them.
            await tool.load_facts(ctx, bound.model)
            # The tool may pay what the facts say, and they may have changed since the yes.
            same_call = bool(tool.dedup_window) and await tool.line(ctx, bound.model) == action.line
        if tool.reconciler:
            try:
                result = await within(tool.timeout, tool.reconciler(ctx, bound.model.__dict__))
                found = await Report.returned("reconcile", bound, ctx, result)
                if is_find(result, found.result):
                    return found
                report.finding = "The reconcile hook cannot tell yet."
                if result is not None:
                    report.finding += f" Its {type(result).__name__} is empty, or has no `id`."
            except Exception as error:
                report = Report.raised("reconcile", error)
        now = tx.now = tx.ledger.now()
        if report.status is UNKNOWN and same_call and not (report.pending or action.pending):
            # Half the window leaves room for a slow request and for clocks that differ.
            closes = action.sent + (tool.dedup_window or 0) / 2
            if now < closes and action.sends < MOST_SENDS and case.state not in FINAL:
                return await self._resend(tx, case, action, bound, ctx, closes)
        return report

    async def _resend(
        self,
        tx: Transaction,
        case: Case,
        action: ActionRecord,
        bound: Bound,
        ctx: Context,
        closes: float,
    ) -> Report | None:
        send_by = min(closes, tx.now + tx.settings.lease_margin.total_seconds())
        action.sends += 1
        action.lease = action.due = send_by + bound.tool.timeout
        detail = {"action": action.id, "tool": action.tool, "status": action.status}
        tx.log("action", case, {**detail, "by": "resend", "send": action.sends})
        if not await tx.commit():
            return None
        try:
            async with asyncio.timeout(bound.tool.timeout):
                return await self.executor.send("resend", bound, ctx, send_by)
        except TimeoutError as error:
            return Report.raised("resend", error)


async def _lapse(case_id: str, tx: Transaction) -> Case:
    case = await tx.case(case_id)
    cases.expire(tx, case)
    for action in case.actions:
        if action.status is RUNNING and action.lease <= tx.now:
            report = Report("lease", UNKNOWN, "Its worker stopped before it had a result.")
            await settle(tx, case, action, report)
    return case
