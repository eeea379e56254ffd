"""One step at work on one worker, and the faults that it meets on its way.

Every task that a step starts inherits its job, so the store, the tools and the model know whose
call they are serving.
"""

import asyncio
import logging
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from agent_runtime.agent import Agent
from agent_runtime.core.errors import StoreUnavailable
from agent_runtime.gate.tools import NoEffect, Pending
from agent_runtime.testing.steps import Fault, Step

_RAISED_AT = {None: None, "NoEffect": "before_effect", "Pending": "after_effect"}


class Died(BaseException):
    """The process is gone. Whatever catches this meets it again at its next commit or call."""


@dataclass(slots=True)
class Process:
    agent: Agent
    dead: bool = False


@dataclass(slots=True)
class Job:
    step: Step
    process: Process
    conversation: str
    user: str | None
    task: asyncio.Task[Any] | None = None
    faults: list[Fault] = field(default_factory=list)
    fired: list[Fault] = field(default_factory=list)
    passed: Counter[int] = field(default_factory=Counter)
    """How often each fault's point has been reached."""
    paused: asyncio.Future[None] | None = None
    answered: int = 0
    """How many of the step's answers the present attempt at its turn has taken."""
    committed: int = 0
    """That number at the last commit. A turn that is redone hears the same answers again."""
    used: int = 0
    loaded: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)
    """The arguments for which a tool's facts were last loaded without an error."""
    shown: set[tuple[str, str]] = field(default_factory=set)
    """The escalations that its reviewer saw: rule and reason."""

    def arm(self, faults: list[Fault]) -> None:
        self.faults, self.fired = faults, []
        self.passed.clear()

    def check_alive(self) -> None:
        if self.process.dead:
            raise Died

    def is_down(self, what: str, tool: str | None = None) -> bool:
        self.check_alive()
        for fault in self.faults:
            if fault.down == what and fault.tool in (None, tool):
                self.fired.append(fault)
                return True
        return False

    async def reach(self, point: str, tool: str | None = None, lookup: bool = False) -> None:
        self.check_alive()
        for index, fault in enumerate(self.faults):
            at = fault.crash or fault.pause or fault.disconnect or fault.error or fault.timeout
            meant = fault.tool == tool if lookup else fault.tool in (None, tool)
            if meant and point == (at or _RAISED_AT[fault.raises]):
                self.passed[index] += 1
                if self.passed[index] == fault.nth:
                    self.fired.append(fault)
                    await self._suffer(fault, point)
                    return

    async def _suffer(self, fault: Fault, point: str) -> None:
        if fault.crash:
            self.process.dead = True
        elif fault.pause:
            self.paused = self.paused or asyncio.get_running_loop().create_future()
            await asyncio.shield(self.paused)
        elif fault.disconnect:
            if self.task:
                self.task.cancel()
            await asyncio.sleep(0)
        elif fault.timeout:
            await asyncio.get_running_loop().create_future()
        elif fault.raises:
            raise (NoEffect if fault.raises == "NoEffect" else Pending)("A simulated fault.")
        else:
            at_store = point.endswith(("commit", "claim"))
            raise (StoreUnavailable if at_store else ConnectionError)("A simulated fault.")
        self.check_alive()


current: ContextVar[Job] = ContextVar("job")

# The runtime warns of the very faults that a simulation is there to cause.
logging.getLogger("agent_runtime").addFilter(lambda _: current.get(None) is None)
