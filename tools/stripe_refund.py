"""`refund` on Stripe. It has the same name, arguments and facts, so the policy stays as it is.

In app.py, use it in place of the one from tools/orders.py:

    refund = refund_tool(connect(os.environ["STRIPE_API_KEY"]), payment_of)

`payment_of` is yours: it gives the id of an order's PaymentIntent. This file needs
`pip install 'controlled-agent-runtime[stripe]'`.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Annotated, Any

import stripe
from pydantic import Field

from agent_runtime import Context, NoEffect, Pending, Risk, Tool, tool
from tools.orders import Facts, OrderId, load_facts, refund_line

KEY = "agent_action"
"""The metadata field that holds the action's id. Stripe cannot look up an idempotency key."""

REFUSALS = (
    stripe.InvalidRequestError,  # 400, 404
    stripe.AuthenticationError,  # 401
    stripe.CardError,  # 402
    stripe.PermissionError,  # 403
    stripe.RateLimitError,  # 429
)
"""Stripe read the request and turned it down. Any other error leaves the refund unknown."""

NOT_PAID = ("failed", "canceled")


def connect(api_key: str, url: str = stripe.DEFAULT_API_BASE) -> stripe.StripeClient:
    stripe.enable_telemetry = False  # The SDK has this switch only for the whole process.
    # Its own 80 seconds would outlast the tool's timeout of 30.
    http = stripe.RequestsClient(timeout=(5, 20))
    return stripe.StripeClient(api_key, base_addresses={"api": url}, http_client=http)


def outcome(refund: stripe.Refund) -> str:
    """The id of a refund that has succeeded. Any other status is raised."""
    if refund.status == "succeeded":
        return refund.id
    news = f"Stripe's refund {refund.id} has the status {refund.status}."
    if refund.status in NOT_PAID:
        raise NoEffect(news)
    if refund.status in ("pending", "requires_action"):
        raise Pending(news)
    raise ValueError(news)  # A status that is newer than this file proves nothing.


def refund_tool(client: stripe.StripeClient, payment_of: Callable[[str], str]) -> Tool[..., Any]:
    @tool(
        risk=Risk.IRREVERSIBLE,
        resource="order:{facts.order.id}",
        confirm=refund_line,
        dedup_window=timedelta(hours=24),  # Stripe keeps an idempotency key at least this long.
    )
    def refund(ctx: Context, order_id: OrderId, cents: Annotated[int, Field(gt=0)]) -> str:
        """Refund all or part of an order. The amount is in cents: $12.50 is 1250."""
        key = ctx.idempotency_key
        try:
            created = client.v1.refunds.create(
                {"payment_intent": payment_of(order_id), "amount": cents, "metadata": {KEY: key}},
                # The SDK reports only its last try, and a 429 there would hide that the first
                # one paid. The runtime does the retrying, and knows which send was refused.
                {"idempotency_key": key, "max_network_retries": 0},
            )
        except REFUSALS as error:
            raise NoEffect(f"Stripe refused it: {error.http_status}, {error.code}.") from error
        return outcome(created)

    def refunds(order_id: str) -> Iterator[stripe.Refund]:
        page = client.v1.refunds.list({"payment_intent": payment_of(order_id), "limit": 100})
        return page.auto_paging_iter()

    @refund.facts
    def load_with_refunds(ctx: Context, order_id: str) -> Facts:
        """Stripe says what is left, so refunds made in its Dashboard count too."""
        facts = load_facts(ctx, order_id)
        if facts.order is None:
            return facts
        refunded = sum(each.amount for each in refunds(order_id) if each.status not in NOT_PAID)
        left = min(facts.order.refundable_cents, facts.order.paid_cents - refunded)
        return replace(facts, order=replace(facts.order, refundable_cents=left))

    @refund.reconcile
    def find_refund(ctx: Context, order_id: str) -> str | None:
        """An error here is about the lookup, and "not found" may mean "not yet": neither proves."""
        for each in refunds(order_id):
            if each.metadata and each.metadata.to_dict().get(KEY) == ctx.idempotency_key:
                return outcome(each)
        return None

    return refund
