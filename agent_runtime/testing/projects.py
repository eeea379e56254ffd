"""Finds what replay and verification need of a user's project: its factory and its invariants."""

from collections.abc import Sequence
from dataclasses import dataclass
from inspect import iscoroutinefunction, signature
from pathlib import Path

from agent_runtime.core.errors import ConfigError
from agent_runtime.project import load
from agent_runtime.testing.observed import Invariant
from agent_runtime.testing.world import Factory

DEFAULT_FACTORY = "app:agent_for_tests"
INVARIANTS = "invariants.py"


@dataclass(slots=True)
class Project:
    factory: Factory
    invariants: Sequence[Invariant]


def open_project(
    folder: Path, factory: Factory | str | None, invariants: Sequence[Invariant] | None
) -> Project:
    """The project of the scenarios in `folder`: the nearest app.py above, or the working folder."""
    folder = folder.resolve()
    above = (folder, *folder.parents)
    root = next((each for each in above if (each / "app.py").is_file()), Path.cwd())
    homes = [folder, *(each for each in above if each.name == "scenarios")]
    if factory is None:  # Another factory may build another agent, which they do not fit.
        homes.append(root / "scenarios")
    if factory is None or isinstance(factory, str):
        factory = _factory(factory or DEFAULT_FACTORY, Path.cwd() if factory else root)
    if invariants is None:
        file = next((each / INVARIANTS for each in homes if (each / INVARIANTS).is_file()), None)
        found = load(f"{file}:invariants") if file else []
        if not isinstance(found, Sequence):
            raise ConfigError(f"`invariants` in {file} must be a list of functions.")
        invariants = found
    if not all(callable(each) and not iscoroutinefunction(each) for each in invariants):
        raise ConfigError("An invariant must be a plain function that takes a Snapshot.")
    return Project(factory, invariants)


def _factory(spec: str, root: Path) -> Factory:
    advice = (
        "Scenarios never run on your real store or services. They need a function "
        "`agent_for_tests(folder: Path) -> Agent` that builds the agent over fakes in that folder."
    )
    try:
        found = load(spec, root)
    except ConfigError as error:
        raise ConfigError(f"{error} {advice}") from None
    try:
        signature(found).bind(root)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise ConfigError(f"{spec} is not a function of one folder. {advice}") from None
    return found  # type: ignore[return-value]
