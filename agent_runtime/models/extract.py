"""Get a validated Pydantic object out of a model, with no agent around it."""

import inspect
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from agent_runtime.core.errors import ConfigError
from agent_runtime.core.proposals import Refused
from agent_runtime.core.sync import run_sync
from agent_runtime.core.usage import Usage
from agent_runtime.models.asking import MAX_TOKENS, ask
from agent_runtime.models.base import ChatMessage, Model, Request, Response, estimate_tokens
from agent_runtime.models.reading import json_schema, read_object, validate
from agent_runtime.models.registry import as_model
from agent_runtime.models.schemas import Schema, branches, inline, kinds, sketch

M = TypeVar("M", bound=BaseModel)
Format = Literal["json", "yaml", "xml"]
Check = Callable[[M], str | Awaitable[str | None] | None]

_TASK = "Fill in what is asked for. Use null for what is not given, and invent nothing."
_MARKUP = {
    "yaml": "Answer with one YAML mapping and nothing else. Put quotes around text.",
    "xml": (
        "Answer with one XML element, <answer>, and nothing else. Write each field as an element "
        'of its name, each entry of a list as <item>, each free key as <item key="...">, and null '
        'as <name null="true"/>.'
    ),
}


async def extract(
    model: str | Model | Sequence[str | Model],
    schema: type[M],
    prompt: str,
    *,
    check: Check[M] | None = None,
    format: Format = "json",
    tries: int = 3,
    usage: Usage | None = None,
) -> M:
    """The model's answer to `prompt`, as an instance of `schema`.

    `check` returns the reason why a valid answer is still wrong, or None. What the calls cost is
    added to `usage`. Raises `OutputError` on a refusal, or after `tries` unusable answers.
    """
    request = _request(schema, prompt, format)
    if tries < 1:
        raise ConfigError("extract needs tries=1 or more.")

    async def accept(response: Response) -> M:
        value = validate(schema, _read(response.text, json_schema(schema), format))
        _check_finite(value)
        reason = check(value) if check else None
        if inspect.isawaitable(reason):
            reason = await reason
        if reason is None:
            return value
        if not isinstance(reason, str):
            # True and False could each mean either, and a wrong reading would accept bad data.
            raise ConfigError("A check must return the reason as a string, or None to accept.")
        raise Refused(reason)

    asked = as_model(model)
    try:
        return await ask(asked.generate, request, accept, tries=tries, usage=usage or Usage())
    finally:
        if isinstance(model, str) and (close := getattr(asked, "close", None)):
            await close()


def extract_sync(
    model: str | Model | Sequence[str | Model],
    schema: type[M],
    prompt: str,
    *,
    check: Check[M] | None = None,
    format: Format = "json",
    tries: int = 3,
    usage: Usage | None = None,
) -> M:
    """`extract`, for code that is not async."""
    return run_sync(
        extract(model, schema, prompt, check=check, format=format, tries=tries, usage=usage)
    )


def _request(model: type[BaseModel], prompt: str, format: Format) -> Request:
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise ConfigError("extract needs a Pydantic model class as its schema.")
    schema = json_schema(model)
    if kinds(branches([schema], schema)) != {"object"}:
        raise ConfigError(f"{model.__name__} is not an object. Make it a field of a model.")
    flat = inline(schema)
    messages = [ChatMessage("user", prompt)]
    limit = min(256 + 2 * _tokens(flat), MAX_TOKENS // 4)
    if format == "json":
        return Request(_TASK, messages, schema=schema, max_tokens=limit)
    if format not in _MARKUP:
        raise ConfigError(f"{format!r} is not a format. Use 'json', 'yaml' or 'xml'.")
    system = f"{_TASK}\n\n{_MARKUP[format]} Its fields are:\n{sketch(flat)}"
    return Request(system, messages, max_tokens=limit)


def _tokens(node: Schema) -> int:
    """The size of a typical answer: short strings, and five entries to a list."""
    if "properties" in node:
        fields = node["properties"].items()
        return sum(estimate_tokens(name) + 2 + _tokens(inner) for name, inner in fields)
    if "anyOf" in node:
        return max(map(_tokens, node["anyOf"]))
    if node.get("type") == "array":
        entries: int = max(node.get("minItems", 0), min(node.get("maxItems", 5), 20))
        return entries * _tokens(node.get("items", {}))
    if "enum" in node or node.get("type") in ("integer", "number", "boolean", "null"):
        return 6
    characters: int = node.get("maxLength", 72 if node.get("type") == "string" else 300)
    return characters // 3 + 2


def _read(text: str, schema: Schema, format: Format) -> Any:
    if format == "json":
        return read_object(text)
    # Imported here, so that only those who ask for these formats load their parsers.
    from agent_runtime.models import markup

    return (markup.read_yaml if format == "yaml" else markup.read_xml)(text, schema)


def _check_finite(value: BaseModel) -> None:
    """Pydantic makes a number of the string "NaN", which the reader has no reason to refuse."""
    fields = value.model_dump(exclude_unset=True, warnings=False)
    try:
        json.dumps(fields, allow_nan=False, skipkeys=True, default=str)
    except ValueError:
        raise Refused("Numbers must be finite.") from None
