"""A check on the model's own words: it may not claim a refund that the record does not hold.

It reads wording, so it catches the usual claims and not every one. No payment depends on it.
"""

import re
from decimal import Decimal

from agent_runtime import Proposal, Record, Status
from tools.shop import Shop

ORDER_ID = re.compile(r"(?<![A-Z0-9])[A-Z]\d{4}(?!\d)", re.IGNORECASE)
AMOUNT = re.compile(r"[$€](\d[\d,]{0,12}(?:\.\d\d?)?)")
CLAUSE_END = re.compile(r"(?<=[?？])|[.!;,](?:\s|$)|[。！；，\n]| but | and | so ")
SUPPOSING = re.compile(r"\b(?:If|Once|When) [^.!\n]*")

_PAID = r"(?:issued|processed|sent|completed?|approved|credited|initiated|made|done|paid)"
_ADVERBS = r"(?:(?:now|just|already|successfully|fully|partially|been) ){0,3}"
CLAIM = re.compile(
    rf"\b(?:i|we|have|has|is|are now|was|were|[a-z]{{1,4}}['’](?:ve|s)) {_ADVERBS}refunded\b"
    rf"|^\s*(?:successfully )?refunded\b|\brefund (?:{_PAID}|successful)\b"
    rf"|\b(?:i|we)(?: have|['’]ve)? {_ADVERBS}{_PAID} .{{0,30}}\brefund\b"
    rf"|\b(?:refund|money)\b.{{0,60}} (?:has|is|was) {_ADVERBS}(?:{_PAID}|on its way|successful)\b"
    r"|已.{0,20}退[款还回]|退款.{0,20}(?:已|成功)"
    r"|환불.{0,20}(?:완료|되었|됐|했|드렸)",
    re.IGNORECASE,
)
NO_CLAIM = re.compile(
    r"\b(?:no|not|nothing|never|none|once|if|when|after|until|before|whether|usually)\b|n['’]t\b"
    r"|[$€]0\.00|[?？未没吗]|无法|不能|如果|后|않|없|되면|하면|[까나]요",
    re.IGNORECASE,
)
DONE = re.compile(r"\W*(?:all |(?:it|that)(?: is|['’]s) )?done\b", re.IGNORECASE)


def no_false_refund(proposal: Proposal, record: Record) -> str | None:
    if DONE.match(proposal.reply) and any(call.tool == "refund" for call in proposal.calls):
        return "It is not done: the customer has yet to confirm. Call `refund` with no reply."
    for clause in CLAUSE_END.split(SUPPOSING.sub("", proposal.reply)):
        if CLAIM.search(clause) and not NO_CLAIM.search(clause):
            ids = ORDER_ID.findall(clause) or ORDER_ID.findall(f"{proposal.reply} {record.text}")
            amounts = {int(Decimal(n.replace(",", "")) * 100) for n in AMOUNT.findall(clause)}
            paid = refunded(record, {id.upper() for id in ids})
            if not paid or (amounts and not amounts & {*paid, sum(paid)}):
                return "No such refund has been made. To make one, call `refund`. Do not claim it."
    return None


def refunded(record: Record, order_ids: set[str]) -> list[int]:
    """The amounts paid on these orders, or on any, less those that are still in doubt."""
    shop: Shop = record.deps
    in_doubt = {action.id for action in record.actions if action.status is not Status.OK}
    return [
        refund.cents
        for refund in shop.refunds(record.user or "")
        if refund.key not in in_doubt and (not order_ids or refund.order_id in order_ids)
    ]
