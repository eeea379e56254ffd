"""The refund agent. Talk to it with `agent-runtime chat`, or serve it with `agent-runtime serve`.

AGENT_MODEL     provider:name. Without it no language model runs, and fixed rules stand in.
AGENT_STORE     where conversations are kept. The default is agent.db, beside this file.
AGENT_LANGUAGE  en, zh or ko, for what the runtime says itself. The default is en.
"""

import os
from pathlib import Path

from agent_runtime import Agent, get_model
from agent_runtime.models.base import Model
from agent_runtime.testing import FunctionModel
from policies.instructions import INSTRUCTIONS, WITH_EXAMPLES
from policies.refunds import policy
from policies.replies import no_false_refund
from tools import stand_in
from tools.orders import change_address, get_order, list_orders, refund
from tools.shop import Shop


def build(
    folder: Path,
    model: str | Model | None = None,
    store: str | None = None,
    *,
    base_url: str | None = None,
    language: str = "en",
    durable: bool = True,
) -> Agent:
    """The agent, over a shop whose files are in `folder`."""
    self_hosted = isinstance(model, str) and model.lower().startswith("openai-compatible:")
    if isinstance(model, str) and model:
        model = get_model(model, base_url=base_url, temperature=0 if self_hosted else None)
    return Agent(
        model or FunctionModel(stand_in.propose),
        tools=[get_order, list_orders, change_address, refund],
        policy=policy,
        checks=[no_false_refund],
        instructions=WITH_EXAMPLES if self_hosted else INSTRUCTIONS,
        deps=Shop(folder / "shop.db", durable=durable),
        store=store or f"sqlite:///{folder / 'agent.db'}",
        language=language,
    )


def agent() -> Agent:
    """What `serve`, `chat` and the staff commands run."""
    model, store = os.environ.get("AGENT_MODEL"), os.environ.get("AGENT_STORE")
    language = os.environ.get("AGENT_LANGUAGE") or "en"
    return build(Path(__file__).parent, model, store, language=language)


def agent_for_tests(folder: Path) -> Agent:
    """What `replay` and `verify` run: the same agent over a fresh shop."""
    return build(folder, store="memory://", durable=False)
