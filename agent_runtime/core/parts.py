"""Looking inside what a user's function returned, without running or using up any of it."""

from collections import deque
from collections.abc import Awaitable
from concurrent.futures import Future
from dataclasses import is_dataclass
from types import CoroutineType, SimpleNamespace
from typing import Any

from pydantic import BaseModel

SCALARS = frozenset({str, int, float, bool, type(None)})


def objects_in(value: object) -> list[object]:
    """Its parts that are neither plain values nor collections, dataclasses or models of them."""
    parts, seen, found = [value], set(), []
    for part in parts:
        if type(part) in SCALARS or id(part) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, dict):
            parts += part.values()
        elif isinstance(part, (list, tuple, set, frozenset, deque)):
            parts += part
        elif isinstance(part, BaseModel):
            parts += vars(part).values()
        elif isinstance(part, SimpleNamespace) or is_dataclass(part):
            parts += _attributes(part)
        else:
            found.append(part)
    return found


def is_undone(part: object) -> bool:
    """Whether it is, or has as an attribute, work that nobody has waited for."""
    if isinstance(part, (Awaitable, Future)):
        return not hasattr(part, "pk")  # Some ORMs' rows can be awaited, and give themselves.
    return any(type(each) is CoroutineType for each in _attributes(part))


def _attributes(part: object) -> list[object]:
    state = None if isinstance(part, type) else object.__getstate__(part)
    tables: Any = state if isinstance(state, tuple) else [state]  # Its `__dict__`, and its slots.
    return [each for table in tables if table for each in table.values()]
