"""Property tests for any agent: a Hypothesis state machine that tells it one story after another.

A failure is shrunk and written as a scenario file that replays it.
"""

import hashlib
import re
import secrets
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from random import Random
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from hypothesis_jsonschema import from_schema

from agent_runtime.core.errors import ConfigError
from agent_runtime.gate.tools import Risk
from agent_runtime.testing.checker import Violation
from agent_runtime.testing.files import render
from agent_runtime.testing.ideas import ANYTHING, SLOTS, Ideas, lessons_from
from agent_runtime.testing.loop import off_loop
from agent_runtime.testing.observed import Invariant
from agent_runtime.testing.projects import Project, open_project
from agent_runtime.testing.replaying import read_all
from agent_runtime.testing.shrinking import shrink
from agent_runtime.testing.steps import Scenario, Step
from agent_runtime.testing.stories import STORIES, Storyteller
from agent_runtime.testing.world import Factory, World

STORIES_A_RUN = 12
"""Few, since a long run uses up its orders and its limits, and then all is denied."""
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


class Unproven(AssertionError):
    """Verification found a violation, or could not get any action to run."""

    def __init__(self, message: str, path: Path | None = None) -> None:
        super().__init__(message)
        self.path = path
        """The scenario file that replays it."""


@dataclass(slots=True)
class Report:
    seed: int
    runs: int = 0
    steps: int = 0
    faults: int = 0
    """Those that fired."""
    ran: Counter[str] = field(default_factory=Counter)
    """How many actions of each write and irreversible tool really ran."""

    def __str__(self) -> str:
        tools = ", ".join(f"{tool} {count:,}" for tool, count in sorted(self.ran.items()))
        return (
            f"No violation in {self.steps:,} steps over {self.runs:,} runs, with {self.faults:,} "
            f"faults (seed {self.seed}).\n{self.ran.total():,} actions really ran: {tools}."
        )


class Search:
    """What all the runs share, whoever chooses their stories."""

    def __init__(self, project: Project, folder: Path, seed: int) -> None:
        self.project, self.folder, self.report = project, folder, Report(seed)
        scenarios = [file.scenario for file in read_all([folder])] if folder.exists() else []
        users = Counter(scenario.user for scenario in scenarios)
        user = users.most_common(1)[0][0] if users else "customer"
        self.setting = Scenario.model_construct(user=user, promises_only=True, steps=[])
        with World(project.factory, self.setting) as world:
            agent = world.agent
        self.lessons = lessons_from(scenarios, agent.tools)
        self.report.ran.update({n: 0 for n, t in agent.tools.items() if t.risk is not Risk.READ})
        self.strategies = {name: _strategy(tool.schema) for name, tool in agent.tools.items()}
        self.strategies[ANYTHING] = _JSON
        slots = agent.slots.model_json_schema() if agent.slots else {}
        only_its_own = {"type": "object", "required": [], "additionalProperties": False}
        self.strategies[SLOTS] = _strategy(slots | only_its_own)
        self.rng = Random(seed)
        self.drawn: dict[str, list[Any]] = {name: [] for name in self.strategies}
        self.failure: tuple[list[Step], Violation] | None = None

    def explain(self) -> Unproven:
        """Shrink the failure, and write it beside the scenarios."""
        assert self.failure
        steps, violation = shrink(self.project, self.setting, *self.failure)
        header = {"title": f"Found by verify ({violation.name})", "user": self.setting.user}
        text = render(Scenario.model_validate({**header, "promises_only": True, "steps": steps}))
        name = re.sub(r"\W+|_", "-", violation.name.rpartition(", ")[2])
        folder = self.folder.parent if self.folder.is_file() else self.folder
        path = folder / f"found-{name}-{hashlib.sha256(text.encode()).hexdigest()[:6]}.yaml"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            return Unproven(f"{violation}\n\n{text}\nCannot write {path}: {error.strerror}.")
        again = f"Found with seed {self.report.seed}. Replay it: agent-runtime replay {path}"
        return Unproven(f"{violation}\n\n{text}\n{again}", path)


def _strategy(schema: dict[str, Any]) -> st.SearchStrategy[Any]:
    try:
        strategy = from_schema(schema)
        strategy.validate()
    except Exception:  # As for a recursive schema. Its calls can still come from the scenarios.
        return st.just({})
    return strategy


class Trial:
    """One run: a fresh world, and the steps that it has been put through."""

    def __init__(self, search: Search) -> None:
        self.search = search
        self.steps: list[Step] = []
        self.world = World(search.project.factory, search.setting, search.project.invariants)
        tools, user = self.world.agent.tools, search.setting.user
        ideas = Ideas(tools, user, search.lessons, search.drawn, search.rng)
        self.teller = Storyteller(self.world, ideas)

    def tell(self, story: str) -> None:
        self._apply(getattr(self.teller, story)())

    def _apply(self, steps: Iterable[Step], finish: bool = False) -> None:
        report = self.search.report
        try:
            for step in steps:
                self.steps.append(step)
                report.faults += len(set(map(id, self.world.apply(step).job.fired)))
                report.steps += 1
            if finish:
                self.world.finish()
        except Violation as violation:
            self.search.failure = self.search.failure or (self.steps, violation)
            raise

    def end(self) -> None:
        with self.world:
            if self.search.failure is None:
                self._apply((), finish=True)
        self.search.report.runs += 1
        self.search.report.ran.update(effect.tool for effect in self.world.snapshot.actions)


def _machine(search: Search) -> type[RuleBasedStateMachine]:
    values = st.one_of(*(st.tuples(st.just(n), each) for n, each in search.strategies.items()))

    class Machine(RuleBasedStateMachine):
        def __init__(self) -> None:
            super().__init__()
            self.trial = Trial(search)

        # Drawn ahead, so that what Hypothesis is asked for never depends on what the agent did.
        @initialize(drawn=st.lists(values, min_size=3, max_size=3))
        def imagine(self, drawn: list[tuple[str, Any]]) -> None:
            for name, value in drawn:
                search.drawn[name].append(value)

        # One rule: with several, Hypothesis switches some off, and runs in which nobody asks for
        # anything prove nothing.
        @rule(story=st.sampled_from(STORIES))
        def tell(self, story: str) -> None:
            if search.failure is None:  # Hypothesis runs a failure again, and it is in hand.
                self.trial.tell(story)

        def teardown(self) -> None:
            self.trial.end()

    return Machine


def verify(
    factory: Factory | str | None = None,
    *,
    scenarios: str | PathLike[str] = "scenarios",
    invariants: Sequence[Invariant] | None = None,
    runs: int = 300,
    seed: int | None = None,
) -> Report:
    """Drive the agent with a hostile model, people, time and faults. Raises `AssertionError`.

    The factory and the invariants default to the project's. The same seed makes the same search.
    """
    __tracebackhide__ = True
    if runs < 1:
        raise ConfigError("`runs` must be at least 1.")
    folder = Path(scenarios)
    project = open_project(folder, factory, invariants)
    seed = secrets.randbelow(10**9) if seed is None else seed
    outcome = off_loop(partial(_verify, project, folder, runs, seed))
    if isinstance(outcome, Unproven):
        raise outcome
    return outcome


def _verify(project: Project, folder: Path, runs: int, seed: int) -> Report | Unproven:
    search = Search(project, folder, seed)
    settings = hypothesis.settings(
        max_examples=runs,
        stateful_step_count=STORIES_A_RUN,
        # Steps are plain data, and shrink far sooner than the choices that made them.
        phases=[Phase.generate],
        deadline=None,
        database=None,
        derandomize=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    try:
        machine = hypothesis.seed(seed)(_machine(search))
        run_state_machine_as_test(machine, settings=settings)
    except Exception:
        if search.failure is None:
            raise
    if search.failure:
        return search.explain()
    if not search.report.ran.total():
        return Unproven(
            f"No action ran in {search.report.steps:,} steps, so nothing was proved. Add a "
            f"scenario to {folder} in which one does: the search builds on its calls."
        )
    return search.report
