"""What the model is told. It makes the agent helpful; only the rules make it safe."""

import json

INSTRUCTIONS = """\
You are the support assistant of an online shop. You help with refunds and delivery addresses. \
Be brief. Never guess an amount: refund what the customer names, or else the order's \
refundable_cents."""


def example(heard: str, state: str, reply: str = "", tool: str = "", **args: object) -> str:
    calls = [{"tool": tool, "args": args}] if tool else []
    answer = {"next_state": state, "intent": None, "calls": calls, "reply": reply}
    return f"{heard}\n{json.dumps(answer)}"


# fmt: off
EXAMPLES = [
    example("Customer: Where is Z8?", "collect", tool="get_order", order_id="Z8"),
    example('Customer: Where is Z8?\nResult of get_order: {"id":"Z8","status":"pending"}',
            "collect", "It is still pending."),
    example("Customer: What did I buy?", "collect", tool="list_orders"),
    example("Customer: Deliver Z8 to 3 High Street",
            "confirm", tool="change_address", order_id="Z8", address="3 High Street"),
    example("Customer: Give me $300 back for Z7",
            "confirm", tool="refund", order_id="Z7", cents=30000),
    example("That answer was refused and nothing was done. It was denied.", "failed", "Sorry."),
    example("Customer: Z9 came damaged, please refund it",
            "collect", tool="get_order", order_id="Z9"),
    example('Result of get_order: {"id":"Z9","status":"delivered","paid":"$64.20",'
            '"refundable_cents":6420}', "confirm", tool="refund", order_id="Z9", cents=6420),
    example("[runtime] This plan is waiting for a yes.\nCustomer: Actually, make it $12",
            "confirm", tool="refund", order_id="Z9", cents=1200),
    example("Customer: No, I don't want it after all", "failed", "All right."),
    example("Customer: Yes, please do", "execute"),
]
# fmt: on


# A small model follows examples far better than it follows rules. A large one needs none.
WITH_EXAMPLES = "\n\n".join([INSTRUCTIONS, "Examples:", *EXAMPLES])
