"""Each guard of the runtime is removed in turn, and the kit's own search must notice."""

import inspect
import math
import textwrap

import pytest

from agent_runtime import Status
from agent_runtime.core.consent import Reader
from agent_runtime.core.records import Case
from agent_runtime.gate.policy import Decision, Ruling
from agent_runtime.runtime import answers, cases, chat, claims, decisions, sweep
from agent_runtime.runtime.evidence import Report
from agent_runtime.runtime.executor import Executor
from agent_runtime.runtime.ledger import Transaction
from agent_runtime.runtime.looks import Gate
from agent_runtime.runtime.vetting import Vetting
from agent_runtime.testing import replay, verify
from agent_runtime.testing.verifying import Unproven
from tests.kit import shop


def stub(owner, name, function):
    return lambda patch: patch.setattr(owner, name, function)


def wrap(owner, name, wrapper):
    """`wrapper` gets the real function first."""

    def remove(patch):
        real = getattr(owner, name)
        patch.setattr(owner, name, lambda *args, **more: wrapper(real, *args, **more))

    return remove


def edit(function, old, new):
    def remove(patch):
        source = textwrap.dedent(inspect.getsource(function))
        assert source.count(old) == 1, f"{function.__qualname__} no longer holds {old!r} once."
        scope = {}
        exec(source.replace(old, new), dict(function.__globals__), scope)
        patch.setattr(function, "__code__", scope[function.__name__].__code__)

    return remove


def ignoring_denials_at(ignored):
    async def look(real, gate, tx, case, bound, stage, *args, **more):
        look = await real(gate, tx, case, bound, stage, *args, **more)
        by_rule = look.ruling.rule in ("mine", "amount")
        if stage == ignored and by_rule and look.ruling.decision is Decision.DENY:
            look.ruling = Ruling(Decision.ALLOW, look.ruling.rule)
            look.line = bound.tool.resource and await bound.tool.line(look.ctx, bound.model)
        return look

    return wrap(Gate, "look", look)


def any_resource_version(real, tx, key, record, expect=None, *more):
    real(tx, key, record, None if key.startswith("resource:") else expect, *more)


def without_lease(real, executor, source, bound, ctx, send_by):
    return real(executor, source, bound, ctx, math.inf)


def slots_at_once(real, vetting, proposal, *more, **options):
    vetting.case.slots = vetting.briefing.patch(vetting.case.slots, proposal.slots)
    return real(vetting, proposal, *more, **options)


def errors_fail(source, error):
    return Report(source, Status.FAILED if source == "tool" else Status.UNKNOWN)


# What is removed, how, and the promises by which that can show.
GUARDS = {
    "the runtime's own reading of a yes": (stub(Reader, "agrees", lambda *_: True), "2"),
    "a yes answers the plan last shown": (
        edit(answers.Answering._yes, "self.showing == (plan.id, record.asked)", "True"),
        "2",
    ),
    "the owner of a conversation": (stub(cases, "check_owner", lambda *_: None), "2"),
    "approval": (stub(claims, "escalations", lambda _: []), "2"),
    "no review of one's own case": (stub(decisions, "_check_reviewer", lambda *_: None), "2"),
    "the line is rendered again": (edit(claims.advance, "look.line != action.line", "False"), "2"),
    "the second gate": (ignoring_denials_at("run"), "3"),
    "the gate on lookups": (ignoring_denials_at("lookup"), "3"),
    "the resource's version": (wrap(Transaction, "write", any_resource_version), "235"),
    "the history's version": (wrap(claims, "touch_history", lambda f, tx, _: f(tx, None)), "2"),
    "the lease": (wrap(Executor, "send", without_lease), "4"),
    "the message id": (edit(chat._Arrival.answer, "if tx.seen else", "if False else"), "24"),
    "no resend outside the window": (
        edit(sweep.Sweeper._inquire, "(tool.dedup_window or 0) / 2", "1e9"),
        "4",
    ),
    "an error is unknown": (stub(Report, "raised", errors_fail), "5"),
    "a lapsed lease is unknown": (edit(sweep._lapse, "UNKNOWN", "type(UNKNOWN).FAILED"), "5"),
    "doubt holds its resource": (edit(Gate._prepare, "look.resource.holders", "None"), "5"),
    "a refused proposal sets no slot": (wrap(Vetting, "accept", slots_at_once), "1"),
    "the model's text is marked": (
        edit(answers.Answering._move, "Author.MODEL", "Author.RUNTIME"),
        "6",
    ),
    "the sweep finishes a plan": (stub(Case, "due", lambda _: []), "8"),
    "the outbox": (stub(Transaction, "notify", lambda *_: None), "8"),
}


@pytest.mark.parametrize("guard", GUARDS)
def test_a_removed_guard_is_found_and_written_as_a_scenario(guard, scenarios, monkeypatch):
    remove, promises = GUARDS[guard]
    with monkeypatch.context() as patch:
        remove(patch)
        with pytest.raises(Unproven, match=f"^Broken: promise [{promises}]") as found:
            verify(shop.factory, scenarios=scenarios, runs=400, seed=1)
        [run] = replay(found.value.path, factory=shop.factory).failed
        assert str(found.value).split(".")[0] in run.problems[0]
    assert not replay(found.value.path, factory=shop.factory).failed


@pytest.mark.parametrize(
    ("right", "wrong", "invariant"),
    [
        ("call.args.cents > left", "call.args.cents > order.paid_cents", "never_exceed"),
        ("[*earlier, dict(call.args)]", "[dict(call.args)]", "have_a_reviewer"),
    ],
)
def test_a_bug_planted_in_the_example_policy_is_found(project, right, wrong, invariant):
    policy = project / "policies" / "refunds.py"
    assert policy.read_text().count(right) == 1
    policy.write_text(policy.read_text().replace(right, wrong))
    with pytest.raises(Unproven, match=invariant) as found:
        verify(runs=400, seed=1)
    assert len(found.value.path.read_text().splitlines()) < 45
    [run] = replay(found.value.path).failed
    assert invariant in run.problems[0]
