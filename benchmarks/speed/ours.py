"""The workload on this runtime, with its default settings and every guard on."""

from datetime import timedelta

from agent_runtime import Agent, Policy, Risk, Tool, allow, deny, escalate, tool
from agent_runtime.testing import FunctionModel
from benchmarks.speed.workload import CENTS, LIMIT, LINES, QUESTION


def build(shop, store, *, sync_tools=False, more_tools=0, history=timedelta(days=30)):
    if sync_tools:

        def get_order(order_id: str):
            return shop.order(order_id)

        def refund(order_id: str, cents: int):
            return shop.pay(order_id, cents)

    else:

        async def get_order(order_id: str):
            return shop.order(order_id)

        async def refund(order_id: str, cents: int):
            return shop.pay(order_id, cents)

    lookup = tool(risk=Risk.READ)(get_order)
    pay = tool(
        risk=Risk.IRREVERSIBLE,
        resource="order:{order_id}",
        confirm="Refund {cents} cents on {order_id}",
    )(refund)
    pay.facts(get_order)
    others = [Tool(get_order, risk=Risk.READ, name=f"lookup_{n}") for n in range(more_tools)]
    policy = Policy(version="1", allow=[lookup, *others])

    @policy.rule(pay, history=history)
    def limits(call):
        if call.args.cents > call.facts["refundable"]:
            return deny("That is more than can be refunded.")
        earlier = sum(past.args["cents"] for past in call.history) if history else 0
        return escalate("Over the limit") if call.args.cents + earlier > LIMIT else allow()

    async def model(request):
        await shop.think()
        last = request.messages[-1]
        if last.text.startswith("My order"):
            return {"calls": [{"tool": "get_order", "args": {"order_id": last.text.split()[2]}}]}
        if last.text == LINES[1]:
            args = {"order_id": request.messages[0].text.split()[2], "cents": CENTS}
            return {"next_state": "confirm", "calls": [{"tool": "refund", "args": args}]}
        return {"next_state": "collect", "reply": QUESTION}

    return Agent(FunctionModel(model), tools=[lookup, pay, *others], policy=policy, store=store)


class Ours:
    def __init__(self, shop, url, **options):
        self.shop, self.agent = shop, build(shop, url, **options)

    async def open(self):
        pass

    async def say(self, conversation, text, message_id):
        await self.agent.step(conversation, text, user=conversation, message_id=message_id)

    async def close(self):
        await self.agent.close()
