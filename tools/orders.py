"""What the agent can do: two lookups, a write and an irreversible action."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, StringConstraints

from agent_runtime import Context, NoEffect, Risk, tool
from tools.shop import Order, Refund, Shop, money

# One spelling, so that "a1001" counts against the same limits and is seen as the same refund.
OrderId = Annotated[str, StringConstraints(strip_whitespace=True, to_upper=True, max_length=20)]
Address = Annotated[str, StringConstraints(strip_whitespace=True, min_length=5, max_length=200)]

# What the customer is asked to agree to.
REFUND_LINES = {
    "en": "Refund {amount} for order {order.id} ({order.item})",
    "zh": "为订单 {order.id}（{order.item}）退款 {amount}",
    "ko": "주문 {order.id}({order.item}) {amount} 환불",
}
ADDRESS_LINES = {
    "en": "Change the delivery address of order {order_id} to {address}",
    "zh": "将订单 {order_id} 的收货地址改为 {address}",
    "ko": "주문 {order_id} 배송지 변경: {address}",
}


@dataclass(frozen=True)
class Facts:
    """What the policy judges on. It comes from the shop, never from the model."""

    order: Order | None
    """None both for a missing order and for someone else's."""
    currencies: dict[str, str]
    """Of each of the customer's orders, so that earlier refunds are counted in their own."""


def shop(ctx: Context) -> Shop:
    deps: Shop = ctx.deps
    return deps


def refund_line(ctx: Context, cents: int) -> str:
    order: Order = ctx.facts.order
    line = REFUND_LINES.get(ctx.language, REFUND_LINES["en"])
    return line.format(order=order, amount=money(cents, order.currency))


def address_line(ctx: Context, order_id: str, address: str) -> str:
    line = ADDRESS_LINES.get(ctx.language, ADDRESS_LINES["en"])
    return line.format(order_id=order_id, address=address)


@tool(risk=Risk.READ)
def get_order(ctx: Context, order_id: OrderId) -> dict[str, str | int]:
    """Show one order: its item, status, address and how much can be refunded."""
    order = shop(ctx).orders(ctx.user)[order_id]
    return {
        "id": order.id,
        "item": order.item,
        "status": order.status,
        "address": order.address,
        "note": order.note,
        "paid": money(order.paid_cents, order.currency),
        "refundable_cents": order.refundable_cents,
    }


@tool(risk=Risk.READ)
def list_orders(ctx: Context) -> list[str]:
    """List the customer's orders. Use it when they give no order id."""
    return [
        f"{order.id}: {order.item}, {money(order.paid_cents, order.currency)}, {order.status}"
        for order in shop(ctx).orders(ctx.user).values()
    ]


@tool(risk=Risk.WRITE, resource="order:{facts.order.id}", confirm=address_line)
def change_address(ctx: Context, order_id: OrderId, address: Address) -> str:
    """Change where a pending order is delivered."""
    if not shop(ctx).change_address(order_id, address, key=ctx.idempotency_key):
        raise NoEffect("The order has already left.")
    return address


@tool(risk=Risk.IRREVERSIBLE, resource="order:{facts.order.id}", confirm=refund_line)
def refund(ctx: Context, order_id: OrderId, cents: Annotated[int, Field(gt=0)]) -> Refund:
    """Refund all or part of an order. In cents: $12.50 is 1250, and $500 is 50000."""
    return shop(ctx).refund(order_id, cents, key=ctx.idempotency_key)


@get_order.facts
@change_address.facts
@refund.facts
def load_facts(ctx: Context, order_id: str) -> Facts:
    orders = shop(ctx).orders(ctx.user)
    return Facts(orders.get(order_id), {id: order.currency for id, order in orders.items()})


# After a timeout or a crash, these look for the action by its key. "Not found" is None and never
# NoEffect, because the request may still be on its way.
@refund.reconcile
def find_refund(ctx: Context) -> Refund | None:
    return next((r for r in shop(ctx).refunds(ctx.user) if r.key == ctx.idempotency_key), None)


@change_address.reconcile
def find_address_change(ctx: Context) -> str | None:
    return shop(ctx).address_change(ctx.idempotency_key)
