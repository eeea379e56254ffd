"""Turn `provider:name` into a model. A provider's SDK is imported only when it is named."""

import os
import re
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple, cast

from agent_runtime.core.errors import ConfigError
from agent_runtime.models.base import Model


class _Entry(NamedTuple):
    module: str
    adapter: str
    variables: str
    """The start of the names of its environment variables."""
    requirement: str
    base_url: str | None = None


_PROVIDERS = {
    "openai": _Entry("openai_responses", "OpenAIResponses", "OPENAI", "openai"),
    "openai-chat": _Entry("openai_chat", "OpenAIChat", "OPENAI", "openai"),
    "anthropic": _Entry("anthropic", "Anthropic", "ANTHROPIC", "anthropic"),
    "gemini": _Entry("gemini", "Gemini", "GEMINI", "'controlled-agent-runtime[gemini]'"),
    "deepseek": _Entry("openai_chat", "DeepSeek", "DEEPSEEK", "openai", "https://api.deepseek.com"),
    "openai-compatible": _Entry("openai_chat", "Compatible", "OPENAI_COMPATIBLE", "openai"),
}


def get_model(
    name: str,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    timeout: float | None = None,
    temperature: float | None = None,
) -> Model:
    """The model `provider:name`. What is not given comes from the provider's variables.

    `timeout` is the most that one whole answer may take, in seconds. `temperature` is for
    `openai-compatible` alone, since the hosted providers' newer models reject or ignore it.
    """
    provider, _, model = (part.strip() for part in name.partition(":"))
    entry = _PROVIDERS.get(provider.lower())
    if not entry or not model:
        raise ConfigError(
            f"{name!r} is not a model name. Write 'provider:name', where the provider is one of "
            f"{', '.join(_PROVIDERS)}."
        )
    key_variable, url_variable = f"{entry.variables}_API_KEY", f"{entry.variables}_BASE_URL"
    key = (api_key or os.environ.get(key_variable, "")).strip()
    url = (base_url or os.environ.get(url_variable, "")).strip() or entry.base_url
    self_hosted = entry.adapter == "Compatible"
    if not key and not self_hosted:
        raise ConfigError(f"{name} needs a key. Set {key_variable}, or pass api_key=.")
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"The key for {name} has a character that no key has. Copy it again.")
    if (url or self_hosted) and not re.match(r"https?://[^/\s]", url or "", re.IGNORECASE):
        raise ConfigError(
            f"{name} needs a base URL such as http://127.0.0.1:8080/v1. Set {url_variable}, or "
            "pass base_url=."
        )
    try:
        module = import_module(f"agent_runtime.models.{entry.module}")
    except ImportError as error:
        raise ConfigError(f"{name} needs its SDK. Run: pip install {entry.requirement}") from error
    built = getattr(module, entry.adapter)(model, base_url=url, api_key=key, timeout=timeout)
    if temperature is not None:
        if not self_hosted:
            raise ConfigError(f"{name} takes no temperature. Only openai-compatible does.")
        built.temperature = temperature
    return cast(Model, built)


def as_model(model: str | Model | Sequence[str | Model]) -> Model:
    """A name, a list or a result of `get_model`, with retries. Any other model as it is."""
    several = isinstance(model, Sequence) and not isinstance(model, str)
    listed = cast(Sequence[object], model) if several else [model]
    models = [get_model(one) if isinstance(one, str) else _checked(one) for one in listed]
    if not several and not getattr(models[0], "wants_retries", False):
        return models[0]
    # Imported here, so that an agent on a scripted model does not load tenacity.
    from agent_runtime.models.fallback import Fallback

    return Fallback(models)


def _checked(model: object) -> Model:
    if isinstance(model, type) or not (hasattr(model, "generate") and hasattr(model, "name")):
        raise ConfigError(
            f"A {type(model).__name__} is not a model. Pass 'provider:name', or an object with "
            "`name` and `generate`."
        )
    return cast(Model, model)
