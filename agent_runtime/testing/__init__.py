"""Prove your own agent: stand-in models, scenario files and property tests."""

from agent_runtime.testing.models import FunctionModel, ScriptedModel

__all__ = ["FunctionModel", "ScriptedModel"]
