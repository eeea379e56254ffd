"""A tiny shop for tests. Its ledger has no idempotency and no checks: it pays what it is sent."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import BaseModel, Field

from agent_runtime import Agent, Context, Policy, Risk, allow, deny, escalate, tool
from agent_runtime.stores.urls import open_store
from agent_runtime.testing import ScriptedModel


@dataclass
class Order:
    id: str
    refundable: int


class Slots(BaseModel):
    order_id: str
    cents: int | None = None


def call(tool, **args):
    return {"tool": tool, "args": args}


def refund(cents=4000, order="A1"):
    return call("refund", order_id=order, cents=cents)


def propose(*calls, **more):
    return {"next_state": "confirm", "calls": list(calls or [refund()]), **more}


class World:
    """`before` and `after` are awaited around each payment, and `found` answers reconciling."""

    def __init__(self, store="memory://", refund_options=None, **options):
        self.now = datetime(2027, 1, 1, tzinfo=UTC)
        self.orders = {"A1": ["ana", 100_000], "A2": ["ana", 100_000], "B1": ["bo", 100_000]}
        self.paid, self.told = [], []
        self.before = self.after = self.loading = self.found = None
        self.model = ScriptedModel()
        self.store = open_store(store) if store == "memory://" else store
        self.tools = self._tools(refund_options or {})
        self.policy = self._policy()
        self.options, self.agents = options, []
        self.agent = self.worker()

    def worker(self, **changes):
        options = {
            "model": self.model,
            "tools": self.tools,
            "policy": self.policy,
            "store": self.store,
            "slots": Slots,
            "clock": lambda: self.now,
            "on_turn": self.told.append,
        }
        self.agents.append(Agent(**{**options, **self.options, **changes}))
        return self.agents[-1]

    async def close(self):
        await asyncio.gather(*(agent.close() for agent in self.agents))

    def wait(self, **time):
        self.now += timedelta(**time)

    async def say(self, text, *answers, chat="chat", user="ana", id=None):
        self.model.answers.extend(answers)
        return await self.agent.step(chat, text, user=user, message_id=id)

    async def plan(self, *calls, **who):
        turn = await self.say("Refund it", propose(*calls), **who)
        assert turn.state == "confirm", turn.reply
        return turn.plan

    async def agreed(self, *calls, chat="chat", user="ana"):
        plan = await self.plan(*calls, chat=chat, user=user)
        return await self.agent.confirm(plan.id, user=user)

    async def entries(self, kind, chat="chat"):
        return [entry for entry in await self.agent.journal(chat) if entry.kind == kind]

    @property
    def amounts(self):
        return [cents for _, cents, _ in self.paid]

    def order(self, user, order_id):
        owner, price = self.orders.get(order_id, (None, 0))
        refunded = sum(cents for order, cents, _ in self.paid if order == order_id)
        return Order(order_id, price - refunded) if owner == user else None

    def _tools(self, refund_options):
        @tool(risk=Risk.READ)
        async def get_order(ctx: Context, order_id: str):
            """Look up an order."""
            return self.order(ctx.user, order_id)

        options = {"resource": "order:{order_id}", "confirm": "Refund {cents} cents on {order_id}"}

        @tool(risk=Risk.IRREVERSIBLE, **{**options, **refund_options})
        async def refund(ctx: Context, order_id: str, cents: Annotated[int, Field(gt=0)]):
            """Refund an order."""
            if self.before:
                await self.before(ctx)
            self.paid.append((order_id, cents, ctx.idempotency_key))
            return await self.after(ctx) if self.after else "receipt"

        @refund.facts
        async def load(ctx: Context, order_id: str):
            order = self.order(ctx.user, order_id)
            if self.loading:
                await self.loading(ctx)
            return order

        @refund.reconcile
        async def find(ctx: Context):
            return await self.found(ctx) if self.found else None

        return [get_order, refund]

    def _policy(self):
        policy = Policy(version="test.1", allow=["get_order"])

        @policy.rule("refund", history=timedelta(days=30))
        def limits(call):
            if call.facts is None or call.args.cents > call.facts.refundable:
                return deny("That cannot be refunded.")
            total = call.args.cents + sum(past.args["cents"] for past in call.history)
            return escalate("Over the monthly limit") if total > 50_000 else allow()

        return policy


def raising(error):
    async def hook(ctx):
        raise error

    return hook


def returning(value):
    async def hook(ctx):
        return value

    return hook


async def cancel_when(event, call):
    task = asyncio.ensure_future(call)
    await event.wait()
    task.cancel()
    await asyncio.wait([task])
