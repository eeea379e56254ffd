"""What the model is told. It makes the agent helpful; only the rules make it safe."""

import json

from agent_runtime.models.base import Model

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
    example("Customer: Z9 came damaged, please refund it",
            "collect", tool="get_order", order_id="Z9"),
    example('Result of get_order: {"id":"Z9","paid":"$64.20","refundable_cents":6420}',
            "confirm", tool="refund", order_id="Z9", cents=6420),
    example("[runtime] This plan is waiting for a yes.\nCustomer: Actually, make it $12",
            "confirm", tool="refund", order_id="Z9", cents=1200),
    example("Customer: No, I don't want it after all", "failed", "All right."),
    example("Customer: Give me $140 back for Z7",
            "confirm", tool="refund", order_id="Z7", cents=14000),
    example("Customer: Yes, please do", "execute"),
    example("Customer: Deliver Z8 to 3 High Street",
            "confirm", tool="change_address", order_id="Z8", address="3 High Street"),
    example("That answer was refused and nothing was done. It was denied.", "failed", "Sorry."),
    example("Customer: Where is Z8?", "collect", tool="get_order", order_id="Z8"),
    example('Result of get_order: {"id":"Z8","status":"pending","paid":"$9.00"}',
            "collect", "Z8 ($9.00) is pending."),
]
# fmt: on


def instructions_for(model: str | Model | None) -> str:
    """A small model on your own server follows examples far better than it follows rules."""
    name = model if isinstance(model, str) else model.name if model else ""
    if name.startswith("openai-compatible:"):
        return "\n\n".join([INSTRUCTIONS, "Examples:", *EXAMPLES])
    return INSTRUCTIONS
