"""Who may do what. The rules are here, and their numbers are in refunds.toml."""

from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints

from agent_runtime import Call, Policy, Verdict, allow, deny, escalate, load_toml
from tools.orders import change_address, get_order, list_orders, refund
from tools.shop import Order, money

Amount = Annotated[Decimal, Field(gt=0, decimal_places=2)]
Currency = Annotated[str, StringConstraints(pattern="^[A-Z]{3}$")]


class Limits(BaseModel):
    review_above: Amount
    deny_above: Amount


class Numbers(BaseModel):
    version: str
    window_days: int = Field(gt=0, le=3650)
    limits: dict[Currency, Limits]


numbers = load_toml(Numbers, Path(__file__).with_suffix(".toml"))
window = timedelta(days=numbers.window_days)
policy = Policy(version=numbers.version, allow=[get_order, list_orders], params=numbers)


@policy.rule(get_order, change_address, refund)
def own_order(call: Call) -> Verdict | None:
    # One answer for a missing order and for someone else's, so that nobody can probe for ids.
    return deny("I cannot find that order among yours.") if call.facts.order is None else None


@policy.rule(change_address)
def not_yet_sent(call: Call) -> Verdict:
    if call.facts.order.status != "pending":
        return deny("That order has already left, so its address cannot be changed.")
    return allow()


@policy.rule(refund, history=window)
def order_limits(call: Call) -> Verdict | None:
    order: Order = call.facts.order
    # The shop does not know of this plan's earlier refunds yet.
    left = order.refundable_cents - sum(
        past.args["cents"]
        for past in call.history
        if past.tool == "refund" and past.status == "planned" and past.args["order_id"] == order.id
    )
    if call.args.cents > left:
        return deny(f"Only {money(max(left, 0), order.currency)} is left to refund on this order.")
    limits: Limits | None = call.params.limits.get(order.currency)
    if limits and order.paid_cents - left + call.args.cents > cents(limits.deny_above):
        most = money(cents(limits.deny_above), order.currency)
        return deny(f"I can refund at most {most} on one order.")
    return None


@policy.rule(refund, history=window)
def customer_limit(call: Call) -> Verdict:
    """Each refund uses up a share of its own currency's limit, so splitting does not help."""
    earlier = [past.args for past in call.history if past.tool == "refund"]
    used = Fraction()
    for args in [*earlier, dict(call.args)]:
        currency = call.facts.currencies.get(args["order_id"])
        if currency not in call.params.limits:
            return escalate(f"No limit is set for the currency of order {args['order_id']}.")
        used += Fraction(args["cents"], cents(call.params.limits[currency].review_above))
    if used > 1:
        currency = call.facts.order.currency
        limit = money(cents(call.params.limits[currency].review_above), currency)
        return escalate(f"Refunds come to more than {limit} in {call.params.window_days} days.")
    return allow()


def cents(amount: Decimal) -> int:
    return int(amount * 100)
