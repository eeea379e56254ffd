"""Retries, and falling back along a list."""

import asyncio
import socket
import time
from email.utils import formatdate

import pytest

from agent_runtime.core.errors import ModelError
from agent_runtime.models import fallback
from agent_runtime.models.fallback import Fallback
from agent_runtime.models.registry import as_model, get_model
from tests.models.conftest import Heard
from tests.models.loopback import Raw, Say
from tests.models.test_providers import LONG, hello

DOWN = Raw(503, {})


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """Waiting moves the fallback's clock and takes no time."""
    waited, sleep = [], asyncio.sleep

    async def note(seconds):
        if seconds:
            waited.append(seconds)
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", note)
    monkeypatch.setattr(fallback, "monotonic", lambda: 1 + sum(waited))
    return waited


@pytest.fixture
def pair(server):
    return as_model([server.model("openai-chat", "first"), server.model("anthropic", "second")])


def asked(server):
    return [body["model"] for body in server.requests]


async def test_a_model_on_its_own_is_retried_after_growing_random_waits(server, waits):
    server.script = [DOWN, DOWN, Say("Hi")]
    assert (await as_model(server.model("openai")).generate(hello())).text == "Hi"
    assert len(waits) == 2 and 0 < waits[0] < 0.5 and 0 < waits[1] < 1


@pytest.mark.parametrize("header", ["retry-after", "retry-after-ms", "date"])
async def test_retry_after_is_obeyed(server, pair, waits, header):
    headers = {
        "retry-after": {header: 8},
        "retry-after-ms": {header: 8000},
        "date": {"retry-after": formatdate(time.time() + 15, usegmt=True)},
    }[header]
    server.script = [Raw(429, {}, headers), Say("Hi")]
    await pair.generate(hello())
    assert asked(server) == ["first", "first"] and waits[0] >= 8


@pytest.mark.parametrize(
    "failure",
    [
        Raw(429, {}, {"retry-after": 3600}),
        Raw(429, {"error": {"code": "insufficient_quota"}}),
        Raw(500, {}, {"x-should-retry": "false"}),
        Raw(401, {}),
    ],
)
async def test_what_cannot_succeed_in_time_is_not_retried(server, pair, waits, failure):
    server.script = [failure, Say("Hi")]
    assert (await pair.generate(hello())).model == "anthropic:second"
    assert (asked(server), waits) == (["first", "second"], [])


async def test_a_provider_that_is_down_is_skipped_for_a_while(server, pair, waits):
    server.script = [DOWN] * 3 + [Say("Hi")] * 3
    await pair.generate(hello())
    await pair.generate(hello())
    waits.append(31)
    await pair.generate(hello())
    assert asked(server) == ["first"] * 3 + ["second", "second", "first"]


async def test_one_bad_request_does_not_mark_a_provider_down(server, pair):
    server.script = [Raw(400, {}), Say("Hi"), Say("Hi")]
    await pair.generate(hello())
    await pair.generate(hello())
    assert asked(server) == ["first", "second", "first"]


async def test_the_last_error_says_how_each_failed_and_recovery_is_noticed(server):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        model = Fallback([get_model("openai-compatible:a", base_url=url), server.model("openai")])
        server.script = [Raw(401, {}), Say("Hi")]
        with pytest.raises(ModelError, match=r"compatible:a: .*Connection.*openai:.*HTTP 401"):
            await model.generate(hello())
        assert (await model.generate(hello())).text == "Hi"


async def test_text_from_a_failed_stream_is_taken_back(server, pair):
    server.script = [Say(LONG, fault=fault) for fault in ("cut", "error", "drop")] + [Say("Hi")]
    heard = Heard()
    await pair.generate(hello(), heard)
    assert (heard.pieces.count(None), heard.text) == (3, "Hi")


def test_a_model_of_your_own_is_used_as_it_is(pair):
    assert as_model(pair) is pair
