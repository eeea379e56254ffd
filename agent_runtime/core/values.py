"""Outside values made fit to store: ids, text, and whatever a tool returns."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any, TypeVar

from msgspec import DecodeError
from msgspec.json import Encoder, decode
from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import from_json, to_json

from agent_runtime.core.errors import AgentError, ConfigError, InvalidInput
from agent_runtime.core.parts import objects_in

M = TypeVar("M", bound=BaseModel)

MAX_ID = 256
MAX_VALUE_BYTES = 1_000_000
MAX_ARGUMENT_BYTES = 100_000
MAX_DEPTH = 64

_SECRETS = (Secret, SecretStr, SecretBytes)
_SHA256 = sha256()
_SURROGATES = re.compile("[\ud800-\udfff]")
_DECIMAL = re.compile(r"-?\d+\.\d+")
# Controls, line breaks, direction marks and invisibles: what could forge or hide part of a line.
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2060\u2066-\u2069\ufeff"
    "\ud800-\udfff\U000e0000-\U000e007f]+"
)


def expect(
    what: str, value: object, kind: Any, wanted: str, error: type[AgentError] = ConfigError
) -> None:
    """Name a value of the wrong type now, and not as an AttributeError in front of a customer."""
    if not isinstance(value, kind):
        got = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
        raise error(f"{what} must be {wanted}, not {got}.")


def check_id(what: str, value: str) -> str:
    """Use what it returns: a subclass of `str`, such as an enum, may format another way."""
    if type(value) is str and value.isprintable() and value.strip() and len(value) <= MAX_ID:
        return value
    check_text(what, value, MAX_ID)
    if _UNPRINTABLE.search(value):
        raise InvalidInput(f"The {what} has a control or invisible character. Remove it.")
    return str.__str__(value)


def check_text(what: str, text: str, limit: int) -> str:
    if type(text) is not str:
        expect(f"The {what}", text, str, "a string", InvalidInput)
    if not text.strip():
        raise InvalidInput(f"The {what} is empty.")
    if len(text) > limit:
        raise InvalidInput(f"The {what} has {len(text)} characters. Shorten it to {limit}.")
    return encodable(text)


def encodable(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else _SURROGATES.sub("\ufffd", text)


def one_line(text: str) -> str:
    return (text if text.isprintable() else _UNPRINTABLE.sub(" ", text)).strip()


def sentence(text: str) -> str:
    """With a full stop, where it is in Latin letters and lacks one."""
    return f"{text}." if text.isascii() and text[-1:].isalnum() else text


def describe(error: BaseException) -> str:
    """An exception as staff read it."""
    try:
        return encodable(f"{type(error).__name__}: {error}"[:2000]).removesuffix(": ")
    except Exception:
        return type(error).__name__


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def sha256_of(data: bytes) -> str:
    hashing = _SHA256.copy()  # A new one would look the algorithm up in OpenSSL.
    hashing.update(data)
    return hashing.hexdigest()


def digest(*parts: str) -> str:
    return sha256_of("\0".join(parts).encode())[:32]


def fingerprint(tool: str, args: dict[str, Any]) -> str:
    text = _canonical(args).decode()
    return digest(tool, _canonical(_without_zeros(args)).decode() if "." in text else text)


def _without_zeros(value: Any) -> Any:
    """50.0 is the same payment as 50 and, since a Decimal is stored as text, "49.90" as "49.9"."""
    if isinstance(value, dict):
        return {key: _without_zeros(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_without_zeros(part) for part in value]
    if isinstance(value, str) and _DECIMAL.fullmatch(value):
        return value.rstrip("0").rstrip(".")
    return int(value) if isinstance(value, float) and value.is_integer() else value


_canonical = Encoder(order="sorted").encode


def _parse(data: bytes) -> Any:
    """Read JSON, unless it nests so deeply that a record holding it could not be read back."""
    if len(data) > 2 * MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        room = 200 - MAX_DEPTH  # Pydantic's parser stops at 200 levels.
        from_json(b"[" * room + data + b"]" * room)
    return decode(data)


def jsonable(value: object, depth: int = 0) -> Any:
    """The nearest JSON value. It never raises, since money may have moved by now."""
    if value is None or (type(value) is str and len(value) < 10_000 and value.isascii()):
        return value
    try:
        try:
            data = to_json(value, bytes_mode="base64", inf_nan_mode="strings", fallback=str)
        except ValueError:  # Lone surrogates.
            data = encodable(json.dumps(value, default=str, ensure_ascii=False)).encode()
        if len(data) > MAX_VALUE_BYTES:
            return cut(data.decode(), MAX_VALUE_BYTES // 4)
        return _parse(data)
    except Exception:
        if type(value) is dict and depth < 2:  # One odd part must not lose the provider's id.
            return {str(jsonable(k, 2)): jsonable(v, depth + 1) for k, v in value.items()}
        return f"[a {type(value).__name__} that cannot be stored as JSON]"


def cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]} [cut: {len(text) - limit} more characters]"


class Unfit(ValueError):
    """A value that JSON cannot carry. The message names it and does not quote it."""


def strictly(model: type[M], values: Any) -> M:
    """Validate as JSON, with no coercion, extra keys or NaN at any depth. Raises `ValueError`."""
    if (data := _fit(values)) is None:
        parts = values.items() if isinstance(values, Mapping) else ()
        name = one_line(next((str(name) for name, part in parts if _fit(part) is None), "they"))
        raise Unfit(
            f"{name[:80]}: must be JSON of finite numbers and Unicode text, within "
            f"{MAX_ARGUMENT_BYTES:,} bytes and {MAX_DEPTH} levels"
        )
    if data.count(b"**********") and any(isinstance(it, _SECRETS) for it in objects_in(values)):
        raise Unfit("they are recorded, so none can be a secret")  # Only its stars would be left.
    valid: M = model.__pydantic_validator__.validate_json(data, strict=True, extra="forbid")
    return valid


def _fit(value: object) -> bytes | None:
    try:
        data = to_json(value, inf_nan_mode="constants")
        if len(data) <= MAX_ARGUMENT_BYTES:
            _parse(data)
            return data
    except (ValueError, DecodeError):
        pass
    return None
