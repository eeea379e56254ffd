"""Looking inside what a user's function returned, without running or using up any of it."""

from collections import deque
from collections.abc import Awaitable
from concurrent.futures import Future
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from types import CoroutineType, SimpleNamespace
from typing import Any
from uuid import UUID

from pydantic import BaseModel

SCALARS = frozenset({str, int, float, bool, type(None)})
_PLAIN = SCALARS | {bytes, Decimal, date, datetime, time, timedelta, UUID}


def objects_in(value: object) -> list[object]:
    """Its parts that are neither plain values nor collections, dataclasses or models of them."""
    parts: list[Any] = [value]
    seen, found = set(), []
    for part in parts:
        kind = type(part)  # `isinstance` would wake a lazy object.
        if kind in _PLAIN or id(part) in seen:
            continue
        seen.add(id(part))
        if issubclass(kind, dict):
            parts += dict.values(part)
        elif issubclass(kind, (list, tuple, set, frozenset, deque)):
            parts += part
        elif issubclass(kind, BaseModel):
            parts += vars(part).values()
        elif kind is SimpleNamespace or is_dataclass(kind):
            parts += _attributes(part)
        elif not issubclass(kind, Enum):
            found.append(part)
    return found


def is_undone(part: object) -> bool:
    """Whether it is, or has as an attribute, work that nobody has waited for."""
    kind = type(part)
    if issubclass(kind, (Awaitable, Future)):
        # Some ORMs' rows, and their lists of related rows, can be awaited and need not be.
        return not (hasattr(kind, "pk") or hasattr(kind, "__len__"))
    return CoroutineType in map(type, _attributes(part))


def _attributes(part: object) -> list[object]:
    try:
        state = object.__getstate__(part)
    except Exception:  # A `__getattr__` can raise anything, and money may have moved by now.
        return []
    tables: Any = state if isinstance(state, tuple) else [state]  # Its `__dict__`, and its slots.
    return [each for table in tables if table for each in table.values()]
