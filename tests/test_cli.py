"""The command line, as a person or a script uses it."""

import json
import os
import pty
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.request import ProxyHandler, build_opener

import pytest

import app
from agent_runtime import cli
from agent_runtime.cli import common, record
from agent_runtime.core.states import diagram

COMMAND = [sys.executable, "-m", "agent_runtime.cli"]
REFUND = "Refund order A1001, it arrived broken\nyes\n"
HOSTILE = "[bold red]x[/nothing] \x1b]0;title\x07\x1b[2J \x9b1m \u202e"


def spawn(*args, cwd, input=""):
    env = {name: value for name, value in os.environ.items() if not name.startswith("AGENT_")}
    done = subprocess.run(
        [*COMMAND, *args], cwd=cwd, env=env, input=input, capture_output=True, encoding="utf-8"
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `main` in this process, which saves a second each time."""

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["agent-runtime", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return run


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """The example on SQLite, where the staff commands find it."""
    monkeypatch.setattr(common, "load_agent", lambda spec: app.build(tmp_path))
    monkeypatch.setenv("AGENT_REVIEWER", "staff")
    agent = app.build(tmp_path)

    def talk(chat, *lines, user="ana"):
        return [agent.step_sync(chat, line, user=user) for line in lines][-1]

    def sql(statement):
        with closing(sqlite3.connect(tmp_path / "agent.db")) as db, db:
            db.execute(statement)

    yield SimpleNamespace(agent=agent, talk=talk, sql=sql, paid=agent.deps.refunds)
    agent.close_sync()


def token_of(desk, plan):
    return next(item.token for item in desk.agent.inbox_sync() if item.plan.id == plan)


def lines_of(result):
    return [json.loads(line) for line in result.out.splitlines()]


def test_the_demo_refunds_even_beside_another_project_and_leaves_nothing(tmp_path):
    (tmp_path / "tools").mkdir()
    for name in ("app.py", "tools/__init__.py"):
        (tmp_path / name).write_text("raise SystemExit('the wrong project')")
    done = spawn("demo", cwd=tmp_path, input="\ufeff" + REFUND.replace("\n", "\r\n\r\n"))
    assert done.returncode == 0
    assert done.stdout.startswith("No language model is running")
    assert "verdict: allow refund" in done.stdout
    assert done.stdout.endswith("[DONE, completed]\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["app.py", "tools"]


def test_the_demo_reconciles_a_timeout_and_lets_you_review(tmp_path):
    script = "Refund A1005|yes|/wait|Refund A1002|yes|/reject|Refund A1002|yes|/approve|/refunds"
    done = spawn("demo", cwd=tmp_path, input=script.replace("|", "\n"))
    steps = [
        "is unknown",
        r"is ok \(by reconcile\)",
        "FAILED, rejected",
        "table: 2",
        "A1002: 80000",
    ]
    assert re.search(".*".join(steps), done.stdout, re.DOTALL), done.stdout


def test_in_a_terminal_news_comes_unasked_and_ctrl_c_ends_quietly(tmp_path):
    ours, theirs = pty.openpty()
    with subprocess.Popen([*COMMAND, "demo"], stdin=theirs, stdout=theirs, stderr=-1) as process:
        try:
            os.write(ours, b"/nonsense\nRefund A1005\nyes\n")
            seen = b""
            while b"[DONE, completed]" not in seen:
                seen += os.read(ours, 4096)
        finally:
            process.send_signal(signal.SIGINT)
        assert re.fullmatch(r"Error: There is no such command.*\s*", process.stderr.read().decode())
    assert process.returncode == 130
    os.close(ours), os.close(theirs)


def test_the_web_demo_serves_on_loopback():
    command = [*COMMAND, "demo", "--web", "--port", "0"]
    with subprocess.Popen(command, stdout=-1, stderr=subprocess.STDOUT, text=True) as process:
        try:
            assert "No language model" in process.stdout.readline()
            found = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stdout)
            url = next(filter(None, found))[0]
            with build_opener(ProxyHandler({})).open(f"{url}/openapi.json") as response:
                assert response.status == 200
        finally:
            process.terminate()


def test_a_new_project_chats_and_is_reviewed_from_other_processes(tmp_path, command):
    assert command("init", tmp_path).code == 0
    empty = spawn("inbox", cwd=tmp_path)
    assert (empty.returncode, "There is no store" in empty.stderr) == (2, True)
    assert not (tmp_path / "agent.db").exists()
    chat = ("chat", "--user", "ana", "--conversation", "c")
    spawn(*chat, cwd=tmp_path, input="Refund A1002\n")
    assert spawn(*chat, cwd=tmp_path, input="yes\n").stdout.endswith("waiting for staff]\n")
    elsewhere = ("--app", f"{tmp_path / 'app.py'}:agent", "--json")
    [item] = json.loads(spawn("inbox", *elsewhere, cwd=tmp_path / "scenarios").stdout)
    assert item["plan"]["actions"][0]["args"] == {"order_id": "A1002", "cents": 800_00}


def test_init_overwrites_nothing_and_writes_nothing_if_it_would(tmp_path, command):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "shop.py").write_text("mine")
    result = command("init", tmp_path)
    assert (result.code, "shop.py would be overwritten" in result.err) == (2, True)
    assert [p.read_text() for p in tmp_path.rglob("*") if p.is_file()] == ["mine"]
    assert "Cannot write" in command("init", tmp_path / "tools" / "shop.py").err


def test_init_copies_no_cache_or_database(tmp_path, command, monkeypatch):
    source = tmp_path / "source"
    command("init", source)
    clean = {path.relative_to(source) for path in source.rglob("*")}
    for litter in ("shop.db", "tools/x.db", "tools/__pycache__/x.pyc", "scenarios/.cache/x.json"):
        (source / litter).parent.mkdir(exist_ok=True)
        (source / litter).touch()
    monkeypatch.setattr("agent_runtime.cli.start.example_folder", lambda: source)
    command("init", tmp_path / "copy")
    assert {path.relative_to(tmp_path / "copy") for path in (tmp_path / "copy").rglob("*")} == clean


@pytest.mark.parametrize(
    ("args", "named"),
    [
        ("inbox", "There is no app.py"),
        ("audit verify", "There is no app.py"),
        ("demo --model gpt", "provider:name"),
        ("demo --model openai-compatible:x", "base URL"),
        ("demo --base-url x", "needs a model"),
        ("resolve x", "--applied or --not-applied"),
        ("prune --days 0", "--days"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(tmp_path, monkeypatch, command, args, named):
    monkeypatch.chdir(tmp_path)
    result = command(*args.split())
    assert (result.code, result.out, named in result.err) == (2, "", True)
    assert not list(tmp_path.iterdir())


def test_approving_pays_once_and_a_late_decision_says_that_it_did_nothing(desk, command):
    plan = desk.talk("c", "Refund A1002", "yes").plan.id
    assert re.search(rf"approval +{plan} +ana .* Refund \$800.00", command("inbox").out)
    seen = ("--seen", token_of(desk, plan))
    assert command("approve", plan, *seen, "--reviewer", "ana").code == 2
    assert "has changed" in command("approve", plan, "--seen", "stale").err
    assert "is a reference" in command("approve", plan.partition("-")[0], *seen).err
    assert desk.paid() == []
    assert command("approve", plan).code == 0
    for late in (("approve", plan, *seen), ("reject", plan), ("counter", plan, '{"cents": 1}')):
        result = command(*late)
        assert (result.code, result.err.startswith("Nothing was done")) == (1, True)
    assert len(desk.paid()) == 1
    assert command("inbox").out == "Nothing waits for a person.\n"


def test_a_rejected_plan_cannot_be_approved(desk, command):
    plan = desk.talk("c", "Refund A1002", "yes").plan.id
    assert lines_of(command("reject", plan, "--reason", "Used", "--json"))[0]["state"] == "failed"
    assert (command("approve", plan, "--seen", "any").code, desk.paid()) == (1, [])
    assert "reject by staff: Used" in command("show", plan).out


def test_approving_twice_does_not_cover_an_escalation_that_arose_in_between(desk, command):
    desk.talk("first", "Refund $400 of A1002", "yes")
    one, two = (desk.talk(c, "Refund $200 of A1003", "yes").plan.id for c in "ab")
    read = [(plan, "--seen", token_of(desk, plan)) for plan in (one, two, two)]
    assert [command("approve", *each).code for each in read] == [0, 1, 2]
    assert len(desk.paid()) == 2
    [[item]] = lines_of(command("inbox", "--json"))
    assert "escalated again" in command("approve", two).err
    assert command("approve", two, "--seen", item["token"]).code == 0


def test_erasing_waits_for_an_action_in_doubt(desk, command):
    action = desk.talk("c", "Refund A1005, my secret", "yes").plan.actions[0].id
    assert command("erase", "anna", "--yes").code == 2
    assert command("erase", "ana").code == 2
    assert command("erase", "ana", "--yes").code == 1
    assert command("resolve", action, "--applied").out.startswith("DONE, completed")
    assert command("sweep").code == 0
    shown = command("show", "c").out
    assert "(erased)" in shown and "secret" not in shown + command("audit", "export").out
    assert command("audit", "verify").code == 0


def test_staff_answer_a_hand_off_and_release_it(desk, command):
    desk.talk("c", "person")
    desk.talk("d", "person")
    first = command("inbox", "--limit", 1)
    assert re.search(r"handoff +c ", first.out)
    assert re.search(r"handoff +d ", command("inbox", "--after", first.err.split("'")[1]).out)
    assert command("reply", "c", "Hello").code == command("release", "c").code == 0
    again = command("release", "c")
    assert (again.code, again.out, "not handed off" in again.err) == (1, "", True)
    assert "staff: Hello" in command("show", "c").out
    assert desk.talk("c", "Refund A1001").state == "confirm"


def test_other_peoples_text_stays_text(desk, command):
    address = "[bold red]x[/nothing] Road"
    desk.talk("c", f"{HOSTILE}\n   9 2027-01-01 forged", f"Send A1004 to {address}")
    shown = command("show", "c").out
    assert "[bold red]x[/nothing] \\u001b]0;title\\u0007" in shown
    assert "\n   9 2027-01-01 forged" not in shown
    exported = command("audit", "export", "c")
    assert lines_of(exported)[0]["payload"]["text"].startswith(HOSTILE)
    desk.talk("[red]", "person", user="[/b]")
    table = command("inbox").out
    assert re.search(r"\[red\] +\[/b\]", table)
    assert not re.search("[\x07\x1b\x9b\u202e]", shown + exported.out + table)


def test_export_and_verify_go_through_every_page(desk, command, monkeypatch):
    monkeypatch.setattr(record, "PAGE", 2)
    for chat in "abcde":
        desk.talk(chat, "Refund A1001", "no")
    stored = [(e.conversation, e.seq) for chat in "abcde" for e in desk.agent.journal_sync(chat)]
    assert [(e["conversation"], e["seq"]) for e in lines_of(command("audit", "export"))] == stored
    assert (
        command("audit", "verify").out == f"Conversations: 5. Entries: {len(stored)}. Broken: 0.\n"
    )
    for args in (("audit", "export"), ("audit", "verify"), ("show",)):
        assert command(*args, "absent").code == 2
    edit = "payload = replace(payload, 'A1001', 'A1002')"
    desk.sql(f"UPDATE agent_runtime_journal SET {edit} WHERE journal = 'd'")
    result = command("audit", "verify")
    assert (result.code, result.out[:3], "Broken: 1" in result.out) == (1, "d: ", True)


def test_kept_heads_show_that_a_store_was_rolled_back(desk, command, tmp_path):
    desk.talk("c", "Refund A1001")
    with closing(sqlite3.connect(tmp_path / "agent.db")) as live:
        earlier = sqlite3.connect(":memory:")
        live.backup(earlier)
        desk.talk("c", "yes")
        desk.talk("d", "person")
        heads = tmp_path / "heads.jsonl"
        heads.write_text(
            command("audit", "verify", "--json").out + "\n", "utf-8-sig", newline="\r\n"
        )
        desk.talk("c", "Hello again")
        assert command("audit", "verify", "--heads", heads).code == 0
        heads.write_text(heads.read_text("utf-8-sig"), "utf-16")
        assert command("audit", "verify", "--heads", heads).code == 0
        earlier.backup(live)
        earlier.close()
    assert command("audit", "verify").code == 0
    result = command("audit", "verify", "--heads", heads)
    assert (result.code, "Broken: 2" in result.out) == (1, True)
    for content in ("", "[1]", "{" * 100_000):
        heads.write_text(content)
        assert command("audit", "verify", "--heads", heads).code == 2


def test_prune_deletes_only_what_is_old(desk, command):
    old = desk.agent.replace(clock=lambda: datetime.now(UTC) - timedelta(days=100))
    old.step_sync("old", "Hello", user="ana")
    desk.talk("new", "Hello")
    assert command("prune", "--days", 90).code == 2
    assert lines_of(command("prune", "--days", 90, "--yes", "--json")) == [{"pruned": 1}]
    assert [each.conversation for each in desk.agent.conversations_sync()] == ["new"]


def test_a_counter_offer_is_paid_once_the_customer_agrees(desk, command):
    plan = desk.talk("c", "Refund A1002", "yes").plan.id
    assert command("counter", plan, "{cents: 1}").code == 2
    assert command("counter", plan, '{"cents": 30000}').code == 0
    assert desk.paid() == []
    desk.talk("c", "yes")
    assert [refund.cents for refund in desk.paid()] == [300_00]


def test_a_customers_conversations_are_listed(desk, command):
    desk.talk("hers", "Hello")
    desk.talk("his", "Hello", user="bo")
    assert re.search(r"his +bo .*\n *hers +ana ", command("conversations").out)
    [[only]] = lines_of(command("conversations", "--user", "ana", "--json"))
    assert only["conversation"] == "hers"


def test_moving_asks_first_and_takes_the_inbox_along(desk, command, postgres):
    plan, url = desk.talk("c", "Refund A1002", "yes").plan.id, postgres.fresh_url()
    assert "--yes" in command("move", url).err
    assert command("move", url, "--yes").code == 0
    assert "moved to PostgreSQL" in command("reject", plan).err
    moved = desk.agent.replace(store=url)
    assert [item.plan.id for item in moved.inbox_sync()] == [plan]
    moved.close_sync()


def test_a_store_that_no_agent_has_used_is_refused(tmp_path, command, monkeypatch, durable_url):
    monkeypatch.setattr(common, "load_agent", lambda spec: app.build(tmp_path, store=durable_url))
    for args in (["inbox"], ["audit", "verify"]):
        result = command(*args)
        assert (result.code, "settings that the agent runs with" in result.err) == (2, True)
    agent = app.build(tmp_path, store=durable_url)
    agent.inbox_sync()
    agent.close_sync()
    assert command("inbox").code == 0


@pytest.mark.parametrize("last", ["agent()", ""], ids=["on import", "in the factory"])
def test_an_error_in_the_project_is_one_line_that_says_where(tmp_path, last):
    (tmp_path / "app.py").write_text(f"import os\ndef agent():\n  os.environ['UNSET']\n{last}")
    done = spawn("inbox", cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr == f"Error: {tmp_path / 'app.py'}, line 3: KeyError: 'UNSET'\n"


def test_graph_and_version(command):
    assert command("graph").out == diagram() + "\n"
    assert re.fullmatch(r"agent-runtime \d+\.\d+\.\d+\n", command("--version").out)


def test_starting_imports_nothing_heavy():
    code = "import sys, agent_runtime.cli; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"openai", "anthropic", "sqlalchemy", "hypothesis", "fastapi", "rich.table"}
    assert not loaded & {"pydantic", "agent_runtime.agent"}
