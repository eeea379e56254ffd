"""Many conversations on contended orders, while the workers that serve them are killed at random.

    python -m benchmarks.soak [--conversations 10000] [--workers 4] [--kill-every 0.5] [--slow-disk]

It starts its own PostgreSQL. This process plays the customers and the reviewers: it sends each
request to a random worker, and repeats it until one answers. Payments are lines in files, with no
idempotency and no checks. The verdict compares those files with what this process sent and heard.
"""

import argparse
import asyncio
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from agent_runtime import (
    Agent,
    Conflict,
    NoEffect,
    Policy,
    Risk,
    Settings,
    allow,
    deny,
    escalate,
    tool,
)
from agent_runtime.testing import FunctionModel
from tests.faults.fleet import Fleet
from tests.faults.shop import Lines
from tests.servers import Postgres
from tests.world import propose, refund

PRICE, LIMIT = 600_00, 500_00
"""Of an order, and of a customer's refunds without a reviewer."""
CHATS = 8
"""Conversations of one customer. They run at once, over two orders."""


def build(url, folder, lease):
    @tool(risk=Risk.IRREVERSIBLE, resource="order:{order_id}", timeout=lease / 2)
    async def refund(ctx, order_id: str, cents: int):
        await asyncio.sleep(random.random() / 100)
        luck = random.random()
        if luck < 0.02:
            raise NoEffect("Refused.") if luck < 0.01 else ConnectionError("Never arrived.")
        Lines(folder / ctx.user).append([order_id, cents, ctx.idempotency_key, time.time()])
        await asyncio.sleep(random.random() / 100)
        if luck < 0.07:
            raise ConnectionError("The reply was lost.")
        return "paid"

    @refund.facts
    async def left(ctx, order_id: str):
        paid = sum(cents for order, cents, *_ in Lines(folder / ctx.user) if order == order_id)
        await asyncio.sleep(random.random() / 100)  # Time to go stale.
        return PRICE - paid

    @refund.reconcile
    async def find(ctx):
        return any(key == ctx.idempotency_key for _, _, key, _ in Lines(folder / ctx.user))

    policy = Policy(version="soak")

    @policy.rule(refund, history=timedelta(days=30))
    def limits(call):
        if call.args.cents > call.facts:
            return deny("That is more than is left.")
        total = call.args.cents + sum(past.args["cents"] for past in call.history)
        return escalate("Over the limit") if total > LIMIT else allow()

    async def push(turn):
        Lines(folder / "pushed").append([turn.conversation, turn.reply])

    second = timedelta(seconds=lease / 2)
    settings = Settings(
        lease_margin=second, retry=second / 2, longest_retry=second, sweep_every=second / 4
    )
    options = {"policy": policy, "store": url, "on_turn": push, "settings": settings}
    return Agent(FunctionModel(think), tools=[refund], **options)


def think(request):
    """It asks for the refund again, even after a denial."""
    _, cents, _, order = next(m.text for m in request.messages if not m.note).split()
    return propose(refund(int(cents), order))


@dataclass
class Chat:
    """What one conversation's customer and reviewer did and heard. The runtime never sees it."""

    id: str
    user: str
    order: str
    cents: int
    action: str | None = None
    agreed: float | None = None
    approved: bool = False
    acknowledged: dict = field(default_factory=dict)
    """The turn that answered each message id."""
    heard: list = field(default_factory=list)


def make_chats(number, rng):
    chats = []
    for n in range(number):
        user = f"customer{n // CHATS}"
        wish = f"{user}-{rng.randrange(2)}", rng.randrange(20_00, 250_00)
        if n % CHATS and rng.random() < 0.2:  # The same again, in another conversation.
            wish = chats[-1].order, chats[-1].cents
        chats.append(Chat(f"chat{n}", user, *wish))
    return chats


async def converse(fleet, chat):
    async def deliver(method, *args, **kwargs):
        copies = range(1 + (random.random() < 0.2))  # Twice at once, mostly to two workers.
        calls = (fleet.call(method, *args, user=chat.user, **kwargs) for _ in copies)
        turns = await asyncio.gather(*calls)
        chat.heard += [turn.reply for turn in turns]
        return turns[0]

    async def say(text, id):
        chat.acknowledged[id] = await deliver("step", chat.id, text, message_id=id)
        return chat.acknowledged[id]

    plan = (await say(f"Refund {chat.cents} on {chat.order}", "ask")).plan
    if plan is None:
        return
    chat.action, luck = plan.actions[0].id, random.random()
    if luck < 0.05:
        await say("no", "answer")
    else:
        chat.agreed = time.time()
        await (say("yes", "answer") if luck < 0.5 else deliver("confirm", plan.id))


async def review(fleet, chats, folder, patience):
    """One pass over the inbox. Every tenth conversation is left there. Counts the others."""

    async def decide(item):
        chat = chats[item.conversation]
        if item.kind == "approval" and chat.cents % 4:
            chat.approved = True
            with suppress(Conflict):  # It has escalated anew, and the next pass will see that.
                await fleet.call("approve", item.plan.id, reviewer="staff", seen=item.token)
        elif item.kind == "approval":
            await fleet.call("reject", item.plan.id, reviewer="staff")
        elif time.time() > item.since.timestamp() + patience:
            applied = any(key == chat.action for _, _, key, _ in Lines(folder / chat.user))
            with suppress(Conflict):
                await fleet.call("resolve", chat.action, applied=applied, reviewer="staff")
                fleet.tally["doubts settled by a reviewer"] += 1

    items = [item for item in await fleet.call("inbox") if not item.conversation.endswith("7")]
    await asyncio.gather(*map(decide, items))
    return len(items)


def check_payments(chats, payments):
    """Yields what is wrong with one customer's payments. It asks the runtime nothing."""
    by_action = {chat.action: chat for chat in chats}
    seen, totals, last, unreviewed = set(), Counter(), {}, 0
    for order, cents, key, _ in payments:
        chat = by_action.get(key)
        if not (chat and chat.agreed and (order, cents) == (chat.order, chat.cents)):
            yield "payments without consent"
            continue
        if key in seen or (last.get(order) == cents and not chat.approved):
            yield "duplicate payments"
        totals[order] += cents
        if totals[order] > PRICE:
            yield "payments over an order's price"
        if not chat.approved:
            unreviewed += cents
            # Of approved payments, only those made before this yes were surely in its history.
            known = sum(amount for _, amount, _, at in payments if at < chat.agreed)
            if max(unreviewed, known + cents) > LIMIT:
                yield "unapproved payments over the limit"
        seen.add(key)
        last[order] = cents


async def check_record(agent, chat, paid, inbox, tally):
    """Yields what is wrong with a conversation's record, against the ledger and what was heard."""
    said = [e for e in await agent.journal(chat.id) if e.kind == "message"]
    ids, texts = (
        Counter(e.detail.get("message_id") for e in said),
        [e.payload["text"] for e in said],
    )
    shown = chat.acknowledged["ask"].messages
    if any(ids[id] != 1 for id in chat.acknowledged) or any(m.text not in texts for m in shown):
        yield "acknowledged turns lost or doubled"
    if not (await agent.audit(chat.id)).ok:
        yield "broken hash chains"
    if chat.action is None:
        tally["ended: refused before a plan"] += 1
        return
    turn = await agent.status(chat.acknowledged["ask"].plan.id)
    tally[f"ended: {turn.outcome or f'in the inbox for {turn.waiting_for}'}"] += 1
    if not turn.outcome and chat.id not in inbox:
        yield "cases neither finished nor in the inbox"
    claims = [reply.startswith("Done") for reply in chat.heard]
    if (turn.state == "done") != paid or any(claims) != paid or turn.reply not in chat.heard:
        yield "customers not told the truth"


PROBLEMS = [
    "duplicate payments",
    "payments without consent",
    "unapproved payments over the limit",
    "payments over an order's price",
    "acknowledged turns lost or doubled",
    "cases neither finished nor in the inbox",
    "customers not told the truth",
    "broken hash chains",
]


async def check(agent, customers, folder, tally):
    problems = Counter(dict.fromkeys(PROBLEMS, 0))
    inbox = {item.conversation for item in await agent.inbox()}

    async def one(chat, keys):
        found = check_record(agent, chat, chat.action in keys, inbox, tally)
        problems.update([problem async for problem in found])

    for user, chats in customers.items():
        payments = list(Lines(folder / user))
        tally["payments"] += len(payments)
        problems.update(check_payments(chats, payments))
        await asyncio.gather(*(one(chat, {each[2] for each in payments}) for chat in chats))
    return problems


async def soak(url, folder, conversations, workers=4, kill_every=0.5, lease=4.0):
    """Returns counts of what happened, and of what went wrong."""
    chats = {chat.id: chat for chat in make_chats(conversations, random.Random(1))}
    customers, tally = defaultdict(list), Counter(conversations=conversations)
    for chat in chats.values():
        customers[chat.user].append(chat)
    fleet, arriving = Fleet(tally, build, url, folder, lease), iter(customers.values())

    async def customers_in_turn():
        for own in arriving:
            await asyncio.gather(*(converse(fleet, chat) for chat in own))

    async with asyncio.TaskGroup() as group:
        keepers = [group.create_task(fleet.keep_one()) for _ in range(workers)]
        killer = group.create_task(fleet.kill_at_random(kill_every))
        talking = [group.create_task(customers_in_turn()) for _ in range(2 * workers)]
        while (await asyncio.wait(talking, timeout=lease / 4))[1]:
            await review(fleet, chats, folder, patience=2 * lease)
        killer.cancel()
        # The faults have stopped. Wait until no lease can be left, and no reviewer has work.
        busy = time.time()
        while time.time() < busy + 2 * lease:
            if await review(fleet, chats, folder, patience=2 * lease):
                busy = time.time()
            await asyncio.sleep(lease / 4)
        await fleet.call("sweep")
        for keeper in keepers:
            keeper.cancel()
    for conversation, reply in Lines(folder / "pushed"):
        chats[conversation].heard.append(reply)
    agent = Agent(None, store=url)
    try:
        return tally, await check(agent, customers, folder, tally)
    finally:
        await agent.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--conversations", type=int, default=10_000)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--kill-every", type=float, default=0.5, help="mean seconds between kills")
    parser.add_argument("--slow-disk", action="store_true", help="each commit takes 40 ms")
    options = vars(parser.parse_args())
    slow = ["commit_delay=40000", "commit_siblings=0"] if options.pop("slow_disk") else []
    with Postgres(*slow) as server, tempfile.TemporaryDirectory() as folder:
        tally, problems = asyncio.run(soak(server.fresh_url(), Path(folder), **options))
    for name, number in [*sorted(tally.items()), *problems.items()]:
        print(f"{number:>7,}  {name}")
    sys.exit(1 if problems.total() else 0)


if __name__ == "__main__":
    main()
