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
INVARIANTS = Path("scenarios", "invariants.py")


@dataclass(slots=True)
class Project:
    factory: Factory
    invariants: Sequence[Invariant]


def root_of(path: Path) -> Path:
    """The nearest folder at or above `path` that has an app.py, or else the working folder."""
    path = path.resolve()
    return next((each for each in (path, *path.parents) if (each / "app.py").is_file()), Path.cwd())


def open_project(
    root: Path, factory: Factory | str | None, invariants: Sequence[Invariant] | None
) -> Project:
    if factory is None or isinstance(factory, str):
        factory = _factory(factory or DEFAULT_FACTORY, Path.cwd() if factory else root)
    if invariants is None:
        found = load(f"{INVARIANTS}:invariants", root) if (root / INVARIANTS).is_file() else []
        if not isinstance(found, Sequence):
            raise ConfigError(f"`invariants` in {INVARIANTS} must be a list of functions.")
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
