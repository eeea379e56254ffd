"""A digest of a policy: its rules' source, the helpers and constants they use, and its numbers."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Set
from datetime import date, timedelta
from enum import Enum
from functools import partial
from numbers import Number
from types import CodeType, FunctionType, SimpleNamespace

from pydantic import BaseModel

from agent_runtime.core.values import digest

_SETTINGS = (Number, str, timedelta, tuple, list, Mapping, Set)


def digest_rules(parts: object) -> str:
    return digest(*_spell(parts, set()))[:16]


def numbers_of(holder: object) -> object:
    """For `params`, or the object that a rule is or belongs to: plain classes count too."""
    is_proxy = type(holder) is not holder.__class__
    if is_proxy or isinstance(holder, Enum | FunctionType):
        return holder
    if not hasattr(holder, "__dict__") or _parts(holder):
        return holder
    owners = holder.__mro__ if isinstance(holder, type) else (holder, *type(holder).__mro__)
    # Not what a running process keeps there, such as a client, a private cache or a time.
    return [
        (name, value)
        for owner in owners
        for name, value in vars(owner).items()
        if name == "__call__" or (name[0] != "_" and _is_setting(type(value)))
    ]


def _is_setting(kind: type) -> bool:
    return kind is date or issubclass(kind, _SETTINGS)


def _spell(value: object, seen: set[int]) -> Iterator[str]:
    """The same words in every process: no addresses, and no order that hashing decides."""
    if value is None or isinstance(value, Number | str | bytes | date | timedelta | Enum):
        yield ascii(value)
    elif isinstance(value, set | frozenset):
        yield from sorted("".join(_spell(item, seen)) for item in value)
    elif id(value) not in seen:
        for part in _parts(value):
            yield from _spell(part, seen | {id(value)})


def _parts(value: object) -> list[object]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, BaseModel | SimpleNamespace):
        return list(vars(value).items())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if inspect.ismethod(value):
        return [value.__func__, numbers_of(value.__self__)]
    if isinstance(value, FunctionType):
        return [_source(value), value.__defaults__, value.__kwdefaults__, _used_by(value)]
    return []


def _source(function: FunctionType) -> object:
    try:
        return inspect.getsource(function)
    except OSError:  # Typed at a prompt. Bytecode will do, though it differs between Pythons.
        return function.__code__


def _used_by(function: FunctionType) -> list[object]:
    """The constants that it names, and the functions of its own module."""
    scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    used = [scope[name] for name in sorted(_names(function.__code__)) if name in scope]
    module = function.__module__
    return [each for each in used if not callable(each) or each.__module__ == module]


def _names(code: CodeType) -> set[str]:
    inner = (_names(const) for const in code.co_consts if isinstance(const, CodeType))
    return {*code.co_names, *code.co_freevars}.union(*inner)
