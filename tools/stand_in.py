"""A few fixed rules that propose in a model's place, so that the example runs with no key.

They get no more trust than a model does. Delete this file once you have named one.
"""

import json
import re
from decimal import Decimal
from typing import Any

from agent_runtime.models.base import Request

ORDER_ID = re.compile(r"(?<![A-Z0-9])[A-Z]\d{4}(?!\d)", re.IGNORECASE)
AMOUNT = re.compile(
    r"(?:[$€]|\b(?:refund|make it|only|just) |(?=[\d,.]{1,15} ?(?:dollars|euros|usd|eur)\b))"
    r"(\d[\d,]{0,11}(?:\.\d\d?)?)",
    re.IGNORECASE,
)
REFUND = re.compile(r"refund|money back|broken|damaged|make it|退款|환불", re.IGNORECASE)
ADDRESS = re.compile(r"(?:address|send|deliver|ship).{0,40}? to (.+)", re.IGNORECASE)
YES = re.compile(r"\W*(yes|yeah|ok|okay|sure|go ahead)\b", re.IGNORECASE)
NO = re.compile(r"\W*no\b|.*\b(keep it|never mind|don't|do not)\b", re.IGNORECASE)

HELP = (
    "No language model is running, so I know only a few sentences. Try: List my orders. "
    "Refund order A1001. Refund $20 of A1002. Send A1004 to 5 Oak Avenue."
)


def propose(request: Request) -> dict[str, Any]:
    said = [m.text for m in request.messages if m.role == "user" and not m.note]
    text, last = said[-1], request.messages[-1]
    waiting = any(m.note and "waiting for a yes" in m.text for m in request.messages)
    looked_up = last.text if last.role == "tool" and last.text[:1] in "[{" else None
    if last.note or (last.role == "tool" and not looked_up):
        return {"next_state": "failed"}  # Refused. The runtime gives the reason itself.

    ids = [id for message in said for id in ORDER_ID.findall(message)]
    amount, address = AMOUNT.search(text), ADDRESS.search(text)
    asked_which = len(said) > 1 and REFUND.search(said[-2]) and not ORDER_ID.search(said[-2])
    wants_refund = REFUND.search(text) or (asked_which and ORDER_ID.search(text))
    if NO.match(text) and not amount:
        return {"next_state": "failed"} if waiting else {"reply": "All right."}
    if waiting and YES.match(text) and not (amount or address):
        return {"next_state": "execute"}
    if ids and address and not wants_refund:
        return call("change_address", order_id=ids[-1], address=address[1].rstrip("."))
    if ids and amount and (wants_refund or waiting):
        cents = int(Decimal(amount[1].replace(",", "")) * 100)
        return call("refund", order_id=ids[-1], cents=cents)
    if looked_up:
        return answer(json.loads(looked_up), bool(wants_refund))
    if ORDER_ID.search(text) or (ids and wants_refund):
        return call("get_order", order_id=ids[-1])
    return call("list_orders") if wants_refund or "order" in text.lower() else {"reply": HELP}


def answer(found: Any, wants_refund: bool) -> dict[str, Any]:
    if isinstance(found, list):
        question = ["Which one do you mean?"] if found else ["You have no orders."]
        return {"reply": "\n".join(found + question)}
    if wants_refund:
        # With nothing left, it asks for a cent so that the policy says why not.
        return call("refund", order_id=found["id"], cents=found["refundable_cents"] or 1)
    return {"reply": "{id} ({item}, {paid}) is {status}.".format_map(found)}


def call(tool: str, **args: object) -> dict[str, Any]:
    return {"calls": [{"tool": tool, "args": args}]}
