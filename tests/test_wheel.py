"""The wheel works away from the checkout, and installs nothing but its own package."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from zipfile import ZipFile

from hatchling.builders.wheel import WheelBuilder

CHECKOUT = Path(__file__).parent.parent


def test_the_installed_wheel_runs_demo_init_and_replay(tmp_path):
    [wheel] = WheelBuilder(str(CHECKOUT)).build(directory=str(tmp_path), versions=["standard"])
    with ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"agent_runtime"}
    assert not [name for name in names if name.endswith((".pyc", ".db"))]

    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    python = home / "bin" / "python"
    install = ["--python", python, "install", "--no-deps", "--no-index", "--no-compile", wheel]
    subprocess.run([sys.executable, "-m", "pip", "-q", *install], check=True)
    # The dependencies are borrowed. Their folder's own .pth files, and so the checkout, are not.
    [packages] = home.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def run(*command, cwd=tmp_path, input=""):
        done = subprocess.run(command, cwd=cwd, input=input, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    where = "from importlib.util import find_spec as f; print(f('agent_runtime').origin, f('app'))"
    assert run(python, "-c", where) == f"{packages / 'agent_runtime' / '__init__.py'} None\n"
    command = home / "bin" / "agent-runtime"
    said = run(command, "demo", input="Refund order A1001, it arrived broken\nyes\n")
    assert said.endswith("[DONE, completed]\n")
    run(command, "init", "shop")
    scenarios = len(list((CHECKOUT / "scenarios").glob("*.yaml")))
    assert f"{scenarios} passed" in run(command, "replay", "scenarios", cwd=tmp_path / "shop")
