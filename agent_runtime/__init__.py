"""Put a language model in front of customers and money: it proposes, the runtime decides."""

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
from agent_runtime.models.extract import extract, extract_sync
from agent_runtime.models.fallback import Fallback
from agent_runtime.models.history import History
from agent_runtime.models.registry import get_model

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
    "InvalidInput",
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
