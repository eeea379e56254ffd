"""Spans and metrics, read from the OpenTelemetry SDK's in-memory exporters, and logging."""

import logging
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from opentelemetry import context, metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agent_runtime import Forbidden
from agent_runtime.core.usage import Usage
from agent_runtime.models.base import Response
from agent_runtime.runtime import telemetry
from tests.world import call, propose, raising, refund

SECRET = "zebra"


@pytest.fixture
def otel(monkeypatch):
    """A process can set its providers only once, so they are handed out here instead."""
    exporter, reader = InMemorySpanExporter(), InMemoryMetricReader()
    tracers = TracerProvider(shutdown_on_exit=False)
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    meters = MeterProvider([reader], shutdown_on_exit=False)
    monkeypatch.setattr(telemetry, "ASK_EVERY", 0)
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: tracers)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: meters)

    def points(name):
        [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
        return next(each.data.data_points for each in scope.metrics if each.name == name)

    spans = exporter.get_finished_spans
    return SimpleNamespace(spans=spans, points=points, reader=reader, tracers=tracers)


async def test_a_turn_holds_its_model_calls_gates_and_tools(world, otel):
    with otel.tracers.get_tracer("host").start_as_current_span("request") as request:
        await world.say("Refund it", {"calls": [call("get_order", order_id="A1")]}, propose())
        turn = await world.say("yes")
        assert trace.get_current_span() is request
    names = {span.context.span_id: span.name for span in otel.spans()}
    assert [(names[span.parent.span_id], span.name) for span in otel.spans()[:-1]] == [
        ("invoke_agent", "chat scripted"),
        ("invoke_agent", "gate get_order"),
        ("invoke_agent", "execute_tool get_order"),
        ("invoke_agent", "chat scripted"),
        ("invoke_agent", "gate refund"),
        ("request", "invoke_agent"),
        ("invoke_agent", "gate refund"),
        ("invoke_agent", "execute_tool refund"),
        ("request", "invoke_agent"),
    ]
    gate, tool, whole = (span.attributes for span in otel.spans()[-4:-1])
    assert [gate[f"agent_runtime.{key}"] for key in ("stage", "decision", "rule")] == [
        "run",
        "allow",
        "limits",
    ]
    assert tool["gen_ai.tool.call.id"] == turn.plan.actions[0].id
    assert whole["gen_ai.conversation.id"] == "chat"
    assert whole["agent_runtime.outcome"] == "completed"
    counted = otel.points("agent_runtime.actions")
    assert {p.attributes["agent_runtime.status"]: p.value for p in counted} == {
        "running": 1,
        "ok": 1,
    }
    assert sum(point.value for point in otel.points("agent_runtime.verdicts")) == 3


async def test_a_model_call_follows_the_genai_conventions(world, otel):
    world.model.name = "gemini:big"
    await world.say("Hello", Response('{"reply": "Hi"}', usage=Usage(1, 120, 7, 100)))
    span = otel.spans()[0]
    assert (span.name, span.kind) == ("chat big", trace.SpanKind.CLIENT)
    assert dict(span.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "gcp.gemini",
        "gen_ai.request.model": "big",
        "gen_ai.usage.input_tokens": 120,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.usage.cache_read.input_tokens": 100,
        "gen_ai.response.finish_reasons": ("done",),
    }
    tokens = otel.points("gen_ai.client.token.usage")
    assert {p.attributes["gen_ai.token.type"]: p.sum for p in tokens} == {"input": 120, "output": 7}
    assert [point.count for point in otel.points("gen_ai.client.operation.duration")] == [1]


async def everything_goes_wrong(make_world):
    """The secret is the user, and is in the conversation's id, every text and every exception."""
    error = RuntimeError(SECRET)

    def check(proposal, record):
        if proposal.reply == f"check {SECRET}":
            raise error

    world = make_world(checks=[check], on_turn=raising(error))
    world.orders[SECRET] = [SECRET, 100_000]
    who = {"chat": f"chat-{SECRET}", "user": SECRET}
    await world.say(SECRET, error, **who)
    await world.say(SECRET, SECRET, {"calls": [call(SECRET)]}, {"reply": f"check {SECRET}"}, **who)
    world.loading = raising(error)
    await world.say(SECRET, propose(refund(order=SECRET)), {"reply": SECRET}, **who)
    world.loading, order, world.order = None, world.order, lambda *_: int(SECRET)
    await world.say(SECRET, {"calls": [call("get_order", order_id=SECRET)]}, {"reply": "x"}, **who)
    world.order, world.after, world.found = order, raising(error), raising(error)
    turn = await world.agreed(refund(order=SECRET), **who)
    await world.agent.sweep()
    await world.agent.resolve(turn.plan.actions[0].id, applied=True, reviewer=f"staff-{SECRET}")
    with pytest.raises(Forbidden):
        await world.say(SECRET, chat=who["chat"], user="bo")


async def test_no_content_exception_text_or_user_is_exported(make_world, otel):
    await everything_goes_wrong(make_world)
    failed = [span for span in otel.spans() if not span.status.is_ok]
    assert [(span.name, span.attributes["error.type"]) for span in failed] == [
        ("chat scripted", "RuntimeError"),
        ("execute_tool get_order", "ValueError"),
        ("execute_tool refund", "RuntimeError"),
        ("invoke_agent", "Forbidden"),
    ]
    assert SECRET not in "".join(span.to_json() for span in otel.spans())
    assert SECRET not in otel.reader.get_metrics_data().to_json()


async def test_logging_holds_no_customer_text_even_at_debug(make_world, caplog):
    caplog.set_level(logging.DEBUG)
    await everything_goes_wrong(make_world)
    assert len([record for record in caplog.records if record.name == "agent_runtime"]) >= 4
    assert SECRET not in caplog.text + repr([vars(record) for record in caplog.records])


@pytest.mark.parametrize("part", ["on_start", "on_end", "attach", "detach", "provider", "meter"])
async def test_a_fault_in_telemetry_never_touches_a_payment(world, otel, monkeypatch, part):
    faults, detach = [], context.detach

    def broken(*args, **kwargs):
        faults.append(part)
        if part == "detach":
            detach(*args)
        raise RuntimeError

    processor = SpanProcessor()
    otel.tracers.add_span_processor(processor)
    target = {
        "attach": (context, "attach"),
        "detach": (context, "detach"),
        "provider": (trace, "get_tracer_provider"),
        "meter": (metrics.get_meter_provider(), "get_meter"),
    }.get(part, (processor, part))
    monkeypatch.setattr(*target, broken)
    turn = await world.agreed()
    assert faults
    assert (turn.outcome, world.amounts) == ("completed", [4000])


def test_without_a_provider_no_span_is_made():
    telemetry.find_providers()
    work = object()
    assert telemetry.traced("gate", "refund", work) is work


def test_it_is_never_imported_and_is_noticed_when_the_host_sets_it_up_later():
    program = """
import asyncio, sys, time
from tests.world import World
world = World()
asyncio.run(world.agreed())
assert world.amounts == [4000] and "opentelemetry" not in sys.modules
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
asyncio.run(world.say("Hello", {"reply": "Hi"}))
provider = TracerProvider()
exporter = export.ConsoleSpanExporter(formatter=lambda span: span.name + ";")
provider.add_span_processor(export.SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
time.sleep(0.11)
asyncio.run(world.say("Hello", {"reply": "Hi"}))
"""
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=root)
    assert done.stdout == "chat scripted;invoke_agent;", done.stderr
