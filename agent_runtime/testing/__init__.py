"""Prove your own agent: stand-in models, scenario files and property tests.

Only the stand-in models are imported at once. YAML and Hypothesis load when they are first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agent_runtime.testing.models import FunctionModel, ScriptedModel

if TYPE_CHECKING:
    from agent_runtime.testing.observed import Snapshot
    from agent_runtime.testing.recording import record
    from agent_runtime.testing.replaying import replay
    from agent_runtime.testing.verifying import verify

__all__ = ["FunctionModel", "ScriptedModel", "Snapshot", "record", "replay", "verify"]

_MODULES = {
    "Snapshot": "observed",
    "record": "recording",
    "replay": "replaying",
    "verify": "verifying",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
