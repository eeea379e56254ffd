"""Tools, loaders, rules and reconcile hooks, written as people really write them."""

import asyncio
import json
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial, update_wrapper
from types import SimpleNamespace
from typing import Annotated, Any
from uuid import UUID, uuid4

import httpx
import pytest
import sqlalchemy as sa
from pydantic import (
    AfterValidator,
    Base64Bytes,
    BaseModel,
    Field,
    PlainSerializer,
    RootModel,
    SecretStr,
)
from sqlalchemy import orm

from agent_runtime import ConfigError, InvalidInput, Policy, allow, deny
from agent_runtime.testing import ScriptedModel
from tests.one_tool import act, agent_with, nothing
from tests.world import call, propose, raising, returning


class Base(orm.DeclarativeBase):
    pass


class Payment(Base):
    __tablename__ = "payments"
    id = sa.Column(sa.Text, primary_key=True)
    cents = sa.Column(sa.Integer)


async def chat(agent, *calls):
    """Propose each call in turn, and say yes to the last."""
    agent = agent.replace(model=ScriptedModel([propose(call("act", **args)) for args in calls]))
    for _ in calls:
        await agent.step("chat", "Send my money", user="ana")
    return await agent.step("chat", "yes", user="ana")


async def verdict_on(agent, turn):
    [verdict] = [each for each in await agent.journal(turn.conversation) if each.kind == "verdict"]
    return verdict.payload


async def test_a_forgotten_await_is_neither_a_fact_nor_a_result(world):
    async def forgetful(ctx):
        return returning(None)(ctx)

    world.after, world.found = raising(OSError()), forgetful
    plan = (await world.agreed()).plan
    await world.agent.sweep()
    assert (await world.agent.status(plan.id)).plan.actions[0].status == "unknown"


@dataclass
class Slip:
    id: Any


class Answer(BaseModel):
    id: Any


def circular(part):
    parts = []
    parts += [parts, part]
    return parts


hidden = pytest.mark.parametrize(
    "wrap",
    [
        lambda part: [part],
        lambda part: {"a": [{"b": [{"c": (part,)}]}]},
        lambda part: Answer(id=Slip(part)),
        lambda part: SimpleNamespace(id=part),
        circular,
    ],
)


@hidden
async def test_a_result_that_holds_work_never_awaited_is_not_success(world, wrap):
    with closing(asyncio.sleep(0)) as work:
        world.after = returning(wrap(work))
        assert (await world.agreed()).plan.actions[0].status == "unknown"
    assert "not awaited" in (await world.agent.inbox())[0].finding


@hidden
@pytest.mark.parametrize("lazy", [lambda: asyncio.sleep(0, False), lambda: (n for n in [900])])
async def test_facts_that_a_rule_would_misread_allow_nothing(wrap, lazy):
    ran = []
    with closing(lazy()) as part:
        agent = agent_with(lambda: ran.append(1), facts=lambda: wrap(part))
        journal = await agent.journal((await act(agent)).conversation)
    [error] = [entry.payload["error"] for entry in journal if entry.kind == "verdict"]
    assert not ran
    assert "Make it a list, or await it" in error


async def test_a_row_that_awaits_to_itself_is_a_fact_and_a_result():
    class Row:
        pk, waits = 1, 0

        def __await__(self):
            self.waits += 1
            assert self.waits < 100, "It would have spun for ever."
            return asyncio.sleep(0, self).__await__()

    for facts in (lambda: Row(), lambda: {"order": Row()}):
        assert (await act(agent_with(facts, facts=facts))).outcome == "completed"


async def test_a_result_that_answers_to_any_attribute_is_not_taken_for_a_call():
    class Dotted(dict):
        def __getattr__(self, name):
            return self.get(name)

    [action] = (await act(agent_with(lambda: Dotted(id="r1")))).plan.actions
    assert action.status == "ok"


async def test_a_result_that_raises_when_it_is_looked_into_is_still_recorded():
    class Lazy:
        __slots__ = ("unset",)

        def __getattr__(self, name):
            raise KeyError(name)

    assert (await act(agent_with(lambda: [Lazy()]))).outcome == "completed"


async def test_work_handed_to_a_thread_pool_is_not_yet_success():
    assert (await act(agent_with(lambda: Future()))).plan.actions[0].status == "unknown"


async def test_a_call_never_awaited_is_found_in_an_object_of_any_class():
    class Standing:
        def __init__(self, verified):
            self.verified = verified

    with closing(asyncio.sleep(0, False)) as work:
        for agent in (
            agent_with(nothing, facts=lambda: Standing(work)),
            agent_with(lambda: Standing(work)),
        ):
            assert (await act(agent)).outcome is None


async def test_a_row_is_journalled_as_its_text_and_none_of_its_columns():
    agent = agent_with(nothing, facts=lambda: Payment(id="a password's hash"))
    assert "hash" not in str((await verdict_on(agent, await act(agent)))["facts"])


@pytest.mark.parametrize(
    ("rule", "facts"),
    [
        (lambda call: setattr(call.args, "cents", 500), None),
        (lambda call: setattr(call.args, "cents", object()), None),
        (lambda call: call.args.items.clear(), None),
        (lambda call: setattr(call, "args", call.args.model_copy(update={"cents": 500})), None),
        (lambda call: allow(), lambda items: items.remove("gift card")),
    ],
)
async def test_a_hook_that_changes_the_arguments_allows_nothing(rule, facts):
    paid = []

    def pay(cents: int, items: list[str]):
        paid.append(cents)

    agent = agent_with(pay, rule, facts=facts)
    turn = await act(agent, cents=90_000, items=["mug", "gift card"])
    assert (turn.outcome, paid) == ("denied", [])
    assert "changed the arguments" in (await verdict_on(agent, turn))["error"]


async def test_a_hook_cannot_change_an_earlier_action_of_the_plan():
    def pay(cents: list[int]):
        return cents

    agent = agent_with(pay, facts=lambda ctx: [each.args["cents"].clear() for each in ctx.earlier])
    agent = agent.replace(model=ScriptedModel([propose(*(call("act", cents=[n]) for n in (1, 2)))]))
    await agent.step("chat", "Send my money", user="ana")
    turn = await agent.step("chat", "yes", user="ana")
    assert [action.result for action in turn.plan.actions] == [[1], [2]]


class Payee(BaseModel):
    iban: str = Field(exclude=True)


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        (SecretStr, "Pass its id"),
        (list[Payee], "Pass its id"),
        (Iterable[int], "Use a list"),
        (Annotated[UUID, Field(default_factory=uuid4)], "ctx.idempotency_key"),
    ],
)
def test_an_argument_whose_json_would_not_stand_for_the_call_is_refused(kind, advice):
    def pay(to: kind): ...

    with pytest.raises(ConfigError, match=advice):
        agent_with(pay)


async def test_a_secret_is_not_sent_as_its_stars():
    def pay(iban: str): ...

    with pytest.raises(InvalidInput, match="secret"):
        await act(agent_with(pay), iban=SecretStr("DE89"))


def test_a_partial_is_no_tool():
    def pay(cents: int, account: str = "test"): ...

    for each in (partial(pay, account="ours"), update_wrapper(partial(pay, account="ours"), pay)):
        with pytest.raises(ConfigError, match="partial"):
            agent_with(each)


async def test_a_correction_counts_though_both_values_are_masked_alike():
    def pay(iban: Annotated[str, PlainSerializer(lambda iban: f"{iban[:2]}...")]):
        return iban

    turn = await chat(agent_with(pay), {"iban": "DE-wrong"}, {"iban": "DE-right"})
    assert turn.plan.actions[0].result == "DE-right"


async def test_a_yes_in_words_stands_when_the_model_spells_the_amount_anew():
    def pay(amount: Decimal): ...

    again = propose(call("act", amount=49.9), next_state="execute")
    agent = agent_with(pay).replace(
        model=ScriptedModel([propose(call("act", amount="49.9")), again])
    )
    await agent.step("chat", "Send my money", user="ana")
    assert (await agent.step("chat", "Yes, that is what I want", user="ana")).outcome == "completed"


async def test_defaults_need_not_pass_validation():
    def pay(
        note: str = None,  # noqa: RUF013
        fee: Decimal = 0,
        unit: Annotated[str, AfterValidator(str.upper)] = "usd",
    ):
        return [note, fee, unit]

    assert (await chat(agent_with(pay), {})).plan.actions[0].result == [None, 0, "usd"]


async def test_a_default_that_changes_before_the_yes_stays_as_it_was_shown():
    def deployed(default):
        def pay(cents: int = default):
            return cents

        return agent_with(pay)

    before = deployed(5).replace(model=ScriptedModel([propose(call("act"))]))
    plan = (await before.step("chat", "Send my money", user="ana")).plan
    turn = await deployed(900).replace(store=before.store).confirm(plan.id, user="ana")
    assert turn.plan.actions[0].result == 5


@pytest.mark.parametrize(
    ("first", "second", "repeat"),
    [("49.90", 49.9, True), ("50.00", 50, True), ("50", "5", False), ("1.05", "1.5", False)],
)
@pytest.mark.parametrize("kind", [Decimal, int | float])
async def test_equal_amounts_are_a_repeat_however_they_are_spelled(kind, first, second, repeat):
    def pay(amount: kind): ...

    first, second = (it if kind is Decimal else json.loads(str(it)) for it in (first, second))

    agent = agent_with(pay)
    await act(agent, "1", amount=first)
    assert ((await act(agent, "2", amount=second)).waiting_for == "staff") == repeat


@pytest.mark.parametrize(
    ("kind", "spec", "value", "line"),
    [
        (Decimal, ":,.2f", "1000.5", "1,000.50"),
        (Decimal, ":.2f", "10.004", '10.00 (it: "10.004")'),
        (float, ":.0%", 0.15, "15%"),
        (date, ":%d/%m/%Y", "2091-03-01", "01/03/2091"),
        (date, ":%d/%m", "2091-03-01", '01/03 (it: "2091-03-01")'),
        (date, "!s:.4", "2091-03-01", '2091 (it: "2091-03-01")'),
        (int, ":.{it}f", 2, "2.00 (it: 2)"),
        (Annotated[float, PlainSerializer(round)], None, 10.4, "Act (it: 10.4)"),
        (Base64Bytes, None, "gA==", 'Act (it: "gA==")'),
    ],
)
async def test_what_a_format_rounds_away_is_appended(kind, spec, value, line):
    def pay(it: kind): ...

    agent = agent_with(pay, confirm=spec and f"{{it{spec}}}")
    assert (await act(agent, it=value)).plan.summary == line


@pytest.mark.parametrize(
    ("found", "status"),
    [
        (orm.Query(Payment), "unknown"),
        (httpx.Response(404), "unknown"),
        (Decimal("0.00"), "unknown"),
        ({}.values(), "unknown"),
        (RootModel[list[str]]([]), "unknown"),
        ({"result": None}, "unknown"),
        ({"data": [], "has_more": False}, "unknown"),
        ((None, False), "unknown"),
        ({"result": "p1"}, "ok"),
        (Payment(id="p1"), "ok"),
        ([Payment()], "ok"),
        (Slip("p1"), "ok"),
        (uuid4(), "ok"),
    ],
)
async def test_only_data_or_an_object_with_an_id_is_a_find(world, found, status):
    world.before, world.found = raising(OSError()), returning(found)
    plan = (await world.agreed()).plan
    await world.agent.sweep()
    assert (await world.agent.status(plan.id)).plan.actions[0].status == status


@pytest.mark.parametrize(("balance", "sent"), [(100, [100, 100]), (90_000, [100])])
async def test_a_resend_pays_only_what_was_agreed(balance, sent):
    balances, calls = [100], []

    def pay_out(ctx):
        calls.append(ctx.facts)
        raise ConnectionError

    options = {"confirm": "Pay out {facts}", "dedup_window": 3600}
    agent = agent_with(pay_out, facts=lambda: balances[-1], **options)
    await act(agent)
    balances.append(balance)
    await agent.sweep()
    assert calls == sent


@pytest.mark.parametrize(
    ("receipt", "told"),
    [
        ("Paid out {facts}", "Done: Pay out 100"),
        (lambda ctx: f"Paid out {ctx.facts}", "Done: Pay out 100"),
        ("Paid, as {result}", "Paid, as po_1"),
    ],
)
async def test_a_late_receipt_does_not_show_facts_from_after_the_payment(receipt, told):
    balances = [100]

    def pay_out():
        balances.append(0)
        raise ConnectionError

    agent = agent_with(
        pay_out, facts=lambda: balances[-1], confirm="Pay out {facts}", receipt=receipt
    )
    agent.tools["act"].reconcile(lambda: "po_1")
    plan = (await act(agent)).plan
    await agent.sweep()
    assert (await agent.status(plan.id)).reply.startswith(f"{told}\n")


class Limit:
    def __init__(self, cents):
        self.cents, self.loaded, self._cache = cents, datetime.now(UTC), {uuid4().hex: 1}

    def __call__(self, call):
        return deny("No.") if call.args.cents > self.cents else None


@pytest.mark.parametrize(
    "declare",
    [
        lambda cents: (Limit(cents), allow),
        lambda cents: (type("Limits", (), {"cents": cents}), allow),
        lambda cents: (None, Limit(cents)),
        lambda cents: (None, Limit(cents).__call__),
        lambda cents: (None, lambda call, *, limit=cents: limit),
    ],
)
def test_the_digest_follows_a_limit_wherever_it_is_kept(declare):
    def digest(cents):
        params, rule = declare(cents)
        policy = Policy(version="1", params=params)
        policy.rule("act")(rule)
        return policy.digest

    assert digest(5) == digest(5) != digest(5000)
