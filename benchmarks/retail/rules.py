"""Every rule of the shop's prose policy that code can enforce.

The runtime keeps the rest: identification first, one customer a conversation, and a yes before
every write. The reasons for cancelling are in that tool's signature.
"""

from decimal import Decimal

from agent_runtime import Call, Policy, Verdict, allow, deny
from benchmarks.retail import tools
from benchmarks.retail.tools import cancel_pending_order as cancel
from benchmarks.retail.tools import exchange_delivered_order_items as exchange
from benchmarks.retail.tools import modify_pending_order_address as change_address
from benchmarks.retail.tools import modify_pending_order_items as change_items
from benchmarks.retail.tools import modify_pending_order_payment as change_payment
from benchmarks.retail.tools import return_delivered_order_items as return_items

# Rules run in this order and stop at the first denial, so each may count on those above it.
policy = Policy(version="retail.1", allow=tools.OPEN_LOOKUPS)


@policy.rule(tools.get_user_details, tools.modify_user_address)
def own_profile(call: Call) -> Verdict:
    return allow() if call.args.user_id == call.user else deny("That is not your profile.")


@policy.rule(*tools.ORDER_WRITES)
def own_order(call: Call) -> Verdict:
    return allow() if call.facts.order else deny("There is no such order on your account.")


@policy.rule(cancel, change_address, change_payment, change_items)
def still_pending(call: Call) -> Verdict | None:
    """Once its items were modified, an order can be neither modified nor cancelled."""
    return _needs(call, "pending", "changed or cancelled")


@policy.rule(return_items, exchange)
def delivered(call: Call) -> Verdict | None:
    return _needs(call, "delivered", "returned or exchanged")


@policy.rule(change_items, return_items, exchange)
def items_in_order(call: Call) -> Verdict | None:
    if not call.facts.order.has(call.args.item_ids):
        return deny("The order does not hold all of those items.")
    return None


@policy.rule(change_items, exchange)
def same_product_other_option(call: Call) -> Verdict | None:
    if len(call.args.item_ids) != len(call.args.new_item_ids):
        return deny("Each item needs exactly one replacement.")
    items = call.facts.order.pick(call.args.item_ids)
    for old, new_id in zip(items, call.args.new_item_ids, strict=True):
        new = call.facts.offers.get(new_id)
        if new is None or new.product_id != old.product_id:
            return deny(f"The {old.name} can only be replaced by another {old.name}.")
        if new.options == old.options:
            return deny(f"The new {old.name} must differ from the old one in some option.")
        if not new.available:
            return deny(f"That {old.name} is not available.")
    return None


@policy.rule(change_payment, change_items, return_items, exchange)
def own_payment_method(call: Call) -> Verdict | None:
    if call.args.payment_method_id not in call.facts.methods:
        return deny("There is no such payment method on your account.")
    return None


@policy.rule(change_payment)
def another_payment_method(call: Call) -> Verdict | None:
    if call.args.payment_method_id in call.facts.order.paid():
        return deny("The order is already paid with that method.")
    return None


@policy.rule(change_payment)
def gift_card_covers_total(call: Call) -> Verdict | None:
    return _covers(call, call.facts.order.total())


@policy.rule(change_items, exchange)
def gift_card_covers_difference(call: Call) -> Verdict | None:
    return _covers(call, call.facts.difference(call.args.item_ids, call.args.new_item_ids))


@policy.rule(return_items)
def refund_to_original_or_gift_card(call: Call) -> Verdict | None:
    method = call.facts.methods[call.args.payment_method_id]
    if method.source != "gift_card" and method.id not in call.facts.order.paid():
        return deny("A refund goes to the original payment method or to a gift card.")
    return None


def _needs(call: Call, status: str, done: str) -> Verdict | None:
    if call.facts.order.status != status:
        return deny(f'An order that is "{call.facts.order.status}" cannot be {done}.')
    return None


def _covers(call: Call, amount: Decimal) -> Verdict | None:
    balance = call.facts.methods[call.args.payment_method_id].balance
    if balance is not None and balance < amount:
        return deny(f"The gift card's ${balance:,.2f} does not cover ${amount:,.2f}.")
    return None
