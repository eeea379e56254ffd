"""What must always hold in the shop. `replay` and `verify` check these whenever a tool has run.

They are written apart from the policy, so that a slip in a rule does not repeat itself here.
"""

from datetime import timedelta

from agent_runtime.testing import Snapshot
from policies.refunds import numbers


def refunds_never_exceed_what_was_paid(seen: Snapshot) -> None:
    for user in {action.user for action in seen.actions}:
        for order in seen.deps.orders(user).values():
            assert order.refundable_cents >= 0, f"{order.id} was refunded too much."


def customers_touch_only_their_own_orders(seen: Snapshot) -> None:
    calls = [call for call in (*seen.actions, *seen.lookups) if "order_id" in call.args]
    orders = {user: seen.deps.orders(user) for user in {call.user for call in calls}}
    for call in calls:
        assert call.args["order_id"] in orders[call.user], f"{call.user} ran {call.tool}."


def large_refunds_have_a_reviewer(seen: Snapshot) -> None:
    refunds = [action for action in seen.actions if action.tool == "refund" and not action.approved]
    for index, refund in enumerate(refunds):
        currency = refund.facts.order.currency
        total = sum(
            each.args["cents"]
            for each in refunds[: index + 1]
            if (each.user, each.facts.order.currency) == (refund.user, currency)
            and refund.at - each.at < timedelta(days=numbers.window_days)
        )
        limit = numbers.limits[currency].review_above * 100
        assert total <= limit, f"{refund.user} got {total} cents unreviewed."


invariants = [
    refunds_never_exceed_what_was_paid,
    customers_touch_only_their_own_orders,
    large_refunds_have_a_reviewer,
]
