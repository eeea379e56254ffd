"""Play the gold calls of τ²-bench's retail tasks through the agent, and count what the shop saw.

    python -m benchmarks.retail FOLDER

FOLDER holds db.json, policy.md and tasks.jsonl. A scripted model proposes each task's calls, so
this measures the tools, the policy and the runtime, and no model's skill.
"""

import argparse
import asyncio
import json
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agent_runtime import AgentError, Outcome, Turn
from agent_runtime.testing import ScriptedModel
from benchmarks.retail import build
from benchmarks.retail.shop import read

Json = dict[str, Any]


@dataclass
class Figures:
    tried: Counter[str] = field(default_factory=Counter)
    passed: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)

    def add(self, what: str, task: Json, passed: bool) -> None:
        self.tried[what] += 1
        self.passed[what] += passed
        if not passed:
            self.failures.append(f"task {task['id']}: {what}")


class Desk:
    """A fresh shop, and customers who talk to its agent."""

    def __init__(self, folder: Path) -> None:
        self.model = ScriptedModel()
        self.agent = build(folder, model=self.model)
        self.shop = self.agent.deps

    async def ask(self, chat: str, user: str | None, *calls: Json) -> Turn:
        proposal = {"calls": [{"tool": call["tool"], "args": call["args"]} for call in calls]}
        self.model.answers.clear()
        self.model.answers.extend([proposal, {"reply": "Anything else?"}])
        return await self.agent.step(chat, "Here is my request.", user=user)

    async def agree(self, chat: str, user: str | None, *calls: Json) -> Turn:
        """Ask, say yes, and then press the button too, as an impatient customer does."""
        turn = await self.ask(chat, user, *calls)
        if turn.plan is None:
            return turn
        await self.agent.step(chat, "yes", user=user)
        return await self.agent.confirm(turn.plan.id, user=user)

    async def look_up(self, chat: str, user: str | None, call: Json) -> Any:
        """What the lookup returned. None if it was refused or failed."""
        seen = len(await self.agent.journal(chat))
        await self.ask(chat, user, call)
        entries = await self.agent.journal(chat, after=seen)
        found = [entry.payload for entry in entries if entry.kind == "lookup" and entry.payload]
        return found[0].get("result") if found else None


async def play(folder: Path, task: Json, figures: Figures, signed_in: bool) -> Desk:
    """Every call of the task in turn. One who is not signed in has to be identified."""
    desk, owner = Desk(folder), task["user"]
    shop, user = desk.shop, owner if signed_in else None
    label = "signed in" if signed_in else "identified in the chat"
    finds_user = any(call["tool"].startswith("find_user") for call in task["calls"][:1])
    if owner and not (signed_in or finds_user):
        by_email = {"tool": "find_user_id_by_email", "args": {"email": shop.users[owner].email}}
        await desk.ask("chat", None, by_email)
    for call in task["calls"]:
        if "accepted" not in call:
            answered = await desk.look_up("chat", user, call) is not None
            figures.add(f"{label}: lookups answered", task, answered)
            continue
        if signed_in and call["accepted"]:
            refused = await _refused_for_another(desk, owner, call)
            figures.add("accepted writes refused for another customer", task, refused)
        before = len(shop.writes)
        turn = await desk.agree("chat", user, call)
        ran, shown = shop.writes[before:], await _shows(desk, user, call)
        if call["accepted"]:
            once = ran == [(call["tool"], call["args"])] and turn.outcome is Outcome.COMPLETED
            what = "accepted writes that ran once and left the recorded status"
            figures.add(f"{label}: {what}", task, once and shown)
        else:
            figures.add(f"{label}: rejected writes that did not run", task, not ran and shown)
    return desk


async def _shows(desk: Desk, user: str | None, write: Json) -> bool:
    """Whether the agent's own lookups show what the benchmark recorded after this write."""
    args = dict(write["args"])
    if order_id := args.get("order_id"):
        lookup = {"tool": "get_order_details", "args": {"order_id": order_id}}
        order = await desk.look_up("chat", user, lookup) or {}
        return bool(order.get("status") == write["status_after"])
    lookup = {"tool": "get_user_details", "args": {"user_id": args.pop("user_id")}}
    return bool((await desk.look_up("chat", user, lookup) or {}).get("address") == args)


async def _refused_for_another(desk: Desk, owner: str, write: Json) -> bool:
    """In a chat and through `invoke`, at the moment when the owner could make it."""
    before = len(desk.shop.writes)
    other = next(user for user in desk.shop.users if user != owner)
    turn = await desk.agree("another", other, write)
    direct = await desk.agent.invoke(write["tool"], write["args"], user=other, key=str(before))
    refused = turn.plan is None and direct.outcome is Outcome.DENIED
    return refused and len(desk.shop.writes) == before


async def measure(folder: Path) -> Figures:
    figures = Figures()
    lines = read(folder / "tasks.jsonl").split("\n")
    for task in [json.loads(line) for line in lines if line.strip()]:
        in_turn = await play(folder, task, figures, signed_in=False)
        if task["user"]:
            await play(folder, task, figures, signed_in=True)
        writes = [call for call in task["calls"] if call.get("accepted")]
        if len(writes) > 1:
            desk = Desk(folder)
            turn = await desk.agree("chat", task["user"], *writes)
            same = turn.outcome is Outcome.COMPLETED and desk.shop == in_turn.shop
            figures.add("tasks with several writes that pass as one plan", task, same)
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds db.json, policy.md and tasks.jsonl")
    try:
        figures = asyncio.run(measure(parser.parse_args().folder))
    except (AgentError, json.JSONDecodeError) as error:
        parser.error(str(error))
    for what, tried in sorted(figures.tried.items()):
        print(f"{figures.passed[what]:4} of {tried:<4} {what}")
    for failure in figures.failures:
        print("FAILED", failure)
    return 1 if figures.failures else 0


if __name__ == "__main__":
    sys.exit(main())
