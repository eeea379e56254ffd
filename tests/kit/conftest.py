import shutil
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from agent_runtime.testing import replay
from tests.kit import shop

ROOT = Path(__file__).parents[2]
OWN_MODULES = ("app", "tools", "policies", "invariants")


@pytest.fixture
def scenarios(tmp_path):
    """A folder with the small shop's one scenario."""
    folder = tmp_path / "scenarios"
    folder.mkdir()
    (folder / "seed.yaml").write_text(shop.SCENARIO)
    return folder


@pytest.fixture
def play(tmp_path):
    """Replays these steps on the small shop, and returns the problems without their folder."""

    def play(steps, head="user: ana", factory=shop.factory, **options):
        path = tmp_path / "s.yaml"
        path.write_text(f"{head}\nsteps:\n{dedent(steps).strip()}\n", encoding="utf-8")
        [run] = replay(path, factory=factory, **options).runs
        return [problem.removeprefix(f"{path}:") for problem in run.problems]

    return play


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A copy of the refund agent, as the working folder."""
    folder = tmp_path / "project"
    for name in ("tools", "policies", "scenarios"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "app.py", folder)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def own():
        return [name for name in sys.modules if name.partition(".")[0] in OWN_MODULES]

    before = {name: sys.modules.pop(name) for name in own()}
    yield folder
    for name in own():
        del sys.modules[name]
    sys.modules.update(before)
