"""Replays scenario files, each in a fresh world and under the checker, and reports on them."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from agent_runtime.core.errors import ConfigError
from agent_runtime.core.files import suggest
from agent_runtime.core.states import MOVES
from agent_runtime.core.values import one_line
from agent_runtime.models.base import Model
from agent_runtime.testing import files
from agent_runtime.testing.checker import Violation
from agent_runtime.testing.expectations import mismatches
from agent_runtime.testing.files import Key, ScenarioFile
from agent_runtime.testing.loop import off_loop
from agent_runtime.testing.observed import Invariant, Seen
from agent_runtime.testing.projects import Project, open_project
from agent_runtime.testing.steps import Earlier, Step
from agent_runtime.testing.world import Factory, World


@dataclass(slots=True)
class Run:
    """One scenario, replayed once."""

    path: Path
    title: str
    problems: list[str] = field(default_factory=list)
    """From the first step that departs from the file."""
    seconds: float = 0
    reached: set[str] = field(default_factory=set)
    reachable: set[str] = field(default_factory=set)
    """Every transition, and every rule of the policy."""


@dataclass(slots=True)
class Replay:
    runs: list[Run]

    @property
    def failed(self) -> list[Run]:
        return [run for run in self.runs if run.problems]

    @property
    def unreached(self) -> list[str]:
        """The transitions that no scenario made, and the rules that decided no verdict."""
        reached = {each for run in self.runs for each in run.reached}
        return sorted({each for run in self.runs for each in run.reachable} - reached)

    @property
    def pass_1(self) -> float:
        """The share of all runs that passed."""
        return 1 - len(self.failed) / len(self.runs)

    @property
    def pass_k(self) -> float:
        """The share of scenarios that passed every one of their runs."""
        return 1 - len({run.path for run in self.failed}) / len({run.path for run in self.runs})

    def junit(self) -> bytes:
        counts = {"tests": str(len(self.runs)), "failures": str(len(self.failed)), "errors": "0"}
        root = Element("testsuites")
        suite, tries = SubElement(root, "testsuite", counts, name="scenarios"), Counter[Path]()
        for run in self.runs:
            tries[run.path] += 1
            name = run.title + (f" [{tries[run.path]}]" if tries[run.path] > 1 else "")
            about = {"name": _xml(name), "classname": _xml(str(run.path))}
            case = SubElement(suite, "testcase", about, time=f"{run.seconds:.3f}")
            if lines := [_xml(problem) for problem in run.problems]:
                SubElement(case, "failure", message=lines[0]).text = "\n".join(lines)
        return bytes(tostring(root, encoding="utf-8", xml_declaration=True))


def _xml(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)


def replay(
    *paths: str | PathLike[str],
    factory: Factory | str | None = None,
    invariants: Sequence[Invariant] | None = None,
    model: Model | None = None,
    repeat: int = 1,
    on_run: Callable[[Run, int], None] | None = None,
) -> Replay:
    """Replay these files, and those in these folders. Raises `ConfigError` if one is unreadable.

    With `model`, it answers in place of the scripts. `on_run` gets each run, and their total.
    """
    scenarios = read_all(paths)
    if model:
        scenarios = [f for f in scenarios if not (f.scenario.scripted_only or f.scenario.recorded)]
        scenarios = [f for f in scenarios if not f.scenario.promises_only]
    if not scenarios:
        where = ", ".join(map(str, paths))
        raise ConfigError(f"{where} holds no scenario{' for a live model' if model else ''}.")
    runs: list[Run] = []
    folder = project = None
    for file in scenarios:
        if project is None or file.path.parent != folder:
            folder = file.path.parent
            project = open_project(folder, factory, invariants)
        for _ in range(repeat):
            runs.append(off_loop(partial(run_file, file, project, model)))
            if on_run:
                on_run(runs[-1], len(scenarios) * repeat)
    return Replay(runs)


def read_all(paths: Sequence[str | PathLike[str]]) -> list[ScenarioFile]:
    """Every file is read before any runs, so that all the slips are told at once."""
    scenarios, errors = [], []
    for path in files.find(paths):
        try:
            scenarios.append(files.read(path))
        except ConfigError as error:
            errors.append(str(error))
    if errors:
        raise ConfigError("\n".join(errors))
    return scenarios


def run_file(file: ScenarioFile, project: Project, live: Model | None = None) -> Run:
    scenario, began = file.scenario, time.perf_counter()
    run = Run(file.path, scenario.title or file.path.stem)
    # A recording's services are not there, so there is nothing for invariants to look at.
    invariants = () if scenario.recorded else project.invariants
    with World(project.factory, scenario, invariants, live) as world:
        _check_tools(file, world)
        run.problems = [one_line(problem) for problem in _problems(file, world, run, bool(live))]
        policy = world.agent.policy
        run.reachable = {_transition(*move) for move in MOVES}
        run.reachable |= {f"rule {rule.name}" for each in policy.rules.values() for rule in each}
    run.seconds = time.perf_counter() - began
    return run


def _problems(file: ScenarioFile, world: World, run: Run, live: bool) -> list[str]:
    scenario = file.scenario
    for index, step in enumerate(scenario.steps):
        found: list[tuple[Key, str]] = []
        try:
            result = world.apply(step)
        except Violation as violation:
            found = [((), str(violation))]
        else:
            if not isinstance(step, Earlier):
                run.reached.update(*map(_reached, result.entries))
            if step.expect or not scenario.promises_only:
                found = list(mismatches(world, step, result, live))
        if found:
            where = partial(file.where, "steps", index)
            return [f"{where(*key)}: step {index + 1}: {problem}" for key, problem in found]
    try:
        if not scenario.recorded:
            world.finish()
    except Violation as violation:
        return [f"{file.where('steps', len(scenario.steps) - 1)}: after the last step: {violation}"]
    return []


def _transition(source: str, target: str) -> str:
    return f"transition {source} -> {target}"


def _reached(entry: Seen) -> list[str]:
    if entry.kind == "move":
        return [_transition(entry.detail["source"], entry.state)]
    if entry.kind == "verdict" and entry.detail["stage"] != "shadow":
        others = [rule for rule, _ in entry.payload.get("escalations", ())]
        return [f"rule {rule}" for rule in (entry.detail["rule"], *others)]
    return []


def _check_tools(file: ScenarioFile, world: World) -> None:
    """A misspelt name would make `ran: {name: 0}` pass whatever happened."""
    for index, step in enumerate(file.scenario.steps):
        for key, name in _tools_named(step):
            if name not in world.agent.tools:
                raise ConfigError(
                    f"{file.where('steps', index, *key)}: the agent has no tool {name!r}. "
                    f"{suggest(name, list(world.agent.tools))}"
                )


def _tools_named(step: Step) -> Iterator[tuple[Key, str]]:
    yield from ((("fault", n), each.tool) for n, each in enumerate(step.fault) if each.tool)
    yield from ((("given", n), name) for n, each in enumerate(step.given) for name in each.call)
    if step.expect:
        yield from ((("expect", "ran", name), name) for name in step.expect.ran)
    if isinstance(step, Earlier):
        yield from ((("earlier",), name) for name in step.earlier)
