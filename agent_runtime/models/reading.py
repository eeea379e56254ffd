"""Read the one object in a model's text, or refuse. Nothing is ever guessed or completed.

Fences, prose and think tags around the object are passed over. Cut-off text, duplicate keys,
numbers that are not finite and two different objects are refused, in one pass over the text.
"""

import json
import math
import re
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from agent_runtime.core.proposals import Refused, explain
from agent_runtime.models.schemas import Schema, branches, items, kinds, members

M = TypeVar("M", bound=BaseModel)

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 64
MAX_OBJECTS = 100
TOO_DEEP = f"The answer is nested more than {MAX_DEPTH} levels deep."

THINK = "think|thinking|reasoning"
_LANDMARK = re.compile(
    rf"(?P<think><(?:{THINK})>)|(?P<thought></(?:{THINK})>)"
    r"|(?P<placeholder>\{\w[\w .-]*+\})|(?P<list>\[\s*+\{)|(?P<open>\{)|\}",
    re.IGNORECASE,
)
_END_OF_THOUGHT = re.compile(rf"</(?:{THINK})>", re.IGNORECASE)


def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) != len(pairs):
        raise Refused("An object has the same key twice.")
    return found


def _finite(literal: str) -> float:
    number = float(literal)
    if not math.isfinite(number):
        raise Refused("Numbers must be finite.")
    return number


# Not strict: a line break written straight into a string has only one meaning.
_DECODER = json.JSONDecoder(
    object_pairs_hook=unique, parse_float=_finite, parse_constant=_finite, strict=False
)


def read_object(text: str) -> dict[str, Any]:
    """The one JSON object in `text`. Raises `Refused`, with a reason for the model."""
    if len(text) > MAX_CHARACTERS:
        raise Refused(f"The answer is longer than {MAX_CHARACTERS} characters.")
    text = text.strip()
    if text[:1] == "{" and not text[1:2].isalpha():
        value, end = _decode(text, 0)
        found: dict[str, Any] = value if end == len(text) else _search(text)
    else:
        found = _search(_unquoted(text))
    return found


def _unquoted(text: str) -> str:
    """The content of an answer that is one JSON string. Any other JSON value is refused."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    if not isinstance(value, str):
        raise Refused("The answer must be one JSON object.")
    return value


def _search(text: str) -> dict[str, Any]:
    found: dict[str, dict[str, Any]] = {}
    at = objects = 0
    while mark := _LANDMARK.search(text, at):
        at = mark.end()
        if mark.lastgroup == "open":
            if (objects := objects + 1) > MAX_OBJECTS:
                raise Refused("The answer must hold one JSON object, and it holds very many.")
            value, at = _decode(text, mark.start())
            # Keyed by their text, since Python holds true, 1 and 1.0 to be equal.
            found[json.dumps(value, sort_keys=True)] = value
        elif mark.lastgroup == "think":
            end = _END_OF_THOUGHT.search(text, at)
            if not end:
                raise Refused("The answer ends inside its reasoning.")
            at = end.end()
        elif mark.lastgroup == "thought":
            # Some chat templates write the opening tag themselves. All so far was a draft.
            found.clear()
        elif mark.lastgroup == "list":
            raise Refused("The answer must be one JSON object, not a list.")
        elif mark.lastgroup is None:
            raise Refused("The answer has a closing brace outside its JSON object.")
    if len(found) != 1:
        raise Refused(f"The answer must hold one JSON object, and it holds {len(found)}.")
    return found.popitem()[1]


def _decode(text: str, start: int) -> tuple[Any, int]:
    try:
        value, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise Refused(f"The JSON is invalid or unfinished: {error}.") from None
    except ValueError:
        raise Refused("A number has too many digits.") from None
    except RecursionError:
        raise Refused(TOO_DEEP) from None
    source = text[start:end]
    if end - start > 2 * MAX_DEPTH and source.count("{") + source.count("[") > MAX_DEPTH:
        _check_depth(value)
    if source.isascii() and "\\u" not in source:
        return value, end
    try:
        escaped = "\\ud" in source or "\\uD" in source
        (json.dumps(value, ensure_ascii=False) if escaped else source).encode()
    except UnicodeEncodeError:
        raise Refused("A string holds half of a surrogate pair.") from None
    return value, end


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    if level:
        raise Refused(TOO_DEEP)


def validate(model: type[M], data: Any) -> M:
    """`data` as an instance of `model`. Raises `Refused`.

    Null leaves a field at its default, and an object or a list may come as a string of JSON.
    """
    try:
        return model.model_validate(data)
    except ValidationError:
        data = drop_nulls(json_schema(model), data)
    try:
        # As JSON, so that a strict model too takes a date or an enum from a string.
        return model.model_validate_json(json.dumps(data))
    except ValidationError as error:
        raise Refused(f"The answer does not fit the schema: {explain(error)}.") from None


@lru_cache(maxsize=256)
def json_schema(model: type[BaseModel]) -> Schema:
    return model.model_json_schema()


def drop_nulls(schema: Schema, data: Any) -> Any:
    """`data` without the nulls that stand for an optional property left out, at any depth.

    A string of JSON is decoded where the schema wants an object or a list. Raises `Refused`.
    """
    return _tidy([schema], data, schema, 0) if _untidy(data) else data


def _untidy(data: Any) -> bool:
    if isinstance(data, dict):
        return any(map(_untidy, data.values()))
    return any(map(_untidy, data)) if isinstance(data, list) else data is None or _packed(data)


def _packed(data: Any) -> bool:
    return isinstance(data, str) and data.lstrip()[:1] in ("{", "[")


def _tidy(schemas: list[Any], data: Any, root: Schema, depth: int) -> Any:
    """Walk `data` beside the schemas that may describe it."""
    if depth > MAX_DEPTH:
        raise Refused(TOO_DEEP)
    options = branches(schemas, root)
    if _packed(data):
        wanted = kinds(options)
        if "string" not in wanted and wanted & {"object", "array"}:
            packed = data.strip()
            value, end = _decode(packed, 0)
            data = value if end == len(packed) else data
    if isinstance(data, list):
        return [_tidy(items(options, n), item, root, depth + 1) for n, item in enumerate(data)]
    if not isinstance(data, dict):
        return data
    objects = [option for option in options if _fits(option, data)] or options
    tidied = {}
    for key, value in data.items():
        inner = members(objects, key)
        optional = any(
            key in option.get("properties", ()) and key not in option.get("required", ())
            for option in objects
        )
        if value is not None or not optional or "null" in kinds(branches(inner, root)):
            tidied[key] = _tidy(inner, value, root, depth + 1)
    return tidied


def _fits(option: Schema, data: dict[str, Any]) -> bool:
    """Whether this member of a union has the keys and the tag of `data`."""
    properties = option.get("properties", {})
    return data.keys() <= properties.keys() and all(
        properties[key].get("const", value) == value
        for key, value in data.items()
        if value is not None and isinstance(properties[key], dict)
    )
