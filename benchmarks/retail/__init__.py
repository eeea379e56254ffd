"""The retail agent of Sierra's τ²-bench, written on the public API from its policy and its data."""

from os import PathLike
from pathlib import Path
from typing import Any

from agent_runtime import Agent
from benchmarks.retail.rules import policy
from benchmarks.retail.shop import Shop, read
from benchmarks.retail.tools import TOOLS

# The prose was written for an agent that asks for confirmation itself.
ADDENDUM = """\
Here the runtime lists an action's details and obtains the confirmation, so do not ask for it \
yourself. Several actions may go into one plan. Change an order's address or payment method \
before its items."""


def build(folder: str | PathLike[str], model: Any = None, store: Any = "memory://") -> Agent:
    """The agent, over a fresh copy of the shop in `folder`. The copy is `agent.deps`."""
    return Agent(
        model,
        tools=TOOLS,
        policy=policy,
        store=store,
        instructions=f"{read(Path(folder, 'policy.md'))}\n{ADDENDUM}",
        deps=Shop.load(Path(folder, "db.json")),
    )
