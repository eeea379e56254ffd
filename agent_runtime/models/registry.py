"""Turn `provider:name` into a model. A provider's SDK is imported only when it is named."""

import os
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

from agent_runtime.core.errors import ConfigError
from agent_runtime.models.base import Model


class _Entry(NamedTuple):
    module: str
    adapter: str
    key_variable: str | None
    requirement: str


_PROVIDERS = {
    "openai": _Entry("openai_responses", "OpenAIResponses", "OPENAI_API_KEY", "openai"),
    "openai-chat": _Entry("openai_chat", "OpenAIChat", "OPENAI_API_KEY", "openai"),
    "anthropic": _Entry("anthropic", "Anthropic", "ANTHROPIC_API_KEY", "anthropic"),
    "gemini": _Entry("gemini", "Gemini", "GEMINI_API_KEY", "'controlled-agent-runtime[gemini]'"),
    "deepseek": _Entry("openai_chat", "DeepSeek", "DEEPSEEK_API_KEY", "openai"),
    "openai-compatible": _Entry("openai_chat", "Compatible", None, "openai"),
}


def get_model(name: str, *, base_url: str | None = None, api_key: str | None = None) -> Model:
    """The model `provider:name`. The key comes from the provider's variable unless it is given."""
    provider, _, model = name.strip().partition(":")
    entry = _PROVIDERS.get(provider.lower())
    if not entry or not model:
        raise ConfigError(
            f"{name!r} is not a model name. Write 'provider:name', where the provider is one of "
            f"{', '.join(_PROVIDERS)}."
        )
    key = (api_key or os.environ.get(entry.key_variable or "", "")).strip()
    if entry.key_variable and not key:
        raise ConfigError(f"{name} needs a key. Set {entry.key_variable}, or pass api_key=.")
    try:
        module = import_module(f"agent_runtime.models.{entry.module}")
    except ImportError as error:
        raise ConfigError(f"{name} needs its SDK. Run: pip install {entry.requirement}") from error
    built: Model = getattr(module, entry.adapter)(model, base_url=base_url, api_key=key)
    return built


def as_model(model: str | Model | Sequence[str | Model]) -> Model:
    """What an agent talks to."""
    if isinstance(model, str | Sequence):
        raise NotImplementedError
    return model
