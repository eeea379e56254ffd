"""Collects a project's scenario files as tests.

Pytest loads this in every run, so it imports nothing of the runtime until it has a scenario to run.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("agent_factory", "module:name of the function that builds the agent for tests")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """A scenario is a YAML file under `scenarios/`, in a project that has a factory for tests."""
    if file_path.suffix.lower() not in (".yaml", ".yml") or file_path.name.startswith("."):
        return None
    for folder in file_path.parents:
        if folder.name == "scenarios":
            named = (
                parent.config.getini("agent_factory") and folder.parent == parent.config.rootpath
            )
            if named or _has_factory(folder.parent):
                return ScenarioFile.from_parent(parent, path=file_path)
    return None


@cache
def _has_factory(project: Path) -> bool:
    app = project / "app.py"
    return app.is_file() and b"agent_for_tests" in app.read_bytes()


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield ScenarioItem.from_parent(self, name=self.path.stem)


class ScenarioItem(pytest.Item):
    def runtest(self) -> None:
        from agent_runtime.core.errors import ConfigError
        from agent_runtime.testing.replaying import replay

        try:
            [run] = replay(self.path, factory=self.config.getini("agent_factory") or None).runs
            problems = run.problems
        except ConfigError as error:
            problems = [str(error)]
        if problems:
            pytest.fail("\n".join(problems), pytrace=False)

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, f"scenario: {self.name}"
