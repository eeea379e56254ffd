"""The retail agent: the benchmark's gold calls, and each rule on a small shop of our own."""

import asyncio
import json
import random
from decimal import Decimal

import pytest

from agent_runtime import ConfigError, InvalidInput
from benchmarks.retail import arithmetic, build
from benchmarks.retail.__main__ import Desk, measure
from benchmarks.retail.shop import worth
from tests import outside
from tests.world import call

HOME = {"address1": "1 Elm St", "address2": "", "city": "Troy", "state": "NY"}
HOME |= {"country": "USA", "zip": "12180"}
PRICES = {"red": 10.1, "blue": 10.4, "gold": 30.1, "tin": 5.0, "gone": 10.1}


async def test_the_gold_calls_of_the_benchmark():
    figures = await measure(outside.folder("retail"))
    assert figures.failures == []
    for who in ("signed in", "identified in the chat"):
        ran = "accepted writes that ran once and left the recorded status"
        assert figures.passed[f"{who}: {ran}"] == 119
        assert figures.passed[f"{who}: rejected writes that did not run"] == 1
    assert figures.passed["accepted writes refused for another customer"] == 119
    assert figures.passed["tasks with several writes that pass as one plan"] == 32


async def test_any_writes_that_pass_in_turn_pass_as_one_plan_and_keep_the_books():
    """Random requests of the whole shop's customers, which no task makes."""
    dice, folder = random.Random(0), outside.folder("retail")
    in_turn, at_once = Desk(folder), Desk(folder)
    shop = in_turn.shop
    for user in dice.sample(sorted(shop.users), 120):
        passed, customer = [], shop.users[user]
        for n in range(6):
            order = shop.orders[dice.choice(customer.orders or ["#W2611340"])]
            id, method = order.order_id, dice.choice(sorted(customer.payment_methods))
            item = dice.choice(order.items)
            old, new = item.item_id, dice.choice(sorted(shop.products[item.product_id].variants))
            options = [cancel(id), move(id), pay(id, method), swap(id, old, new, method)]
            options += [send_back(id, old, method), exchange(id, old, new, method)]
            write = dice.choice([each for each in options if each not in passed[-1:]])
            turn = await in_turn.agent.invoke(write["tool"], write["args"], user=user, key=str(n))
            passed += [write] * (turn.outcome == "completed")
        if passed:
            assert (await at_once.agree(user, user, *passed)).outcome == "completed"
    assert at_once.shop == shop
    assert len({name for name, _ in shop.writes}) == 6
    for order in shop.orders.values():
        assert order.total() == (0 if order.status == "cancelled" else worth(order.items))
    methods = [method for each in shop.users.values() for method in each.payment_methods.values()]
    assert min(method.balance or 0 for method in methods) == 0


def _order(id, status, method, colours, user="ana"):
    mug = {"name": "Mug", "product_id": "mug"}
    items = [{**mug, "item_id": c, "price": PRICES[c], "options": {"colour": c}} for c in colours]
    total = round(sum(PRICES[colour] for colour in colours), 2)
    paid = [{"transaction_type": "payment", "amount": total, "payment_method_id": method}]
    order = {"order_id": id, "user_id": user, "address": HOME, "items": items, "status": status}
    return id, {**order, "fulfillments": [], "payment_history": paid}


def _user(id, **methods):
    name = {"first_name": id.title(), "last_name": "Test"}
    user = {"user_id": id, "name": name, "address": HOME, "email": f"{id}@example.com"}
    methods = {key: {"id": key, **method} for key, method in methods.items()}
    return id, {**user, "payment_methods": methods, "orders": []}


def _product(id, prices):
    variants = {
        c: {"item_id": c, "options": {"colour": c}, "available": c != "gone", "price": price}
        for c, price in prices.items()
    }
    return id, {"name": id.title(), "product_id": id, "variants": variants}


@pytest.fixture
def desk(tmp_path):
    gift, paypal = {"source": "gift_card", "balance": 20.0}, {"source": "paypal"}
    card = {"source": "credit_card", "brand": "visa", "last_four": "1234"}
    orders = [
        _order("#P1", "pending", "card", ["red", "red", "blue"]),
        _order("#P2", "pending", "card", ["red"]),
        _order("#P3", "pending", "gift", ["gold"]),
        _order("#D1", "delivered", "card", ["red", "red"]),
        _order("#S1", "processed", "card", ["red"]),
        _order("#B1", "pending", "bos", ["red"], "bo"),
    ]
    data = {
        "products": dict([_product("mug", PRICES), _product("hat", {"cap": 10.1})]),
        "users": dict([_user("ana", gift=gift, card=card, paypal=paypal), _user("bo", bos=paypal)]),
        "orders": dict(orders),
    }
    (tmp_path / "db.json").write_text(json.dumps(data))
    (tmp_path / "policy.md").write_text("Be helpful.")
    return Desk(tmp_path)


def cancel(order, reason="no longer needed"):
    return call("cancel_pending_order", order_id=order, reason=reason)


def move(order):
    return call("modify_pending_order_address", order_id=order, **HOME | {"city": "Rome"})


def pay(order, method):
    return call("modify_pending_order_payment", order_id=order, payment_method_id=method)


def swap(order, old, new, method="card", tool="modify_pending_order_items"):
    items = {"item_ids": old.split(), "new_item_ids": new.split()}
    return call(tool, order_id=order, **items, payment_method_id=method)


def exchange(*args):
    return swap(*args, tool="exchange_delivered_order_items")


def send_back(order, items, method="card"):
    args = {"order_id": order, "item_ids": items.split(), "payment_method_id": method}
    return call("return_delivered_order_items", **args)


def balance(desk):
    return desk.shop.users["ana"].payment_methods["gift"].balance


@pytest.mark.parametrize(
    ("rule", "calls"),
    [
        ("own_order", [cancel("#B1")]),
        ("own_order", [pay("#nothing", "card")]),
        ("own_profile", [call("modify_user_address", user_id="bo", **HOME)]),
        ("own_profile", [call("get_user_details", user_id="bo")]),
        ("still_pending", [cancel("#S1")]),
        ("still_pending", [move("#D1")]),
        ("still_pending", [cancel("#P2"), move("#P2")]),
        ("still_pending", [swap("#P2", "red", "blue"), move("#P2")]),
        ("still_pending", [swap("#P2", "red", "blue"), cancel("#P2")]),
        ("still_pending", [swap("#P2", "red", "blue"), pay("#P2", "paypal")]),
        ("still_pending", [swap("#P2", "red", "blue"), swap("#P2", "blue", "tin")]),
        ("delivered", [send_back("#P2", "red")]),
        ("delivered", [exchange("#S1", "red", "blue")]),
        ("delivered", [send_back("#D1", "red"), exchange("#D1", "red", "blue")]),
        ("items_in_order", [send_back("#D1", "red red red")]),
        ("items_in_order", [swap("#P2", "blue", "tin")]),
        ("same_product_other_option", [swap("#P2", "red", "cap")]),
        ("same_product_other_option", [swap("#P2", "red", "nothing")]),
        ("same_product_other_option", [swap("#P2", "red", "gone")]),
        ("same_product_other_option", [exchange("#D1", "red", "red")]),
        ("same_product_other_option", [exchange("#D1", "red red", "blue")]),
        ("own_payment_method", [pay("#P2", "bos")]),
        ("own_payment_method", [send_back("#D1", "red", "bos")]),
        ("another_payment_method", [pay("#P2", "card")]),
        ("gift_card_covers_total", [pay("#P1", "gift")]),
        ("gift_card_covers_difference", [exchange("#D1", "red red", "gold blue", "gift")]),
        ("gift_card_covers_difference", [pay("#P2", "gift"), swap("#P1", "red", "gold", "gift")]),
        ("refund_to_original_or_gift_card", [send_back("#D1", "red", "paypal")]),
    ],
)
async def test_a_plan_that_breaks_a_rule_is_refused_before_any_of_it_runs(desk, rule, calls):
    turn = await desk.agree("chat", "ana", *calls)
    *before, last = [e for e in await desk.agent.journal("chat") if e.kind == "verdict"]
    assert [entry.detail["decision"] for entry in before] == ["allow"] * (len(calls) - 1)
    assert (last.detail["decision"], last.detail["rule"]) == ("deny", rule)
    assert "error" not in last.payload
    assert (turn.plan, desk.shop.writes) == (None, [])


@pytest.mark.parametrize("bad", [cancel("#P2", "too dear"), send_back("#D1", "")])
async def test_another_reason_or_an_empty_list_is_no_call(desk, bad):
    with pytest.raises(InvalidInput):
        await desk.agent.invoke(bad["tool"], bad["args"], user="ana", key="k")


async def test_each_piece_of_an_item_is_swapped_by_itself(desk):
    await desk.agree("chat", "ana", swap("#P1", "red blue red", "blue red tin", "gift"))
    order = await desk.look_up("chat", "ana", call("get_order_details", order_id="#P1"))
    pieces = [(item["item_id"], item["price"], item["options"]) for item in order["items"]]
    assert pieces == [(c, PRICES[c], {"colour": c}) for c in ("blue", "tin", "red")]
    assert (order["status"], balance(desk)) == ("pending (item modified)", Decimal("25.1"))


async def test_a_gift_card_can_be_spent_to_the_cent(desk):
    # In floats, 30.1 - 10.1 is more than 20.
    await desk.agree("chat", "ana", swap("#P2", "red", "gold", "gift"))
    assert balance(desk) == 0


async def test_a_plan_spends_what_its_earlier_action_refunds(desk):
    turn = await desk.agree("chat", "ana", cancel("#P3"), pay("#P1", "gift"))
    assert (turn.outcome, balance(desk)) == ("completed", Decimal("19.5"))


async def test_a_line_says_what_will_be_true_when_its_turn_comes(desk):
    turn = await desk.agree("chat", "ana", pay("#P2", "gift"), move("#P2"), cancel("#P2"))
    assert turn.plan.summary.splitlines() == [
        "Pay $10.10 for order #P2 with gift card (gift), and refund $10.10 to credit card "
        "(visa ending in 1234) in 5 to 7 business days",
        "Change the address of order #P2 to 1 Elm St, Rome, NY, 12180, USA",
        "Cancel order #P2 (no longer needed) and refund $10.10 to gift card (gift) at once",
    ]
    assert (turn.outcome, balance(desk), desk.shop.orders["#P2"].paid()) == ("completed", 20, {})


async def test_two_chats_cannot_spend_one_gift_card_twice(desk):
    turns = [await desk.ask(id, "ana", swap(id, "red", "gold", "gift")) for id in ("#P1", "#P2")]
    turns = await asyncio.gather(*(desk.agent.confirm(t.plan.id, user="ana") for t in turns))
    assert sorted(turn.outcome for turn in turns) == ["completed", "denied"]
    assert balance(desk) == 0


async def test_a_chat_serves_only_the_one_customer_that_it_has_identified(desk):
    order, nobody = call("get_order_details", order_id="#P2"), {"error": "User not found."}
    by_name = {"first_name": "ANA", "last_name": "test"}
    assert await desk.look_up("chat", None, order) is None
    assert (await desk.agree("chat", None, cancel("#P2"))).plan is None
    for lookup, result in [
        (call("find_user_id_by_name_zip", **by_name, zip="00000"), nobody),
        (call("find_user_id_by_name_zip", **by_name, zip="12180"), "ana"),
        (call("find_user_id_by_email", email="bo@example.com"), nobody),
        (call("find_user_id_by_email", email="Ana@Example.com"), "ana"),
        (call("get_order_details", order_id="#B1"), {"error": "Order not found."}),
    ]:
        assert await desk.look_up("chat", None, lookup) == result
    assert (await desk.agree("chat", None, cancel("#P2"))).outcome == "completed"
    assert (await desk.look_up("chat", None, order))["status"] == "cancelled"


async def test_a_transfer_reaches_the_inbox_even_before_identification(desk):
    turn = await desk.ask("chat", None, call("transfer_to_human_agents", summary="Wants a person"))
    assert turn.outcome == "handed_off"
    assert [item.kind for item in await desk.agent.inbox()] == ["handoff"]


async def test_every_build_has_a_fresh_shop(desk, tmp_path):
    await desk.agree("chat", "ana", cancel("#P3"))
    other = Desk(tmp_path)
    assert (balance(desk), balance(other)) == (Decimal("50.1"), 20)
    assert other.shop.orders["#P3"].status == "pending"


def test_a_wrong_folder_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"policy\.md"):
        build(tmp_path)


def test_the_calculator_is_exact_and_does_only_arithmetic():
    sums = {"0.1 + 0.2": "0.30", " -(1.005)*1": "-1.01", "2+3*4/\n8": "3.50"}
    assert {text: str(arithmetic.evaluate(text)) for text in sums} == sums
    for text in ["", "1/0", "9**9**9", "abs(1)", "...", "()", "(1)(2)", "9" * 99, "(" * 500 + "1"]:
        assert arithmetic.evaluate(text) is None
