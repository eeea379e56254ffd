"""OpenTelemetry spans and metrics, where the host has set it up. They never hold content."""

from collections.abc import Sequence
from typing import Self

from agent_runtime.core.journal import Draft


class Span:
    """The span that costs nothing, for hosts without OpenTelemetry."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def set(self, **attributes: object) -> None:
        pass

    def fail(self, error: BaseException) -> None:
        pass


_NONE = Span()


def span(kind: str, name: str, **attributes: object) -> Span:
    """`kind` is turn, model, gate or tool."""
    return _NONE


def count(drafts: Sequence[Draft]) -> None:
    """Count what a commit recorded."""
