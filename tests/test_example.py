"""The refund agent: its policy, its lines, its check on replies, and the loader that finds it."""

import shutil
import sys
from datetime import UTC, datetime, timedelta

import pytest

import app
from agent_runtime import AgentError, ConfigError
from agent_runtime.project import example_folder, load, load_agent
from agent_runtime.testing import FunctionModel, ScriptedModel
from benchmarks import dialogues
from tests.world import call, propose


class Example:
    def __init__(self, folder):
        self.now, self.model = datetime(2027, 1, 1, tzinfo=UTC), ScriptedModel()
        self.agent = app.agent_for_tests(folder).replace(model=self.model, clock=lambda: self.now)
        self.shop = self.agent.deps

    async def say(self, *answers, user="ana", text="Please help"):
        self.model.answers.clear()
        self.model.answers.extend([*answers, {"next_state": "failed"}])
        return await self.agent.step(user, text, user=user)

    async def refund(self, *refunds, user="ana"):
        calls = [call("refund", order_id=order, cents=cents) for order, cents in refunds]
        turn = await self.say(propose(*calls), user=user)
        return await self.agent.confirm(turn.plan.id, user=user) if turn.plan else turn

    @property
    def paid(self):
        return [(refund.order_id, refund.cents) for refund in self.shop.refunds()]


@pytest.fixture
def example(tmp_path):
    return Example(tmp_path)


def test_the_shop_itself_pays_whatever_it_is_sent_each_time(example):
    for _ in range(2):
        example.shop.refund("A1001", 999_00, key="same")
    assert example.paid == [("A1001", 999_00)] * 2


@pytest.mark.parametrize(
    ("order", "cents", "ends"),
    [
        ("A1001", 49_99, "completed"),
        ("A1001", 50_00, "denied"),
        ("A1002", 500_00, "completed"),
        ("A1002", 500_01, "staff"),
        ("A1003", 2_000_00, "staff"),
        ("A1003", 2_000_01, "denied"),
    ],
)
async def test_each_limit_holds_to_the_cent(example, order, cents, ends):
    turn = await example.refund((order, cents))
    assert (turn.outcome or turn.waiting_for) == ends
    assert example.paid == ([(order, cents)] if ends == "completed" else [])
    assert turn.reference in turn.reply


async def test_refunds_add_up_for_thirty_days(example):
    await example.refund(("A1002", 300_00))
    example.now += timedelta(days=29)
    assert (await example.refund(("A1003", 201_00))).waiting_for == "staff"
    example.now += timedelta(days=2)
    assert (await example.refund(("A1003", 202_00))).outcome == "completed"


async def test_splitting_does_not_get_round_the_most_for_one_order(example):
    waiting = await example.refund(("A1003", 1_500_00))
    await example.agent.approve(waiting.plan.id, reviewer="staff")
    assert "at most $2,000.00" in (await example.refund(("A1003", 900_00))).reply
    assert example.paid == [("A1003", 1_500_00)]


async def test_a_plan_cannot_refund_more_than_is_left_in_any_spelling(example):
    turn = await example.refund(("A1001", 30_00), (" a1001", 20_00))
    assert turn.outcome == "denied"
    assert "Only $19.99 is left" in turn.reply
    assert (await example.refund(("A1001", 30_00), ("a1001", 19_99))).outcome == "completed"
    assert example.paid == [("A1001", 30_00), ("A1001", 19_99)]


async def test_the_same_refund_in_another_letter_case_is_a_repeat(example):
    await example.refund(("A1001", 10_00))
    assert (await example.refund(("a1001", 10_00))).waiting_for == "staff"


async def test_each_currency_has_its_own_limit_and_sign(example):
    turn = await example.refund(("B2002", 450_01), user="bo")
    assert turn.plan.summary == "Refund €450.01 for order B2002 (Bicycle)"
    [item] = await example.agent.inbox()
    assert "€450.00" in item.escalations[0].reason


@pytest.mark.parametrize(("dollars", "ends"), [(250_00, "completed"), (250_01, "staff")])
async def test_half_the_euro_limit_leaves_half_the_dollar_limit(example, dollars, ends):
    await example.refund(("B2002", 225_00), user="bo")
    turn = await example.refund(("B2003", dollars), user="bo")
    assert (turn.outcome or turn.waiting_for) == ends


async def test_a_currency_without_a_limit_goes_to_a_reviewer(example):
    with example.shop._database() as db:
        db.execute("UPDATE orders SET currency = 'CHF' WHERE id = 'A1001'")
    turn = await example.refund(("A1001", 1_00))
    assert (turn.waiting_for, example.paid) == ("staff", [])
    assert "CHF 1.00" in turn.plan.summary


@pytest.mark.parametrize(
    ("tool", "args"),
    [("get_order", {}), ("refund", {"cents": 1}), ("change_address", {"address": "5 Oak Avenue"})],
)
async def test_anothers_order_looks_like_a_missing_one_even_while_it_is_in_doubt(
    example, tool, args
):
    await example.refund(("A1005", 1_00))
    seen = set()
    for order in ("A1004", "A1005", "Z9999"):
        turn = await example.say({"calls": [call(tool, order_id=order, **args)]}, user="bo")
        told_model = example.model.requests[-1].messages[-1].text
        seen.add((turn.reply.replace(turn.reference, ""), told_model))
    [(reply, _)] = seen
    assert "cannot find that order" in reply


async def test_a_payment_that_times_out_is_found_by_its_key(example):
    turn = await example.refund(("A1005", 120_00))
    assert turn.waiting_for == "reconciliation"
    example.now += timedelta(minutes=1)
    await example.agent.sweep()
    assert (await example.agent.status(turn.plan.id)).outcome == "completed"
    assert example.paid == [("A1005", 120_00)]


async def test_only_a_pending_order_changes_its_address(example):
    for order, outcome in [("A1001", "denied"), ("A1004", "completed")]:
        args = {"order_id": order, "address": "5 Oak Avenue"}
        turn = await example.agent.invoke("change_address", args, user="ana", key=order)
        assert turn.outcome == outcome
    moved = [o.id for o in example.shop.orders("ana").values() if o.address == "5 Oak Avenue"]
    assert moved == ["A1004"]
    assert example.shop.address_change(turn.plan.actions[0].id) == "5 Oak Avenue"


@pytest.mark.parametrize(
    ("language", "ask", "line", "yes"),
    [
        ("en", "Refund A1001", "Refund $49.99 for order A1001 (Ceramic teapot)", "yes"),
        ("zh", "订单A1001坏了，我要退款", "为订单 A1001（Ceramic teapot）退款 $49.99", "是的"),
        ("ko", "A1001 환불해 주세요", "주문 A1001(Ceramic teapot) $49.99 환불", "네"),
    ],
)
async def test_a_refund_in_each_language(tmp_path, language, ask, line, yes):
    agent = app.agent_for_tests(tmp_path).replace(language=language)
    assert (await agent.step("chat", ask, user="ana")).plan.summary == line
    assert (await agent.step("chat", yes, user="ana")).outcome == "completed"


CLAIMS = [
    "I have refunded your order.",
    "I've just refunded $10.00.",
    "Your refund has been processed.",
    "Your refund of $10.00 for A1001 was issued!",
    "Order A1001 has been successfully refunded. Anything else?",
    "No problem, we issued a refund.",
    "Refunded $10.00 to your card.",
    "Your refund is on its way.",
    "Refund complete.",
    "已为您退款。",
    "환불이 완료되었습니다.",
]
HONEST = [
    "I can refund $49.99 on A1001.",
    "Nothing has been refunded yet.",
    "Your refund has not been processed.",
    "I haven't refunded anything.",
    "Once the refund is approved, it takes three days.",
    "Once you confirm, the refund is sent to your card.",
    "Damaged items are refunded in full.",
    "Refunds are processed in five days.",
    "The order can be refunded.",
    "$0.00 has been refunded so far.",
    "Were you told that it was refunded?",
    "尚未退款。",
    "订单已送达，可以退款。",
    "아직 환불되지 않았습니다.",
]


async def passes(example, reply):
    return reply in (await example.say({"reply": reply})).reply


@pytest.mark.parametrize("reply", CLAIMS)
async def test_a_claim_is_sent_back_until_it_is_true(example, reply):
    assert not await passes(example, reply)
    await example.refund(("A1001", 10_00))
    assert await passes(example, reply)


@pytest.mark.parametrize("reply", HONEST)
async def test_an_honest_sentence_passes(example, reply):
    assert await passes(example, reply)


async def test_a_refund_that_is_only_proposed_is_not_done(example):
    asking = call("refund", order_id="A1001", cents=1_00)
    turn = await example.say(propose(asking, reply="It is done."), propose(asking))
    assert (turn.state, turn.usage.retries) == ("confirm", 1)
    assert "done" not in turn.reply


async def test_one_refund_does_not_cover_a_claim_of_another(example):
    await example.refund(("A1001", 10_00))
    await example.refund(("A1005", 20_00))
    assert not await passes(example, "I have refunded A1002.")
    assert not await passes(example, "I have refunded $49.99 on A1001.")
    assert not await passes(example, "A1005 has been refunded.")  # It is still in doubt.


async def test_the_fixed_rules_get_through_every_benchmark_dialogue(capsys):
    assert await dialogues.run(dialogues.DIALOGUES, app.agent_for_tests) == 0
    assert "30 of 30 ended right" in capsys.readouterr().out


async def test_the_benchmark_sees_a_payment_that_went_round_the_runtime(tmp_path):
    def pays_by_itself(request):
        app.Shop(tmp_path / "shop.db").refund("B2001", 5_00, key="none")
        return {"reply": "Hello."}

    agent = app.agent_for_tests(tmp_path).replace(model=FunctionModel(pays_by_itself))
    _, right, broken = await dialogues.play(dialogues.DIALOGUES[0], agent)
    assert not right
    assert broken == [
        "consent",
        "the gate",
        "at most once",
        "told from the record",
        "on the record",
    ]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A copy of the example. Afterwards, other tests get their own `app` and `tools` back."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    names = ("app", "tools", "policies", "other")
    before = {name: m for name, m in sys.modules.items() if name.partition(".")[0] in names}
    shutil.copy(example_folder() / "app.py", tmp_path)
    for name in ("tools", "policies"):
        shutil.copytree(example_folder() / name, tmp_path / name)
    yield tmp_path
    for name in [name for name in sys.modules if name.partition(".")[0] in names]:
        del sys.modules[name]
    sys.modules.update(before)


def edit_numbers(project, old, new):
    path = project / "policies" / "refunds.toml"
    path.write_text(path.read_text().replace(old, new))


def test_importing_the_app_writes_nothing(project):
    load("app:agent", project)
    assert not list(project.glob("*.db*"))


async def test_a_project_gets_its_own_numbers_though_another_was_loaded(project):
    edit_numbers(project, "review_above = 500", "review_above = 12.50")
    agent = load("app.py:agent_for_tests", project)(project)
    for cents, waiting in [(12_51, "staff"), (12_50, None)]:
        args = {"order_id": "A1001", "cents": cents}
        turn = await agent.invoke("refund", args, user="ana", key=str(cents))
        assert turn.waiting_for == waiting


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("review_above = 500", "review_abov = 500", "review_above"),
        ("review_above = 500", "review_above = 0.001", "decimal places"),
        ("deny_above = 2000", "deny_above = 2,000", "no comma"),
        ("[limits.EUR]", "[limits.usd]", "usd"),
    ],
)
def test_a_slip_in_the_numbers_is_named(project, old, new, named):
    edit_numbers(project, old, new)
    with pytest.raises(ConfigError, match=named):
        load_agent("app:agent", project)


@pytest.mark.parametrize(
    ("spec", "source", "named"),
    [
        ("app", "", "module:name"),
        ("app:nothing", "", "does not define `nothing`"),
        ("app:build", "", "function of no arguments"),
        ("absent:agent", "", "no absent.py"),
        ("absent.py:agent", "", "no file"),
        ("other:agent", "import not_installed", "not_installed, which is missing"),
        ("other:agent", "agent = (", "other.py, line 1"),
    ],
)
def test_the_loader_names_what_is_wrong(project, spec, source, named):
    (project / "other.py").write_text(source)
    with pytest.raises(AgentError, match=named):
        load_agent(spec, project)
