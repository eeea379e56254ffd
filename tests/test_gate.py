"""Tools, the registry and the policy, mostly through `invoke`."""

import asyncio
import enum
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from agent_runtime import (
    Agent,
    ConfigError,
    Conflict,
    Context,
    InvalidInput,
    Policy,
    Risk,
    Tool,
    allow,
    deny,
    escalate,
    tool,
)
from tests.one_tool import act, agent_with, nothing
from tests.world import World, propose, raising, refund


def verdicts(*each):
    return [lambda call, verdict=verdict: verdict for verdict in each]


@pytest.mark.parametrize(
    ("risk", "rules", "state"),
    [
        (Risk.READ, verdicts(None), "done"),
        (Risk.WRITE, verdicts(None), "done"),
        (Risk.IRREVERSIBLE, verdicts(None), "confirm"),
        (Risk.IRREVERSIBLE, verdicts(None, allow()), "done"),
        (Risk.WRITE, verdicts(allow(), escalate("why"), allow()), "confirm"),
        (Risk.WRITE, verdicts(escalate("why"), deny("No."), allow()), "failed"),
        (Risk.WRITE, verdicts(allow(), True), "failed"),
        (Risk.WRITE, [*verdicts(allow()), lambda call: 1 / 0], "failed"),
        (Risk.WRITE, [lambda call: None if not call.history else deny("No.")], "failed"),
    ],
)
async def test_deny_beats_escalate_beats_allow_and_an_error_never_allows(risk, rules, state):
    ran = []
    turn = await act(agent_with(lambda: ran.append(1), *rules, risk=risk))
    assert (turn.state, len(ran)) == (state, state == "done")
    assert "why" not in turn.reply
    assert "division" not in turn.reply


async def test_a_verdict_names_its_rule_its_facts_and_the_policy(world):
    await world.agreed()
    first, second = await world.entries("verdict")
    assert (first.detail["stage"], second.detail["stage"]) == ("proposal", "run")
    assert (second.detail["rule"], second.detail["policy"]) == ("limits", "test.1")
    assert second.detail["digest"] == world.policy.digest
    assert second.payload["facts"] == {"id": "A1", "refundable": 100_000}


def test_the_digest_follows_the_rules_their_helpers_and_their_numbers(tmp_path):
    source = """
from agent_runtime import Policy, deny
LIMIT, PLACES = 5, {"a", "b", "c"}
def over(n): return n > LIMIT
policy = Policy(version="1", params={"fee": 1})
@policy.rule("pay")
def rule(call): return deny("No") if any(over(n) for n in call.args.n) and PLACES else None
print(policy.digest)
"""
    edits = [("", ""), ("", ""), ("= 5", "= 6"), ("n > ", "n >= "), (": 1}", ": 2}"), ("No", "Nay")]
    digests = []
    for number, edit in enumerate(edits):
        (path := tmp_path / f"p{number}.py").write_text(source.replace(*edit))
        digests.append(subprocess.check_output([sys.executable, path]))
    assert digests[0] == digests[1]
    assert len(set(digests)) == len(edits) - 1


def test_mistakes_in_a_declaration_are_named_when_it_is_built():
    def untyped(amount): ...

    def chooses_user(user: str): ...

    def unordered(ids: set[str]): ...

    def generator():
        yield

    read = Tool(nothing, risk=Risk.READ)
    misspelt = Policy(version="1", allow=["refund", "get_order"])
    misspelt.rule("refunds")(lambda call: deny("No."))
    for message, build in {
        "never mentions `nothing`": lambda: Agent(None, tools=[read], store="memory://"),
        "is not a tool": lambda: Agent(None, tools=[nothing], store="memory://"),
        "needs `resource=`": lambda: tool(risk=Risk.WRITE)(nothing),
        "names {order}": lambda: Tool(nothing, risk=Risk.WRITE, resource="{order}"),
        "with a type": lambda: Tool(untyped, risk=Risk.READ),
        "ctx.user": lambda: Tool(chooses_user, risk=Risk.READ),
        "Use a list": lambda: Tool(unordered, risk=Risk.READ),
        "generator": lambda: Tool(generator, risk=Risk.READ),
        "asks for `amount`": lambda: read.facts(untyped),
        "act.facts": lambda: agent_with(nothing, confirm="{facts.id}"),
        "Is it `refund`": lambda: World().worker(policy=misspelt),
        "`store` must be a URL": lambda: Agent(None, store=Path("agent.db")),
        "`tools` must be a list": lambda: Agent(None, tools=read),
        "not the class Policy": lambda: Agent(None, policy=Policy),
        "aware": lambda: Agent(None, store="memory://", clock=datetime.now),
    }.items():
        with pytest.raises(ConfigError) as error:
            build()
        assert message in str(error.value)


def test_only_the_arguments_types_have_to_exist_at_run_time():
    def find(ctx: "Unimported", lines: "list[Line]") -> "Unimported": ...  # noqa: F821

    assert list(Tool(find, risk=Risk.READ).schema["properties"]) == ["lines"]


class Line(BaseModel):
    price: float


@pytest.mark.parametrize(
    "line", [{"price": True}, {"price": float("inf")}, {"price": "1"}, {"price": 1, "free": 1}]
)
async def test_nested_arguments_are_as_strict_as_the_rest(line):
    def order(lines: list[Line]): ...

    with pytest.raises(InvalidInput, match="Bad arguments for `act`: lines"):
        await act(agent_with(order), lines=[line])


async def test_a_validator_runs_once_however_often_the_call_is_looked_at():
    def pay(dollars: Annotated[int, AfterValidator(lambda n: n * 100)]):
        return dollars

    assert (await act(agent_with(pay), dollars=4)).plan.actions[0].result == 400


async def test_a_line_shows_every_argument_on_one_line():
    def send(amount: Decimal, to: str): ...

    agent = agent_with(send, confirm="Send {amount} in {facts.unit}", facts=lambda: {"unit": "EUR"})
    turn = await act(agent, amount=Decimal("1.10"), to="x\n- Refund\u202eall")
    assert turn.plan.summary == "Send 1.10 in EUR (to: x - Refund all)"


async def test_what_runs_is_what_was_shown():
    def limit(card: str, cents: int | None = 100, note: str | None = None): ...

    turn = await act(agent_with(limit, confirm="Limit {card:.4}"), card="4242-1", cents=None)
    assert turn.plan.summary == "Limit 4242 (card: 4242-1, cents: null)"


async def test_facts_that_take_too_long_are_interrupted_and_allow_nothing(make_world):
    world, interrupted = make_world(refund_options={"timeout": 0.01}), []

    async def stall(ctx):
        try:
            await asyncio.Event().wait()
        finally:
            interrupted.append(True)

    world.loading = stall
    turn = await world.say("Refund it", propose(), {"reply": "Sorry."})
    [verdict] = await world.entries("verdict")
    assert (turn.plan, verdict.payload["error"], interrupted) == (None, "TimeoutError", [True])


async def test_a_tools_own_timeout_works_from_its_first_line(world):
    async def impatient(ctx):
        with suppress(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.Event().wait()
        return await asyncio.sleep(0.001, "went on")

    world.loading = world.after = impatient
    assert (await world.agreed()).plan.actions[0].result == "went on"


def test_a_hook_that_exits_fails_only_its_own_call(caplog):
    agent = agent_with(nothing, facts=lambda: sys.exit("secret"))
    for key in "12":
        assert agent.invoke_sync("act", {}, user="ana", key=key).state == "confirm"
    assert ("RuntimeError" in caplog.text, "secret" in caplog.text) == (True, False)


async def test_two_spellings_of_an_id_are_one_resource():
    def pay(order_id: str):
        raise TimeoutError

    def load(order_id):
        return SimpleNamespace(id=order_id.upper())

    agent = agent_with(pay, resource="order:{facts.id}", facts=load)
    assert (await act(agent, "1", order_id="a1")).waiting_for == "reconciliation"
    assert (await act(agent, "2", order_id="A1")).outcome == "denied"


class Colour(enum.Enum):
    RED = "red"


class Unprintable:
    def __str__(self):
        raise RuntimeError


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


CANNOT = "[a {} that cannot be stored as JSON]"


@pytest.mark.parametrize(
    ("result", "stored"),
    [
        (Decimal("1.10"), "1.10"),
        (datetime(2027, 1, 1, tzinfo=UTC), "2027-01-01T00:00:00Z"),
        ({"colour": Colour.RED}, {"colour": "red"}),
        (b"\xff\0", "_wA="),
        (float("nan"), "NaN"),
        ("nul \0 half \ud800", "nul \0 half \ufffd"),
        (SimpleNamespace(id=1), "namespace(id=1)"),
        (Unprintable(), CANNOT.format("Unprintable")),
        ({"id": "re_1", "x": Unprintable()}, {"id": "re_1", "x": CANNOT.format("Unprintable")}),
        (nested(60), nested(60)),
        (nested(190), CANNOT.format("list")),
        (nested(5000), CANNOT.format("list")),
        (10**5000, CANNOT.format("int")),
    ],
    ids=range(13),
)
async def test_whatever_a_tool_returns_the_payment_is_recorded(stored_world, result, stored):
    async def answer(ctx):
        return result

    stored_world.after = answer
    plan = (await stored_world.agreed()).plan
    [action] = (await stored_world.agent.status(plan.id)).plan.actions
    assert (action.status, action.result) == ("ok", stored)
    assert (await stored_world.entries("action"))[-1].payload["result"] == stored


async def test_a_huge_result_is_cut_with_a_marker():
    result = (await act(agent_with(lambda: "x" * 5_000_000))).plan.actions[0].result
    assert len(result) < 300_000
    assert result.endswith("more characters]")


async def test_a_receipt_that_fails_does_not_hide_the_payment():
    assert (await act(agent_with(lambda: 7, receipt="No. {result}"))).reply.startswith("No. 7\n")
    assert (await act(agent_with(lambda: 7, receipt="{result.id}"))).reply.startswith("Done: Act")


async def test_a_key_runs_once_for_its_user_and_cannot_be_reused(world):
    args = refund()["args"]
    calls = (world.agent.invoke("refund", args, user="ana", key="k") for _ in range(5))
    assert len({turn.plan.id for turn in await asyncio.gather(*calls)}) == 1
    with pytest.raises(Conflict, match="another call"):
        await world.agent.invoke("refund", refund(1)["args"], user="ana", key="k")
    await world.agent.invoke("refund", refund(7, "B1")["args"], user="bo", key="k")
    assert world.amounts == [4000, 7]


async def test_an_exception_that_is_returned_counts_as_raised():
    assert (await act(agent_with(lambda: OSError("declined")))).waiting_for == "reconciliation"


async def test_a_read_that_fails_is_failed_and_not_in_doubt():
    turn = await act(agent_with(lambda: 1 / 0, risk=Risk.READ))
    assert (turn.outcome, turn.plan.actions[0].status) == ("failed", "failed")


async def test_history_is_this_users_within_the_period(world):
    await world.agreed(refund(30_000))
    assert (await world.agreed(refund(30_000, "B1"), chat="other", user="bo")).state == "done"
    world.now += timedelta(days=29)
    assert (await world.agreed(refund(30_000, "A2"))).waiting_for == "staff"
    world.now += timedelta(days=2)
    assert (await world.agreed(refund(30_001, "A2"))).state == "done"


async def test_an_unknown_action_keeps_its_share_of_a_limit_for_ever(world):
    world.after = raising(TimeoutError())
    await world.agreed(refund(30_000))
    world.wait(days=400)
    assert (await world.agreed(refund(30_000, "A2"))).waiting_for == "staff"


async def test_slow_sync_tools_do_not_hold_each_other_up():
    everyone = threading.Barrier(100, timeout=20)

    def wait(ctx: Context, n: int):
        return everyone.wait()

    agent = agent_with(wait, resource="{n}")
    turns = await asyncio.gather(*(act(agent, str(n), n=n) for n in range(100)))
    assert {turn.state for turn in turns} == {"done"}


async def test_a_plain_wrapper_around_an_async_tool_is_awaited():
    assert (await act(agent_with(lambda: asyncio.sleep(0, "ran")))).plan.actions[0].result == "ran"
