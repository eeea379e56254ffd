"""The overview's figures, counted from the journals of the most recent conversations."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from agent_runtime.agent import Agent
from agent_runtime.core.journal import Entry
from agent_runtime.server.reading import found

CONVERSATIONS = 200
ENTRIES = 200
"""Of each conversation, from its end."""


@dataclass
class RuleCount:
    rule: str
    policy: str
    digest: str
    shadow: bool
    decisions: dict[str, int]


@dataclass
class Overview:
    conversations: int
    """How many the counts cover."""
    waiting: dict[str, int]
    """By kind, in the conversations that have waited longest."""
    more_waiting: bool
    waiting_since: datetime | None
    """Of the oldest item in the whole inbox."""
    outcomes: dict[str, int] = field(default_factory=Counter)
    verdicts: list[RuleCount] = field(default_factory=list)
    proposals: int = 0
    retries: int = 0
    """Proposals that were refused and sent back to the model."""
    input_tokens: int = 0
    output_tokens: int = 0
    abandoned: int = 0
    """Generations that a disconnect or a race cut off."""
    abandoned_tokens: int = 0
    outages: int = 0
    """Turns in which the model could not be reached."""

    def add(self, entry: Entry) -> None:
        detail = entry.detail
        usage = detail.get("usage", {})
        spent = detail.get("tokens") or (
            usage.get("input_tokens", 0),
            usage.get("output_tokens", 0),
        )
        self.input_tokens += spent[0]
        self.output_tokens += spent[1]
        if entry.kind == "move" and detail["outcome"]:
            self.outcomes[detail["outcome"]] += 1
        elif entry.kind == "proposal":
            self.proposals += 1
            self.retries += not detail["accepted"]
        elif entry.kind == "abandoned" and detail["why"] == "model":
            self.outages += 1
        elif entry.kind == "abandoned":
            self.abandoned += 1
            self.abandoned_tokens += sum(spent)


async def overview(agent: Agent) -> Overview:
    items, recent = await asyncio.gather(
        agent.inbox(limit=CONVERSATIONS), agent.conversations(limit=CONVERSATIONS)
    )
    totals = Overview(
        conversations=len(recent),
        waiting=Counter(item.kind for item in items),
        more_waiting=len({item.conversation for item in items}) == CONVERSATIONS,
        waiting_since=min((item.since for item in items), default=None),
    )
    rules: dict[tuple[str, str, str, bool], Counter[str]] = {}
    reads = (found(agent.journal(each.conversation, after=-ENTRIES)) for each in recent)
    for journal in await asyncio.gather(*reads):
        for entry in journal or ():
            totals.add(entry)
            if entry.kind == "verdict":
                of = entry.detail
                key = of["rule"], of["policy"], of["digest"], of["stage"] == "shadow"
                rules.setdefault(key, Counter())[of["decision"]] += 1
    busiest = sorted(rules, key=lambda key: -rules[key].total())
    totals.verdicts = [RuleCount(*key, rules[key]) for key in busiest]
    return totals
