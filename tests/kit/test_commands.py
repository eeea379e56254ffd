"""The kit as users meet it: on the command line, and as a pytest plugin."""

import subprocess
import sys

import pytest

from agent_runtime.cli import main
from agent_runtime.project import load_agent
from agent_runtime.testing import files
from tests.models.loopback import Loopback, Say

IMPORTED = """
import sys
def test_imports():
    assert not {{name for name in sys.modules if name.startswith({0!r})}}
"""


@pytest.fixture
def run(project, monkeypatch, capsys):
    def run(*args):
        monkeypatch.setattr(sys, "argv", ["agent-runtime", *args])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, "".join(capsys.readouterr())

    return run


def test_replay_exits_0_1_or_2(run, project):
    path = project / "scenarios" / "declined.yaml"
    code, said = run("replay", str(path), "--junit", "out/junit.xml")
    assert (code, said.splitlines()[:2]) == (0, ["1 passed, 0 failed.", "No scenario reached:"])
    assert b'tests="1"' in (project / "out" / "junit.xml").read_bytes()
    path.write_text(path.read_text().replace("state: failed", "state: done"))
    code, said = run("replay", "scenarios/declined.yaml")
    assert code == 1
    assert "scenarios/declined.yaml:10: step 2: state: expected done, got failed" in said
    path.write_text("user: ana\nstep: []")
    assert run("replay")[0] == run("replay", "missing.yaml")[0] == run("replay", "tools")[0] == 2


def test_replay_prints_the_schema(run):
    assert run("replay", "--schema") == (0, files.json_schema())


def test_verify_reports_what_ran_or_writes_a_failure(run, project):
    code, said = run("verify", "--runs", "10", "--seed", "1")
    assert (code, "actions really ran" in said) == (0, True)
    (project / "scenarios" / "invariants.py").write_text(
        "def nothing_runs(seen): return not seen.actions\ninvariants = [nothing_runs]"
    )
    del sys.modules["invariants"]
    code, said = run("verify", "--runs", "10", "--seed", "1")
    assert code == 1
    assert run(*said.split("agent-runtime ")[-1].split())[0] == 1


def test_a_stored_conversation_is_recorded_and_replayed(run):
    agent = load_agent("app:agent")
    agent.step_sync("chat", "Refund order A1001, it arrived broken", user="ana")
    agent.step_sync("chat", "yes", user="ana")
    agent.close_sync()
    assert run("record", "chat", "-o", "scenarios/chat.yaml")[0] == 0
    assert run("replay", "scenarios/chat.yaml")[0] == 0
    assert run("record", "chat", "-o", "scenarios/chat.yaml")[0] == 2
    assert run("record", "nobody")[0] == 2
    assert len(agent.deps.refunds()) == 1


def pytest_in(folder):
    # Other plugins are slow to load, and import what this one must not.
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "agent_runtime"]
    return subprocess.run([*command, "-q"], cwd=folder, capture_output=True, text=True).stdout


def test_pytest_collects_scenarios(project):
    for path in files.find(["scenarios"])[2:]:
        path.unlink()
    (project / "scenarios" / "wrong.yml").write_text("user: ana\nsteps: [custmer: hi]")
    (project / "compose.yaml").write_text("services: {}")
    said = pytest_in(project)
    assert "1 failed, 2 passed" in said
    assert "wrong.yml:2: unknown key 'custmer'" in said


def test_other_projects_have_nothing_collected_and_next_to_nothing_imported(tmp_path):
    (tmp_path / "scenarios").mkdir()
    (tmp_path / "scenarios" / "load.yaml").write_text("users: 100")
    (tmp_path / "app.py").write_text("app = None")
    heavy = ("pydantic", "ruamel", "hypothesis", "agent_runtime.core", "agent_runtime.testing")
    (tmp_path / "test_it.py").write_text(IMPORTED.format(heavy))
    assert pytest_in(tmp_path).splitlines()[-1].startswith("1 passed in")


def test_the_stand_in_models_import_none_of_the_kit():
    check = IMPORTED.format(("hypothesis", "pytest", "ruamel")) + "test_imports()"
    code = f"from agent_runtime.testing import ScriptedModel\n{check}"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_replay_scores_a_model_behind_a_real_sdk(run, monkeypatch):
    monkeypatch.delenv("OPENAI_COMPATIBLE_API_KEY", raising=False)
    call = ("refund", '{"order_id": "A1001", "cents": 4999}')
    with Loopback() as server:
        server.script += [Say(calls=[call]), Say('{"next_state": "failed", "reply": "No."}')]
        url = f"{server.url}/openai-compatible"
        options = ["--model", "openai-compatible:local", "--base-url", url, "--repeat", "2"]
        code, said = run("replay", "scenarios/expired.yaml", *options)
    assert (code, server.rejected) == (1, [])
    assert "pass^1 50%, pass^2 0%, over 1 scenarios." in said
