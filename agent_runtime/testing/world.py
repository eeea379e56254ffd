"""The simulator: a fresh agent from the user's factory, and steps applied to it one at a time.

Replay and verification are both this. Nothing here waits for real time or leaves an order to
chance, so the same steps always give the same story.
"""

import asyncio
import contextvars
import tempfile
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self, TypeVar

from agent_runtime.agent import Agent
from agent_runtime.core.errors import AgentError, ConfigError, ModelError
from agent_runtime.core.turns import Turn
from agent_runtime.core.values import describe
from agent_runtime.models.base import Model
from agent_runtime.testing import people
from agent_runtime.testing.checker import Checker, Violation, moment
from agent_runtime.testing.jobs import Died, Job, Process, current
from agent_runtime.testing.loop import SimulatedLoop
from agent_runtime.testing.observed import Invariant, Seen, Snapshot
from agent_runtime.testing.services import Services, SimulatedModel, SimulatedStore
from agent_runtime.testing.steps import Invoke, Scenario, Step, Wait, Worker, seconds

T = TypeVar("T")

Factory = Callable[[Path], Agent]
"""Builds the agent over fresh fake services in a folder."""

_LOOKING = Wait.model_construct(wait="0s")


@dataclass(slots=True)
class Result:
    """What came of one step."""

    job: Job
    turn: Turn | None = None
    error: Exception | None = None
    entries: list[Seen] = field(default_factory=list)
    delivered: list[Turn] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)


class World:
    def __init__(
        self,
        factory: Factory,
        scenario: Scenario,
        invariants: Sequence[Invariant] = (),
        live: Model | None = None,
    ) -> None:
        """`scenario` gives the setting. Its steps are the caller's to apply."""
        self.user, self.invariants, self._live = scenario.user, invariants, live
        with ExitStack() as stack:
            folder = Path(
                stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            )
            built = factory(folder)
            if not isinstance(built, Agent):
                raise ConfigError("The factory for tests must return an Agent.")
            self._cleanup = stack.pop_all()
        start = scenario.start or (built.clock() if built.clock else datetime.now(UTC))
        self.now = float(int(start.timestamp()))
        self.loop = SimulatedLoop()
        self.checker, self.snapshot = Checker(built.policy), Snapshot(built.deps, folder)
        self.services = Services(
            built.tools, self.checker, self.snapshot, self.loop, lambda: self.now, scenario.recorded
        )
        # The first agent is never killed: it is how the world itself looks at the record.
        self.agent = built.replace(
            model=SimulatedModel(self.services, live),
            store=SimulatedStore(self.services),
            tools=self.services.tools,
            clock=lambda: moment(self.now),
            on_turn=self._on_turn,
            # Only a paused worker holds a resource, and no wait would outlast it.
            settings=replace(built.settings, resource_wait=timedelta(microseconds=1)),
        )
        self.paused: deque[Job] = deque()
        self.ids: dict[str, str] = {}
        """The conversation that each `invoke` key became."""
        self._process = Process(self.agent)
        self._jobs: list[Job] = []
        self._delivered: list[Turn] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._cleanup:
            for job in self._jobs:
                job.process.dead = True
            if close := getattr(self._live, "close", None):  # Its connections belong to this loop.
                self.look(lambda _: self.loop.outside(close()))
            self.loop.shut_down()

    def apply(self, step: Step) -> Result:
        """Raises `Violation`. An error that the step's caller would get is in the result."""
        services, first = self.services, len(self.checker.entries)
        runs = services.ran.total()
        services.missing, self._delivered = [], []
        services.given.add(step.given)
        job = self._job(step)
        if isinstance(step, Worker) and step.worker == "resume" and self.paused:
            job = self.paused.popleft()
            if job.paused:
                job.paused.set_result(None)
            job.paused = None
        elif isinstance(step, Worker) and step.worker == "restart":
            self._process.dead = True
        else:
            if isinstance(step, Wait):
                self._pass(seconds(step.wait))
            job.task = self._spawn(job, self._act(job))
        result = self._run(job, step)
        result.entries = self.checker.entries[first:]
        result.delivered, result.missing = self._delivered, services.missing
        if isinstance(job.step, Invoke):
            for entry in result.entries:
                if entry.kind == "plan":
                    self.ids[job.step.key] = job.conversation = entry.conversation
        if job.process.dead:
            self._compare(job.conversation)
        self._judge(ran=services.ran.total() > runs)
        return result

    def _job(self, step: Step) -> Job:
        if self._process.dead:
            self._process = Process(self.agent.replace())
        named = "user" in step.model_fields_set
        user = step.user if named else self.user
        name = step.key if isinstance(step, Invoke) else step.conversation or user or "guest"
        conversation = self.ids.get(name, name)
        chat = self.checker.chats.get(conversation)
        if chat and not named and not isinstance(step, Invoke):
            user = None if chat.anonymous else chat.user
        self._jobs.append(Job(step, self._process, conversation, user))
        return self._jobs[-1]

    def _spawn(self, job: Job, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        context = contextvars.copy_context()
        context.run(current.set, job)
        return self.loop.create_task(work, context=context)

    async def _act(self, job: Job) -> Turn | Exception | None:
        try:
            turn = await people.act(job, self.services, self.now)
        except (Died, asyncio.CancelledError):
            return None
        except Exception as error:
            return None if job.process.dead else error
        if turn:
            self.checker.shown(turn)
        return None if job.process.dead else turn

    def _run(self, job: Job, step: Step) -> Result:
        task = job.task if job.task and not job.task.done() else None
        job.arm(step.fault)
        self.loop.run_until_quiet(lambda: task is None or task.done() or job.paused is not None)
        job.faults = []
        if job.paused:
            self.paused.append(job)
            if job.process is self._process:  # Or the next message would queue behind this one.
                self._process = Process(self.agent.replace())
        elif task and not task.done() and not job.process.dead:
            self.checker.broke(8, "A call never returned.")
        outcome = task.result() if task and task.done() else None
        if not isinstance(outcome, Exception):
            return Result(job, outcome)
        if isinstance(outcome, ModelError) or not isinstance(outcome, AgentError):
            raise Violation("nothing raises to the caller", describe(outcome)) from outcome
        return Result(job, error=outcome)

    def _pass(self, seconds: float) -> None:
        self.now += seconds
        self.loop.elapsed += seconds
        self.loop.run_until_quiet()

    async def _on_turn(self, turn: Turn) -> None:
        if current.get().is_down("on_turn"):
            raise ConnectionError("A simulated fault.")
        self.checker.delivered(turn)
        self._delivered.append(turn)

    def look(self, read: Callable[[Agent], Coroutine[Any, Any, T]]) -> T:
        """Read the record between steps, where no fault can strike."""
        task = self._spawn(Job(_LOOKING, Process(self.agent), "", None), read(self.agent))
        self.loop.run_until_quiet(task.done)
        return task.result()

    def _compare(self, conversation: str) -> None:
        """The stored state and the journal must agree, wherever the process died."""

        async def compare(agent: Agent) -> None:
            for plan in self.checker.chats[conversation].plans:
                self.checker.present(await agent.status(plan.case.id))
            if problem := (await agent.audit(conversation)).problem:
                self.checker.broke(7, problem)

        if conversation in self.checker.chats:
            self.look(compare)

    def _judge(self, ran: bool) -> None:
        if self.checker.violation:
            raise self.checker.violation
        for invariant in self.invariants if ran else ():
            name = getattr(invariant, "__name__", "an invariant")
            try:
                held = invariant(self.snapshot)
            except Exception as error:
                raise Violation(name, describe(error).removeprefix("AssertionError: ")) from error
            if held is False:
                raise Violation(name, "It returned False.")

    def finish(self) -> None:
        """Stop the faults and let time pass. All that was agreed to must then have finished."""
        while self.paused:
            self.apply(Worker(worker="resume"))
        settings = self.agent.settings
        slowest = max((tool.timeout for tool in self.agent.tools.values()), default=0)
        lease = settings.lease_margin.total_seconds() + slowest
        retry = max(lease, settings.longest_retry.total_seconds())
        for span in (lease, retry, settings.plan_expiry.total_seconds(), retry):
            result = self.apply(Wait(wait=f"{int(span) // 60 + 1}m"))
            if result.error:
                self.checker.broke(8, f"The sweep fails: {result.error}")
        for conversation in self.checker.chats:
            self._compare(conversation)
        self.checker.finished([item.reference for item in self.look(Agent.inbox)])
        self._judge(ran=False)
