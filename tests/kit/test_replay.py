import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from defusedxml import ElementTree

from agent_runtime import Agent, ConfigError, Outcome, Policy, Risk, tool
from agent_runtime.testing import FunctionModel, files, replay
from tests.kit import shop
from tests.kit.conftest import ROOT

ASK = """
- customer: Refund it
  model: {calls: {refund: {order_id: A1, cents: 600}}}
"""
PAID = ASK + "- customer: yes\n  expect: {state: done, ran: {refund: 1}}\n"


def test_the_shipped_scenarios_reach_every_transition_rule_verdict_and_outcome(project):
    report = replay("scenarios")
    assert (report.failed, report.unreached) == ([], [])
    steps = [step for path in files.find(["scenarios"]) for step in files.read(path).scenario.steps]
    expects = [step.expect for step in steps if step.expect]
    assert {each.outcome for each in expects} == {None, *Outcome}
    assert {each.verdict for each in expects} == {None, "allow", "escalate", "deny"}


@pytest.mark.parametrize(
    ("expect", "problem"),
    [
        ("state: failed", "state: expected failed, got done"),
        ("outcome: null", "outcome: expected null, got completed"),
        ("waiting_for: staff", "waiting_for: expected staff, got null"),
        ("verdict: deny", "verdict: expected deny, got allow"),
        ("rule: mine", "rule: expected mine, got amount"),
        ("actions: failed", 'actions: expected ["failed"], got ["ok"]'),
        ("plan: {refund: {cents: 1}}", 'plan: expected [{"refund": {"cents": 1}}], got [{"ref'),
        ("slots: {cents: 1}", 'slots: expected {"cents": 1}, got {}'),
        ("says: Sorry", 'says: expected Sorry in "Done: Refund 600 on A1'),
        ("never_says: Done", 'never_says: did not expect Done in "Done: '),
        ("refused: 1", "refused: expected 1, got 0"),
        ("ran: {refund: 2}", "ran: expected refund to have run 2 times, got 1"),
        ("inbox: approval", 'inbox: expected ["approval"], got []'),
        ("error: Conflict", "error: expected Conflict, got none"),
    ],
)
def test_a_mismatch_gives_line_step_expected_and_actual(play, expect, problem):
    [found] = play(f"{ASK}- customer: yes\n  expect:\n    {expect}")
    assert found.startswith(f"7: step 2: {problem}")


@pytest.mark.parametrize(
    ("step", "problem"),
    [
        ("wait: 1s\n  fault: {crash: after_effect}", "8: step 3: This fault never fired."),
        ("customer: no\n  model: [{}, {}]", "8: step 3: The model was never asked for answer 2."),
        ("customer: Hm\n  model: {next_state: done}", "asked for answer 2, and the step has 1."),
        ("wait: 1s\n  given: {call: {order: {}}, result: 1}", "8: step 3: No call in this step"),
        ("press: confirm\n  plan: 2", "7: step 3: The conversation 'ana' has had 1 plans."),
        ("worker: resume", "7: step 3: No worker is paused."),
        ("reviewer: approve\n  by: ana", "error: expected none, got Forbidden"),
    ],
)
def test_what_a_scenario_declares_must_happen(play, step, problem):
    [found] = play(f"{PAID}- {step}")
    assert problem in found


def test_a_misspelt_tool_cannot_pass_for_one_that_never_ran(play):
    with pytest.raises(ConfigError, match=r":4: the agent has no tool 'refnd'.*'refund'"):
        play("- wait: 1s\n  expect: {ran: {refnd: 0}}")


@pytest.mark.parametrize(
    ("fault", "status", "ran"),
    [
        ("crash: before_commit", "planned", 0),
        ("crash: after_facts", "planned", 0),
        ("crash: before_claim", "planned", 0),
        ("crash: after_claim", "running", 0),
        ("crash: before_effect", "running", 0),
        ("crash: after_effect", "running", 1),
        ("crash: before_commit, nth: 2", "running", 1),
        ("crash: after_commit, nth: 2", "ok", 1),
        ("pause: after_claim", "running", 0),
        ("disconnect: after_facts", "planned", 0),
        ("disconnect: before_effect", "ok", 1),
        ("error: after_claim", "ok", 1),
        ("error: before_effect", "unknown", 0),
        ("error: after_effect", "unknown", 1),
        ("timeout: before_effect", "unknown", 0),
        ("timeout: after_effect", "unknown", 1),
        ("raises: NoEffect", "failed", 0),
        ("raises: Pending", "unknown", 1),
        ("down: facts", "planned", 0),
    ],
)
def test_each_fault_strikes_where_it_says(play, fault, status, ran):
    expect = f"expect: {{actions: {status}, ran: {{refund: {ran}}}}}"
    assert play(f"{ASK}- press: confirm\n  fault: {{{fault}}}\n  {expect}") == []


def test_a_late_result_contradicts_a_reviewer(play):
    steps = """
- press: confirm
  fault: {pause: before_effect}
- wait: 2m
  expect: {actions: unknown}
- reviewer: resolve
  applied: false
- worker: resume
  expect: {actions: ok, inbox: contradiction, says: A correction}
- reviewer: resolve
  expect: {inbox: []}
"""
    assert play(ASK + steps) == []


def test_a_lookup_that_answers_after_it_has_failed_breaks_no_promise(play):
    invoke = "- invoke: {order: {order_id: A1}}\n  key: k\n  fault: {pause: before_effect}\n"
    assert play(invoke + "- wait: 1m\n  conversation: k\n  expect: {outcome: failed}") == []


def test_a_store_that_is_down_raises_to_the_caller(play):
    step = "- press: confirm\n  fault: {down: store}\n  expect: {error: StoreUnavailable}"
    assert play(ASK + step) == []


def test_replay_holds_the_promises_and_the_invariants(play):
    assert "Broken: promise 2" in play(PAID.replace("yes", "yes\n  agrees: false"))[0]

    def nothing_is_paid(seen):
        assert not seen.actions, f"{seen.actions[0].args['cents']} cents were."

    [found] = play(PAID, invariants=[nothing_is_paid])
    assert found.startswith("5: step 2: Broken: nothing_is_paid. 600 cents were.")


def test_the_agents_own_store_model_and_tools_are_left_alone(play, tmp_path):
    run, live = shop.refund.run, tmp_path / "live.db"
    assert play(PAID, factory=lambda folder: shop.factory(folder, store=f"sqlite:///{live}")) == []
    assert not live.exists()
    assert shop.refund.run is run


async def test_tools_may_really_wait_or_run_a_loop_and_so_may_the_test(play):
    @tool(risk=Risk.READ)
    async def waits():
        await asyncio.sleep(0.01)
        await asyncio.wrap_future(threads.submit(time.sleep, 0.01))
        return "first"

    @tool(risk=Risk.READ)
    def loops():
        return asyncio.run(asyncio.sleep(0, "second"))

    def results(request):
        return {"reply": " ".join(m.text for m in request.messages if m.role == "tool")}

    def factory(folder):
        return Agent(None, tools=[waits, loops], policy=Policy(version="1", allow=[waits, loops]))

    def answer(request):
        calls = [{"tool": "waits"}, {"tool": "loops"}]
        heard.append(results(request)["reply"])
        return {} if heard[-1] else {"calls": calls}

    heard = []
    with ThreadPoolExecutor(1) as threads:
        steps = "- customer: Hi\n  expect: {state: collect}"
        assert play(steps, factory=factory, model=FunctionModel(answer)) == []
    assert heard == ["", "first second"]


def test_a_fake_that_hangs_costs_only_its_timeout(play):
    @tool(risk=Risk.WRITE, resource="all", timeout=0.02)
    async def hangs():
        await asyncio.sleep(3600)

    def factory(folder):
        return Agent(None, tools=[hangs], policy=Policy(version="1", allow=[hangs]))

    assert (
        play("- invoke: {hangs: {}}\n  key: k\n  expect: {actions: unknown}", factory=factory) == []
    )


def test_a_live_model_is_scored_on_what_it_does_and_not_on_how(tmp_path):
    script = ASK + "  expect: {says: Scripted, plan: {refund: {cents: 600}}}"
    (tmp_path / "a.yaml").write_text(f"user: ana\nsteps:{script}")
    (tmp_path / "b.yaml").write_text(f"user: ana\nsteps:{script}")
    (tmp_path / "c.yaml").write_text(f"user: ana\nscripted_only: true\nsteps:{script}")
    calls = count(1)

    def wrong_the_fourth_time(request):
        args = {"order_id": "A1", "cents": 6 if next(calls) == 4 else 600}
        return json.dumps({"calls": [{"tool": "refund", "args": args}]})

    model = FunctionModel(wrong_the_fourth_time)
    report = replay(tmp_path, factory=shop.factory, model=model, repeat=2)
    assert (len(report.runs), report.pass_1, report.pass_k) == (4, 0.75, 0.5)
    suite = ElementTree.fromstring(report.junit())[0]
    assert [(case.get("name"), len(case)) for case in suite] == [
        ("a", 0),
        ("a [2]", 0),
        ("b", 0),
        ("b [2]", 1),
    ]
    assert {"rule vouchers", "transition execute -> done"} <= set(report.unreached)
    assert "rule amount" not in report.unreached


def test_the_project_is_found_above_the_scenario(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not replay(ROOT / "scenarios" / "small-refund.yaml").failed


def test_a_project_without_a_factory_is_told_what_to_add(project):
    (project / "app.py").write_text("agent = None")
    with pytest.raises(ConfigError, match=r"agent_for_tests\(folder: Path\) -> Agent"):
        replay("scenarios")
