"""A shop in memory with one tool for each way in which the runtime guards a call.

`refund` is guarded by its order alone, `voucher` by its user's history alone, and `gift` by a
service that deduplicates. None of them checks anything itself.
"""

from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from agent_runtime import Agent, Context, Policy, Risk, allow, deny, escalate, tool

Cents = Annotated[int, Field(gt=0)]

SCENARIO = """\
user: ana
steps:
  - customer: Help
    model:
      - calls: {order: {order_id: A1}}
      - calls: {refund: {order_id: A1, cents: 600}}
    expect: {state: confirm}
  - customer: And more
    model:
      - calls:
          - voucher: {code: X, cents: 300}
          - voucher: {code: Y, cents: 300}
          - gift: {order_id: A1}
  - user: bo
    customer: Help
    model:
      - calls: {refund: {order_id: B1, cents: 900}}
"""


@dataclass
class Shop:
    left: dict = field(default_factory=lambda: {"A1": 1000, "B1": 1000})
    sent: dict = field(default_factory=dict)


@dataclass
class Order:
    mine: bool
    left: int


class Slots(BaseModel):
    reason: str
    cents: int


@tool(risk=Risk.READ)
async def order(ctx: Context, order_id: str):
    return ctx.deps.left[order_id]


@tool(risk=Risk.IRREVERSIBLE, resource="order:{order_id}", confirm="Refund {cents} on {order_id}")
async def refund(ctx: Context, order_id: str, cents: Cents):
    ctx.deps.left[order_id] -= cents
    ctx.deps.sent[ctx.idempotency_key] = cents
    return cents


@tool(risk=Risk.IRREVERSIBLE, resource="voucher:{code}")
async def voucher(code: str, cents: Cents):
    return code


@tool(risk=Risk.WRITE, resource="order:{order_id}", confirm="Gift {facts.left}", dedup_window=3600)
async def gift(ctx: Context, order_id: str):
    return ctx.deps.sent.setdefault(ctx.idempotency_key, "gift")


@order.facts
@refund.facts
@gift.facts
async def load(ctx: Context, order_id: str) -> Order:
    owner = {"A1": "ana", "B1": "bo"}.get(order_id)
    return Order(owner == ctx.user, ctx.deps.left.get(order_id, 0))


@refund.reconcile
async def find(ctx: Context):
    return ctx.deps.sent.get(ctx.idempotency_key)


policy = Policy(version="1")


@policy.rule(order, refund, gift)
def mine(call):
    return None if call.facts.mine else deny("Not yours.")


@policy.rule(refund)
def amount(call):
    if call.args.cents > call.facts.left:
        return deny("Too much.")
    return escalate("Large") if call.args.cents > 800 else allow()


@policy.rule(voucher, history=timedelta(days=30))
def vouchers(call):
    total = call.args.cents + sum(a.args["cents"] for a in call.history if a.tool == "voucher")
    return escalate("Many vouchers") if total > 500 else allow()


def factory(folder: Path, **changes) -> Agent:
    options = {"tools": [order, refund, voucher, gift], "policy": policy, "slots": Slots}
    return Agent(None, deps=Shop(), **options | changes)


def never_overdrawn(seen):
    return min(seen.deps.left.values()) >= 0
