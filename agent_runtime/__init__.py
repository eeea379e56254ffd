"""Put a language model in front of customers and money: it proposes, the runtime decides."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agent_runtime.agent import Agent
    from agent_runtime.core.errors import (
        AgentError,
        ConfigError,
        Conflict,
        Forbidden,
        InvalidInput,
        ModelError,
        NotFound,
        OutputError,
        StoreError,
    )
    from agent_runtime.core.files import load_toml
    from agent_runtime.core.proposals import Proposal
    from agent_runtime.core.settings import Settings
    from agent_runtime.core.states import Outcome, State, Status, Waiting
    from agent_runtime.core.turns import Delta, Progress, Record, Reset, Turn
    from agent_runtime.gate.hooks import Context
    from agent_runtime.gate.policy import Call, Policy, Verdict, allow, deny, escalate
    from agent_runtime.gate.tools import NoEffect, Pending, Risk, Tool, tool
    from agent_runtime.models.base import Model, Request
    from agent_runtime.models.extract import extract, extract_sync
    from agent_runtime.models.fallback import Fallback
    from agent_runtime.models.history import History
    from agent_runtime.models.registry import get_model
    from agent_runtime.runtime.views import InboxItem

__all__ = [
    "Agent",
    "AgentError",
    "Call",
    "ConfigError",
    "Conflict",
    "Context",
    "Delta",
    "Fallback",
    "Forbidden",
    "History",
    "InboxItem",
    "InvalidInput",
    "Model",
    "ModelError",
    "NoEffect",
    "NotFound",
    "Outcome",
    "OutputError",
    "Pending",
    "Policy",
    "Progress",
    "Proposal",
    "Record",
    "Request",
    "Reset",
    "Risk",
    "Settings",
    "State",
    "Status",
    "StoreError",
    "Tool",
    "Turn",
    "Verdict",
    "Waiting",
    "allow",
    "deny",
    "escalate",
    "extract",
    "extract_sync",
    "get_model",
    "load_toml",
    "tool",
]

# Names load on first use, since every pytest run imports this package for its plugin.
_HOMES = {
    "agent": "Agent",
    "core.errors": "AgentError ConfigError Conflict Forbidden InvalidInput ModelError NotFound "
    "OutputError StoreError",
    "core.files": "load_toml",
    "core.proposals": "Proposal",
    "core.settings": "Settings",
    "core.states": "Outcome State Status Waiting",
    "core.turns": "Delta Progress Record Reset Turn",
    "gate.hooks": "Context",
    "gate.policy": "Call Policy Verdict allow deny escalate",
    "gate.tools": "NoEffect Pending Risk Tool tool",
    "models.base": "Model Request",
    "models.extract": "extract extract_sync",
    "models.fallback": "Fallback",
    "models.history": "History",
    "models.registry": "get_model",
    "runtime.views": "InboxItem",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
