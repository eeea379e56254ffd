"""OpenTelemetry spans and metrics, where the host has set it up.

They hold names, ids of the runtime's own making and counts: never content, an exception's text or
a user. OpenTelemetry is never imported from here, and no fault in it reaches the caller.
"""

import sys
import time
from asyncio import CancelledError
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from math import inf
from typing import Any, Self, TypeVar

from agent_runtime.core.journal import Heading

T = TypeVar("T")

_SCOPE = "agent_runtime"
_UNSET = {"ProxyTracerProvider", "NoOpTracerProvider", "_ProxyMeterProvider", "NoOpMeterProvider"}
_PROVIDERS = {"openai-chat": "openai", "gemini": "gcp.gemini"}
# The buckets that the GenAI conventions advise.
_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4**power for power in range(14)]
# By kind of journal entry: its counter, and the details that label it. Each has few values.
_COUNTERS = {
    "verdict": ("verdicts", ("tool", "stage", "decision", "rule", "policy")),
    "action": ("actions", ("tool", "status", "by")),
    "move": ("moves", ("move", "outcome")),
    "proposal": ("proposals", ("accepted",)),
    "review": ("reviews", ("decision",)),
    "abandoned": ("abandoned", ("why",)),
}


ASK_EVERY = 0.1
"""Seconds. A host may set its providers late, and OpenTelemetry is slow to say that it has none."""

_providers: tuple[Any, Any] | None = None
_asked = -inf


def find_providers() -> None:
    """Each call on the agent begins with this."""
    global _providers, _asked
    if "opentelemetry" in sys.modules and (_providers or time.monotonic() > _asked + ASK_EVERY):
        found = _provider("opentelemetry.trace"), _provider("opentelemetry.metrics")
        _providers, _asked = None if found == (None, None) else found, time.monotonic()


def traced(
    kind: str, name: str, work: Coroutine[Any, Any, T], label: str = ""
) -> Coroutine[Any, Any, T]:
    """`kind` is turn, model, gate or tool. `label` is a gate's stage, or a tool's action id."""
    return work if _providers is None else _in_span(_Span(*_providers, kind, name, label), work)


async def _in_span(span: "_Span", work: Coroutine[Any, Any, T]) -> T:
    with span:
        result = await work
        with suppress(Exception):
            span.describe(result)
    return result


def count(headings: Sequence[Heading]) -> None:
    """Count what a commit recorded."""
    if _providers is None or _providers[1] is None:
        return
    with suppress(Exception):
        counters = _instruments(_providers[1]).counters
        for kind, _, _, detail in headings:
            if kind in counters:
                counters[kind].add(1, _own({key: detail.get(key) for key in _COUNTERS[kind][1]}))


def _provider(module: str) -> Any:
    api = sys.modules.get(module)
    if api is None:
        return None
    try:
        found = api.get_tracer_provider() if module.endswith("trace") else api.get_meter_provider()
    except Exception:
        return None
    return None if type(found).__name__ in _UNSET else found


class _Instruments:
    def __init__(self, provider: Any) -> None:
        meter = provider.get_meter(_SCOPE)

        def histogram(name: str, unit: str, buckets: Sequence[float]) -> Any:
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets)

        self.model_time = histogram("gen_ai.client.operation.duration", "s", _SECONDS)
        self.tokens = histogram("gen_ai.client.token.usage", "{token}", _TOKENS)
        self.time = histogram(f"{_SCOPE}.operation.duration", "s", [0.0001, 0.001, *_SECONDS])
        self.counters = {
            kind: meter.create_counter(f"{_SCOPE}.{name}") for kind, (name, _) in _COUNTERS.items()
        }


_instruments = lru_cache(1)(_Instruments)


@lru_cache(1)
def _tracer(provider: Any) -> Any:
    return provider.get_tracer(_SCOPE)


def _own(values: Mapping[str, object]) -> dict[str, Any]:
    return {
        f"{_SCOPE}.{name}": value if isinstance(value, bool) else str(value)
        for name, value in values.items()
        if value is not None
    }


def _describe(kind: str, name: str) -> tuple[str, dict[str, Any]]:
    """A span's name, and the attributes that it shares with its metrics."""
    if kind == "model":
        provider, _, model = name.partition(":") if ":" in name else ("custom", "", name)
        return f"chat {model}", {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model,
        }
    if kind == "turn":
        return "invoke_agent", {"gen_ai.operation.name": "invoke_agent"}
    operation = "execute_tool" if kind == "tool" else "gate"
    return f"{operation} {name}", {"gen_ai.operation.name": operation, "gen_ai.tool.name": name}


class _Span:
    def __init__(self, tracers: Any, meters: Any, kind: str, name: str, label: str) -> None:
        self._tracers, self._meters, self._kind = tracers, meters, kind
        self._name, self._labels = _describe(kind, str(name))
        key = f"{_SCOPE}.stage" if kind == "gate" else "gen_ai.tool.call.id"
        self._more: dict[str, Any] = {key: label} if label else {}
        self._tokens: dict[str, int] = {}
        self._span: Any = None
        self._token: object = None
        self._started = time.perf_counter()

    def __enter__(self) -> Self:
        if self._tracers is not None:
            with suppress(Exception):
                trace = sys.modules["opentelemetry.trace"]
                kind = trace.SpanKind.CLIENT if self._kind == "model" else trace.SpanKind.INTERNAL
                tracer = _tracer(self._tracers)
                self._span = tracer.start_span(self._name, kind=kind, attributes=self._labels)
                # Not `use_span`, which would record an exception's text.
                context = trace.set_span_in_context(self._span)
                self._token = sys.modules["opentelemetry.context"].attach(context)
        return self

    def __exit__(self, *exception: Any) -> None:
        if isinstance(exception[1], CancelledError | GeneratorExit):
            self._more |= _own({"cancelled": True})
        elif exception[1] is not None:
            self._labels["error.type"] = type(exception[1]).__name__
        for step in (self._detach, self._end, self._measure):
            with suppress(Exception):
                step()

    def describe(self, result: Any) -> None:
        if self._kind == "turn":
            self._set_turn(result)
        elif self._kind == "model":
            self._set_response(result)
        elif self._kind == "gate" and not result.busy:
            self._more |= _own({"decision": result.ruling.decision, "rule": result.ruling.rule})

    def _set_turn(self, turn: Any) -> None:
        names = ("reference", "state", "outcome", "waiting_for")
        self._more |= _own({name: getattr(turn, name) for name in names})
        # Hosts often name a conversation after its customer.
        if turn.user and turn.user.casefold() not in turn.conversation.casefold():
            self._more["gen_ai.conversation.id"] = turn.conversation

    def _set_response(self, response: Any) -> None:
        usage = response.usage
        self._tokens = {"input": usage.input_tokens, "output": usage.output_tokens}
        self._more |= {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
            "gen_ai.response.finish_reasons": [response.stop],
        }
        if response.model:  # One of several, so it may be another provider's.
            answered = _describe("model", response.model)[1]
            self._labels["gen_ai.provider.name"] = answered["gen_ai.provider.name"]
            self._labels["gen_ai.response.model"] = answered["gen_ai.request.model"]

    def _detach(self) -> None:
        if self._token is not None:
            sys.modules["opentelemetry.context"].detach(self._token)

    def _end(self) -> None:
        if self._span is not None:
            self._span.set_attributes(self._labels | self._more)
            if "error.type" in self._labels:
                self._span.set_status(sys.modules["opentelemetry.trace"].StatusCode.ERROR)
            self._span.end()

    def _measure(self) -> None:
        if self._meters is not None:
            instruments = _instruments(self._meters)
            histogram = instruments.model_time if self._kind == "model" else instruments.time
            histogram.record(time.perf_counter() - self._started, self._labels)
            for kind, tokens in self._tokens.items():
                instruments.tokens.record(tokens, self._labels | {"gen_ai.token.type": kind})
