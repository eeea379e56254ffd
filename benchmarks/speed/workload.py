"""The conversation that every runtime is given: a lookup and a question, a proposal, a yes."""

import asyncio
from itertools import count

LINES = ("My order {order} arrived broken", "All of it, please", "yes")
QUESTION = "I am sorry about that. How much would you like back?"
CENTS = 4_999
LIMIT = 50_000

_numbers = count()


class Shop:
    """Counts payments, and stands in for the time that a model takes."""

    def __init__(self, latency=0.0):
        self.latency = latency
        self.paid = {}
        self.model_calls = 0

    def order(self, order_id):
        refundable = CENTS - sum(self.paid.get(order_id, ()))
        return {"id": order_id, "item": "Ceramic teapot", "refundable": refundable}

    def pay(self, order_id, cents):
        self.paid.setdefault(order_id, []).append(cents)
        return f"refund-{order_id}"

    async def think(self):
        self.model_calls += 1
        if self.latency:
            await asyncio.sleep(self.latency)


async def converse(runtime, conversations, at_once=1):
    """Run so many conversations, each with its own customer and order, and check every payment."""
    orders = [f"A{next(_numbers)}" for _ in range(conversations)]
    waiting = iter(orders)

    async def customer():
        for order in waiting:
            for number, line in enumerate(LINES):
                await runtime.say(order, line.format(order=order), f"m{number}")

    await asyncio.gather(*(customer() for _ in range(at_once)))
    if wrong := [order for order in orders if runtime.shop.paid.pop(order, None) != [CENTS]]:
        raise AssertionError(f"{len(wrong)} of {conversations} orders were not paid exactly once")
