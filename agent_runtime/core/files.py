"""The one reader of the TOML files that people write: a policy's numbers, a language.

A slip in such a file is an error that names it. It never becomes a default or another number.
"""

import difflib
import math
import os
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from agent_runtime.core.errors import ConfigError

MAX_BYTES = 1_000_000
_MAX_SHOWN = 10
_NUMBER_ERRORS = {"int_parsing", "float_parsing", "time_delta_parsing", "datetime_parsing"}

Schema = TypeVar("Schema", bound=BaseModel)
_Key = tuple[str | int, ...]


def load_toml(schema: type[Schema], path: str | os.PathLike[str]) -> Schema:
    """Read a TOML file into a Pydantic model, or raise `ConfigError`.

    Unknown keys, `true` for a number, `5.000` for an integer, `nan` and `inf` are refused,
    whatever the model allows. A number reaches a `Decimal` field exactly as written.
    """
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        raise ConfigError("Give a Pydantic model first, as in load_toml(Limits, 'limits.toml').")
    try:
        data = tomllib.loads(_read(path), parse_float=Decimal)
        _refuse(path, _not_finite(data))
        _refuse(path, _misread_numbers(schema, data))
        loaded = schema.model_validate(data, extra="forbid")
    except ValidationError as error:
        raise _error(path, [_explain(schema, each) for each in error.errors()]) from None
    except (ValueError, ArithmeticError) as error:
        raise ConfigError(
            f"{path} is not valid TOML: {error}. Write each setting once, as name = value, with "
            'text in "straight quotes" and numbers like 1250, with no comma or currency sign.'
        ) from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply. Flatten its lists and tables.") from None
    # Pydantic reads the text "nan" as a float.
    _refuse(path, _not_finite(loaded))
    return loaded


def suggest(name: str, known: Sequence[str]) -> str:
    """What to tell someone who wrote `name` where only `known` will do."""
    if near := difflib.get_close_matches(name.lower(), known, n=1):
        return f"Did you mean {near[0]!r}?"
    return f"Use one of: {', '.join(known)}." if known else "Remove it."


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """A file that a person wrote, and so of at most `MAX_BYTES`."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_BYTES:,} bytes. Is it the right file?")
    return content


def _read(path: str | os.PathLike[str]) -> str:
    content = read_bytes(path)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None


def _error(path: str | os.PathLike[str], problems: list[str]) -> ConfigError:
    lines = [f"{path}: {problem}" for problem in problems[:_MAX_SHOWN]]
    if len(problems) > _MAX_SHOWN:
        lines.append(f"And {len(problems) - _MAX_SHOWN} more.")
    return ConfigError("\n".join(lines))


def _refuse(path: str | os.PathLike[str], problems: list[str]) -> None:
    if problems:
        raise _error(path, problems)


def _dotted(key: _Key) -> str:
    return repr(".".join(map(str, key))) if key else "the file"


def _not_finite(data: object) -> list[str]:
    return [
        f"{_dotted(key)} is {value}. Write a finite number."
        for key, value in _leaves(data)
        if isinstance(value, float | Decimal) and not math.isfinite(value)
    ]


def _leaves(value: object, key: _Key = ()) -> Iterator[tuple[_Key, object]]:
    if isinstance(value, dict | BaseModel):
        for name, item in dict(value).items():
            yield from _leaves(item, (*key, name))
    elif isinstance(value, list | tuple | set | frozenset):
        for index, item in enumerate(value):
            yield from _leaves(item, (*key, index))
    else:
        yield key, value


class _Spelled(str):
    """A value as text. Pydantic reads True and 5.000 as integers, but not "True" or "5.000e+0"."""


def _is_doubtful(value: object) -> bool:
    return isinstance(value, bool) or (isinstance(value, Decimal) and value == int(value))


def _spell(value: object) -> object:
    if isinstance(value, dict):
        return {name: _spell(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_spell(item) for item in value]
    if not _is_doubtful(value):
        return value
    return _Spelled(value if isinstance(value, bool) else f"{value:e}")


def _misread_numbers(schema: type[BaseModel], data: dict[str, Any]) -> list[str]:
    if not any(_is_doubtful(value) for _, value in _leaves(data)):
        return []
    # The model's own validators may trip over the text. The real values are checked next.
    with suppress(TypeError, AttributeError):
        try:
            schema.model_validate(_spell(data))
        except ValidationError as error:
            return list(filter(None, map(_misreading, error.errors())))
    return []


def _misreading(error: ErrorDetails) -> str | None:
    key, text = _dotted(error["loc"]), error["input"]
    if not isinstance(text, _Spelled):
        return None
    if text in ("True", "False"):
        wanted = error["type"] in _NUMBER_ERRORS
        return f"{key} is {text.lower()}. Write a number." if wanted else None
    if error["type"] == "int_parsing":
        return f"{key} is {Decimal(text)}. Write a whole number, with no decimal point."
    return None


def _explain(schema: type[BaseModel], error: ErrorDetails) -> str:
    key = error["loc"]
    if error["type"] == "extra_forbidden":
        return f"unknown key {_dotted(key)}. {suggest(str(key[-1]), _keys_at(schema, key[:-1]))}"
    if error["type"] == "missing":
        return f"{_dotted(key)} is missing. Add it."
    return f"{_dotted(key)}: {error['msg'].removeprefix('Value error, ').rstrip('.')}."


def _keys_at(schema: type[BaseModel], table: _Key) -> list[str]:
    fields = _fields(schema)
    for part in table:
        # Any other part is a place in a list, a key of a dict or a member of a union.
        if part in fields:
            fields = _fields(fields[str(part)])
    return list(fields)


def _fields(annotation: object) -> dict[str, object]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return {f.alias or name: f.annotation for name, f in annotation.model_fields.items()}
    return {name: kind for inner in get_args(annotation) for name, kind in _fields(inner).items()}
