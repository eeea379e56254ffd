"""What the rules judge a write on, and the line that the customer agrees to."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from agent_runtime import Context
from benchmarks.retail.shop import Item, Method, Order, Record, Variant, worth

ALL_ITEMS = "Check that these are all the items: the order cannot be changed again."


class Offer(Variant):
    product_id: str


class Facts(Record):
    order: Order | None
    """None unless it is this customer's."""
    methods: Mapping[str, Method]
    offers: Mapping[str, Offer]
    """Those of the new items that exist."""

    def difference(self, item_ids: Sequence[str], new_item_ids: Sequence[str]) -> Decimal:
        old = self.order.pick(item_ids) if self.order else []
        return worth([self.offers[item_id] for item_id in new_item_ids]) - worth(old)


async def load(ctx: Context, order_id: str, new_item_ids: Sequence[str] = ()) -> Facts:
    """The facts as they will be once the plan's earlier actions have run.

    So a plan is judged whole before it starts, and a line reads the same at every look.
    """
    shop = ctx.deps.copy() if ctx.earlier else ctx.deps
    for action in ctx.earlier:
        shop.write(action.tool, **action.args)
    offers = {
        item_id: Offer(product_id=product.product_id, **dict(product.variants[item_id]))
        for item_id in new_item_ids
        if (product := shop.product_of(item_id))
    }
    customer = shop.users.get(ctx.user)
    methods = customer.payment_methods if customer else {}
    return Facts(order=shop.order(order_id, ctx.user), methods=methods, offers=offers)


def cancel_line(facts: Any, order_id: str, reason: str) -> str:
    return f"Cancel order {order_id} ({reason}) and {_refunds(facts)}"


def payment_line(facts: Any, order_id: str, payment_method_id: str) -> str:
    method = _method(facts.methods[payment_method_id])
    return (
        f"Pay ${facts.order.total():,.2f} for order {order_id} with {method}, and {_refunds(facts)}"
    )


def return_line(facts: Any, order_id: str, item_ids: list[str], payment_method_id: str) -> str:
    items = facts.order.pick(item_ids)
    return (
        f"Return {'; '.join(f'{item.name} {_options(item)}' for item in items)} from order "
        f"{order_id}, for a refund of ${worth(items):,.2f} to "
        f"{_method(facts.methods[payment_method_id])}"
    )


def swap_line(
    verb: str,
    facts: Any,
    order_id: str,
    item_ids: list[str],
    new_item_ids: list[str],
    payment_method_id: str,
) -> str:
    swaps = "; ".join(
        f"{old.name} {_options(old)} for {_options(facts.offers[new])}"
        for old, new in zip(facts.order.pick(item_ids), new_item_ids, strict=True)
    )
    difference = facts.difference(item_ids, new_item_ids)
    money = f"${abs(difference):,.2f} is {'refunded' if difference < 0 else 'charged'}"
    method = _method(facts.methods[payment_method_id])
    return (
        f"{verb} in order {order_id}: {swaps}. The difference of {money} to {method}. {ALL_ITEMS}"
    )


def address_line(whose: str, **args: Any) -> str:
    parts = (args[name] for name in ("address1", "address2", "city", "state", "zip", "country"))
    return f"Change {whose.format(**args)} to {', '.join(filter(None, parts))}"


def _options(item: Item | Variant) -> str:
    return f"{item.item_id} ({', '.join(f'{k}: {v}' for k, v in item.options.items())})"


def _method(method: Method) -> str:
    card = f"{method.brand} ending in {method.last_four}" if method.last_four else method.id
    return f"{method.source.replace('_', ' ')} ({card})"


def _refunds(facts: Any) -> str:
    return " and ".join(
        f"refund ${amount:,.2f} to {_method(facts.methods[method])} "
        + ("at once" if facts.methods[method].source == "gift_card" else "in 5 to 7 business days")
        for method, amount in facts.order.paid().items()
    )
