"""A tool's signature as a Pydantic model. What could not be held to its word is refused."""

import inspect
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, PydanticUserError, create_model

from agent_runtime.core.errors import ConfigError
from agent_runtime.gate.hooks import is_context


def arguments_of(name: str, function: Callable[..., Any]) -> tuple[type[BaseModel], dict[str, Any]]:
    """The model, and its JSON schema."""
    fields: dict[str, Any] = {}
    try:
        for parameter in inspect.signature(function).parameters.values():
            if is_context(parameter):
                continue
            by_name = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            if not by_name or parameter.annotation is parameter.empty:
                raise ConfigError(
                    f"Make `{parameter.name}` of `{name}` a named argument with a type. "
                    "A tool is a plain function: reach your objects through `ctx.deps`."
                )
            if parameter.name in ("user", "facts"):
                raise ConfigError(
                    f"The model would choose `{parameter.name}` of `{name}`. "
                    f"Read `ctx.{parameter.name}` instead, or rename the argument."
                )
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[parameter.name] = (_evaluated(parameter.annotation, function), default)
        config = ConfigDict(extra="forbid", allow_inf_nan=False, protected_namespaces=())
        model: type[BaseModel] = create_model(name, __config__=config, **fields)
        schema = model.model_json_schema()
    except (NameError, PydanticUserError) as error:
        raise ConfigError(f"The signature of `{name}` cannot be a schema: {error}") from None
    for node in _nodes([schema, model.__pydantic_core_schema__]):
        if problem := _unfit(node):
            raise ConfigError(f"An argument of `{name}` {problem}")
    return model, schema


def _nodes(schema: object) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        schema = [*schema.values()]
    for part in schema if isinstance(schema, list | tuple) else ():
        yield from _nodes(part)


def _unfit(node: dict[str, Any]) -> str | None:
    """A call is known by its arguments' JSON, so that must be whole and the same each time."""
    if node.get("uniqueItems") is True or node.get("type") == "generator":
        return "is a set or an iterator, which would not read the same twice. Use a list."
    if node.get("writeOnly") is True or node.get("serialization_exclude") is True:
        return "is secret or excluded, so it could not be shown or recorded. Pass its id instead."
    make = node.get("default_factory")
    if callable(make) and not node.get("default_factory_takes_data") and make() != make():
        return (
            "has a default that differs each time, so a repeat would pass for a new call. "
            "Use `ctx.idempotency_key`, or make the value inside the tool."
        )
    return None


def _evaluated(annotation: Any, function: Callable[..., Any]) -> Any:
    """One at a time, since the types of `ctx` and of the result may exist only for mypy."""
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    holder = SimpleNamespace(__annotations__={"it": annotation})
    return get_type_hints(holder, scope, include_extras=True)["it"]
