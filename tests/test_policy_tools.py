"""Trying a policy before it is enforced: on one call, on the journal, and in shadow."""

import json
import random
import sys
from dataclasses import dataclass, make_dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any

import pytest
from typer.testing import CliRunner

from agent_runtime import AgentError, ConfigError, NoEffect, Policy, allow, deny, escalate
from agent_runtime.cli import policy as cli
from agent_runtime.testing import past
from agent_runtime.testing.backtest import backtest
from tests.world import Order, call, propose, raising, refund


def returns(world, kind, load=None):
    async def loader(ctx, order_id):
        return load() if load else world.order(ctx.user, order_id)

    loader.__annotations__["return"] = kind
    world.agent.tools["refund"].facts(loader)


@pytest.fixture
def world(make_world):
    world = make_world()
    returns(world, Order | None)
    return world


def policy_of(rule, days=None):
    policy = Policy(version="candidate", allow=["get_order"])
    policy.rule("refund", history=days and timedelta(days=days))(rule)
    return policy


def tighter(call):
    if call.facts is None or call.args.cents > call.facts.refundable / 2:
        return deny("Over half the order")
    return escalate("Over $20") if call.args.cents > 2000 else allow()


def yearly(call):
    total = call.args.cents + sum(each.args["cents"] for each in call.history)
    return escalate(str(total)) if total > 10_000 else allow()


def changes(comparison):
    return [(c.before, c.before_rule, c.after, c.after_rule, c.count) for c in comparison.changes]


def gaps(report):
    counted = sum(gap.count for gap in report.unjudged)
    assert report.calls == report.runtime + counted + report.candidate.compared
    return {gap.why: gap.count for gap in report.unjudged}


async def pay(world, cents, order="A1", user="ana"):
    world.wait(seconds=1)
    args = {"order_id": order, "cents": cents}
    return await world.agent.invoke("refund", args, user=user, key=str(world.now))


async def test_changes_are_shown_by_rule_and_each_call_counts_once(stored_world):
    world = stored_world
    returns(world, Order | None)
    await world.say("Look", {"calls": [call("get_order", order_id="A1")]}, {"reply": "Here"})
    await world.agreed(refund(1000), refund(3000, "A2"), refund(4000))
    turn = await world.agreed(refund(60_000, "B1"), chat="other", user="bo")
    await world.agent.approve(turn.plan.id, reviewer="staff")
    paid, world.before = list(world.paid), raising(AssertionError())
    world.order = None  # Neither a loader nor a tool can run now.

    report = await backtest(world.agent, policy_of(tighter), examples=1)
    assert (report.calls, report.candidate.changed, gaps(report)) == (5, 3, {})
    assert changes(report.candidate) == [
        ("allow", "limits", "escalate", "tighter", 2),
        ("escalate", "limits", "deny", "tighter", 1),
    ]
    [example] = report.candidate.changes[1].examples
    assert (example.conversation, example.user, example.args["cents"]) == ("other", "bo", 60_000)
    assert example.reason == "Over half the order"
    assert len(report.candidate.changes[0].examples) == 1
    assert world.paid == paid
    assert (await backtest(world.agent, world.policy)).candidate.changes == []


async def test_refused_proposals_that_share_an_id_are_told_apart(world):
    too_much = propose(refund(200_000))
    await world.say("Refund", too_much, too_much, propose(refund(300_000)))
    world.orders["A1"][1] = 300_000
    await world.say("Try again", propose(refund(300_000)))
    report = await backtest(world.agent, policy_of(lambda call: allow()))
    assert [(c.before, c.count) for c in report.candidate.changes] == [("deny", 2), ("escalate", 1)]


async def test_the_runtimes_own_verdicts_are_left_out(world):
    await pay(world, 100)
    assert (await pay(world, 100)).waiting_for == "staff"
    world.after = raising(TimeoutError())
    await pay(world, 200, "A2")
    assert (await pay(world, 300, "A2")).outcome == "denied"
    report = await backtest(world.agent, policy_of(lambda call: allow()))
    assert (report.calls, report.runtime, report.candidate.changed, gaps(report)) == (4, 2, 0, {})


async def test_a_rule_that_raises_is_reported_as_the_denial_it_would_be(world):
    await pay(world, 100)
    found = (await backtest(world.agent, policy_of(lambda call: call.facts.typo))).candidate
    assert (found.errors, found.changes[0].after) == (1, "deny")
    assert found.changes[0].examples[0].reason.startswith("AttributeError")


async def test_a_candidate_that_forgets_a_tool_is_refused(world):
    with pytest.raises(ConfigError, match="never mentions"):
        await backtest(world.agent, Policy(version="empty"))


@pytest.mark.parametrize("seed", range(4))
async def test_history_rebuilt_from_the_journal_is_what_the_gate_would_have_seen(make_world, seed):
    """The same traffic twice: a shadow reads 90 days live, and then a backtest rebuilds them."""

    def spy(seen):
        def rule(call):
            history = sorted((a.args["cents"], a.status, a.at) for a in call.history)
            seen.append((call.now, call.args.cents, history))

        return policy_of(rule, 90)

    live, rebuilt = [], []
    for shadow in (spy(live), None):
        world, dice = make_world(shadow=shadow), random.Random(seed)
        returns(world, Order | None)
        for n in range(30):
            user = dice.choice(["ana", "bo"])
            world.orders[f"O{n}"] = [user, 100_000]
            world.wait(days=dice.choice([1, 1, 25]))
            world.before = dice.choice([None, None, None, raising(NoEffect()), raising(OSError())])
            calls = [refund(10 * n + k + 1, f"O{n}") for k in range(dice.randint(1, 3))]
            await world.agreed(*calls, chat=f"{user}{dice.randrange(3)}", user=user)
            for item in await world.agent.inbox():
                if dice.random() < 0.2:
                    world.wait(hours=1)
                    applied = dice.random() < 0.5
                    await world.agent.resolve(item.action.id, applied=applied, reviewer="staff")
    assert gaps(await backtest(world.agent, spy(rebuilt))) == {}
    assert sorted(rebuilt) == sorted(live)
    statuses = {status for _, _, history in live for _, status, _ in history}
    assert statuses == {"ok", "unknown", "planned"}


async def test_history_too_long_for_its_entry_is_rebuilt(world, monkeypatch):
    monkeypatch.setattr(past, "PAGE", 7)
    for n in range(104):
        await pay(world, 1 + n % 2)
    rule = policy_of(lambda call: deny("Enough") if len(call.history) > 101 else allow(), 30)
    report = await backtest(world.agent, rule)
    assert (report.calls, report.candidate.changed, gaps(report)) == (104, 2, {})


async def test_a_conversation_that_moves_up_the_list_meanwhile_is_not_missed(world, monkeypatch):
    monkeypatch.setattr(past, "PAGE", 2)
    for n in range(5):
        world.wait(seconds=1)
        await world.agreed(refund(n + 1), chat=f"chat{n}")
    conversations = world.agent.conversations

    async def busy(**options):
        page = await conversations(**options)
        monkeypatch.setattr(world.agent, "conversations", conversations)
        world.wait(seconds=1)
        await world.agreed(refund(99), chat="chat0")
        return page

    monkeypatch.setattr(world.agent, "conversations", busy)
    assert (await backtest(world.agent, world.policy)).calls == 5


async def test_erased_calls_and_erased_history_are_named(world):
    await world.agreed()
    await world.agent.erase("ana")
    world.wait(days=40)
    await pay(world, 100)
    report = await backtest(world.agent, policy_of(yearly, 365))
    assert gaps(report) == {"erased": 1, "history_erased": 1}


async def test_history_that_was_pruned_is_not_taken_for_none(world):
    await pay(world, 9000)
    world.wait(days=40)
    await pay(world, 2000)
    assert (await backtest(world.agent, policy_of(yearly, 365))).candidate.changed == 1
    assert await world.agent.prune(timedelta(days=35)) == 1
    assert gaps(await backtest(world.agent, policy_of(yearly, 365))) == {"history_pruned": 1}
    assert gaps(await backtest(world.agent, policy_of(yearly, 30))) == {}


async def test_two_conversations_at_one_instant_are_not_put_in_order(world):
    await world.agreed(refund(9000), chat="one")
    await world.agreed(refund(2000), chat="two")
    report = await backtest(world.agent, policy_of(yearly, 365))
    assert gaps(report) == {"history_order_unknown": 2}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (make_dataclass("Fewer", [("refundable", int)]), {}),
        (
            make_dataclass("More", [("refundable", int), ("vip", bool, False)]),
            "facts_no_longer_fit",
        ),
        (make_dataclass("Renamed", [("left", int)]), "facts_no_longer_fit"),
        (Any, "facts_have_no_type"),
        ("NoSuchName", "facts_have_no_type"),
    ],
)
async def test_facts_are_never_made_up(world, kind, expected):
    await pay(world, 100)
    returns(world, kind)
    report = await backtest(world.agent, policy_of(tighter))
    assert gaps(report) == (expected and {expected: 1})


async def test_facts_that_were_never_loaded_are_not_taken_for_none(world):
    world.agent.tools["refund"].loader = None
    await pay(world, 100)
    returns(world, Order | None)
    assert gaps(await backtest(world.agent, policy_of(tighter))) == {"facts_no_longer_fit": 1}


@dataclass
class Exact:
    price: Decimal


@pytest.mark.parametrize(("kind", "expected"), [(Exact, {}), (dict, {"verdict_not_reproduced": 1})])
async def test_facts_come_back_as_their_type_or_the_loss_is_noticed(world, kind, expected):
    def exact(call):
        facts = call.facts if kind is dict else vars(call.facts)
        return allow() if facts["price"] == Decimal("0.10") else deny("Not exact")

    returns(world, kind, lambda: kind(price=Decimal("0.10")))
    world.agent = world.worker(policy=policy_of(exact))
    assert (await pay(world, 100)).outcome == "completed"
    report = await backtest(world.agent, policy_of(exact))
    assert (gaps(report), report.candidate.changed) == (expected, 0)


async def test_a_call_to_a_tool_that_is_gone_is_named(world):
    await pay(world, 100)
    report = await backtest(world.worker(tools=world.tools[:1]), world.policy)
    assert gaps(report) == {"arguments_no_longer_fit": 1}


def meddles(call):
    call.args.cents, call.facts.refundable = 1, 0


@pytest.mark.parametrize("rule", [lambda _: deny("No"), lambda _: None, lambda _: 1 / 0, meddles])
async def test_a_shadow_never_stops_or_alters_a_call(make_world, rule):
    world = make_world(shadow=policy_of(rule))
    turn = await world.agreed(refund(4000))
    assert (turn.outcome, world.amounts, await world.agent.inbox()) == ("completed", [4000], [])
    [shadow] = (await backtest(world.agent)).shadows
    assert (shadow.policy, shadow.compared, shadow.changed) == ("candidate", 1, 1)


async def test_a_shadow_never_lets_a_call_through(make_world):
    world = make_world(shadow=policy_of(lambda call: allow()))
    assert (await pay(world, 200_000)).outcome == "denied"
    assert (await pay(world, 60_000)).waiting_for == "staff"
    assert world.paid == []
    await world.agent.erase("ana")  # Decisions outlast an erasure.
    [shadow] = (await backtest(world.agent)).shadows
    assert sorted(c.before for c in shadow.changes if c.after == "allow") == ["deny", "escalate"]


APP = """
from pathlib import Path
from agent_runtime import Agent, Policy
from tests.test_policy_tools import policy_of, tighter
from tests.world import Order, World

world = World()
@world.tools[1].facts
def load(ctx, order_id) -> Order | None:
    return world.order(ctx.user, order_id)

@world.policy.rule("refund")
def quiet(call):
    return None

agent = world.worker(store=f"sqlite:///{Path(__file__).with_name('agent.db')}", clock=None)
candidate = policy_of(tighter)
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    (tmp_path / "policy_app.py").write_text(APP)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    command = lambda *words: CliRunner().invoke(cli.app, [*words, "--app", "policy_app:agent"])  # noqa: E731
    command.agent = cli.load_agent("policy_app:agent")
    yield command
    command.agent.close_sync()
    del sys.modules["policy_app"]


def check(command, cents, *more):
    args = json.dumps({"order_id": "A1", "cents": cents})
    result = command("check", "refund", args, "--user", "ana", "--json", *more)
    found = json.loads(result.stdout)
    return found["decision"], [(each["rule"], each["verdict"]) for each in found["rules"]]


def test_check_explains_each_rule_and_runs_nothing(command):
    assert check(command, 100) == ("allow", [("limits", "allow"), ("quiet", "no opinion")])
    given = check(command, 100, "--facts", '{"id": "A1", "refundable": 99}')
    assert given == ("deny", [("limits", "deny"), ("quiet", "not reached")])
    earlier = '[{"tool": "refund", "args": {"cents": 49901}}]'
    assert check(command, 100, "--history", earlier)[0] == "escalate"
    assert check(command, 3000, "--policy", "policy_app:candidate")[1] == [("tighter", "escalate")]
    assert "limits, quiet" in command("check").stdout
    text = command("check", "refund", '{"order_id": "B1", "cents": 1}', "--user", "ana").stdout
    assert "DENY, by limits. That cannot be refunded." in text
    assert sys.modules["policy_app"].world.paid == []
    assert "There is no store" in str(command("backtest").exception)


def test_check_reads_the_users_real_history(command):
    command.agent.invoke_sync("refund", {"order_id": "A2", "cents": 49_900}, user="ana", key="k")
    assert [check(command, cents)[0] for cents in (100, 101)] == ["allow", "escalate"]


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["refnud"], "The tools are"),
        (["refund", "{order_id: A1}"], "must be JSON"),
        (["refund", "[1]"], "Bad arguments"),
        (["refund", '{"order_id": "A1", "cents": "1"}'], "cents"),
        (["--facts", '{"id": "A1", "refundable": 1, "typo": 1}'], "typo"),
        (["--history", "[1]"], "must be a list"),
        (["--history", '[{"tool": "refund", "args": {}, "at": "2027-01-01"}]'], "must be a list"),
        (["--policy", "policy_app:world"], "not a Policy"),
    ],
)
def test_check_names_a_mistake(command, words, advice):
    good = ["refund", '{"order_id": "A1", "cents": 1}'] if words[0].startswith("--") else []
    error = command("check", *good, *words, "--user", "ana").exception
    assert isinstance(error, AgentError)
    assert advice in str(error)


def test_backtest_prints_for_people_and_for_scripts(command):
    sys.modules["policy_app"].world.orders["\x1b[2J"] = ["ana", 9000]
    command.agent.invoke_sync("refund", {"order_id": "\x1b[2J", "cents": 3000}, user="ana", key="k")
    text = command("backtest", "policy_app:candidate").stdout
    assert "1 x refund: allow (limits) -> escalate (tighter)" in text
    assert "Over $20" in text
    assert "\x1b" not in text
    report = json.loads(command("backtest", "policy_app:candidate", "--json").stdout)
    assert report["candidate"]["changes"][0]["examples"][0]["args"]["cents"] == 3000
    assert "differs on 0 of 1 calls" in command("backtest").stdout
