"""Bodies that the providers sent, from other projects' test suites, through the real SDKs."""

import json

import pytest

from agent_runtime.core.errors import ContextOverflow
from agent_runtime.models.base import ChatMessage, Request
from agent_runtime.models.failures import ProviderError
from agent_runtime.models.reading import read_object
from tests import outside
from tests.models.conftest import Heard
from tests.models.loopback import Raw

PROVIDERS = {"openai_responses": "openai", "openai_chat": "openai-chat"}

# The stop, a part of the text, the tools called, and the tokens in and out.
ANSWERS = {
    "anthropic/parallel_tool_calls": ("done", "", "lookup_country get_founded_year", (797, 91)),
    "anthropic/stream_redacted_thinking": ("done", "a legitimate task", "", (92, 189)),
    "anthropic/stream_refusal_handwritten": ("refused", "", "", (20, 0)),
    "anthropic/stream_tool_call": ("done", "", "weather", (633, 75)),
    "anthropic/stream_truncated_tool_call": ("truncated", "tax", "", (450, 124)),
    "anthropic/structured": ("done", "Berlin", "", (197, 18)),
    "anthropic/text": ("done", "4", "", (14, 5)),
    "anthropic/thinking_tool_call": ("done", "largest city", "get_user_country", (398, 155)),
    "deepseek/json_object": ("done", "8", "", (44, 9)),
    "deepseek/reasoning_parallel_tool_calls": (
        "done",
        "roll the die",
        "get_player_name roll_dice",
        (875, 79),
    ),
    "deepseek/reasoning_text": ("done", "Congratulations", "", (976, 61)),
    "deepseek/stream_text": ("done", "3.", "", (11, 8)),
    "gemini/parallel_tool_calls_signature": (
        "done",
        "",
        "generate_topic generate_topic generate_topic",
        (83, 220),
    ),
    "gemini/refusal_safety": ("refused", "", "", (14, 0)),
    "gemini/stream_structured": ("done", "Mexico City", "", (128, 51)),
    "gemini/stream_tool_call_signature": ("done", "", "get_country", (29, 212)),
    "gemini/structured": ("done", "Paris", "", (8, 105)),
    "gemini/text": ("done", "Paris", "", (8, 8)),
    "gemini/truncated_empty": ("truncated", "", "", (15, 2)),
    "openai_chat/refusal": ("refused", "", "", (79, 12)),
    "openai_chat/stream_parallel_tool_calls": (
        "done",
        "",
        "GetWeatherArgs get_stock_price",
        (149, 60),
    ),
    "openai_chat/stream_refusal": ("refused", "", "", (79, 11)),
    "openai_chat/stream_structured": ("done", "San Francisco", "", (79, 14)),
    "openai_chat/stream_tool_call": ("done", "", "get_capital", (53, 15)),
    "openai_chat/stream_truncated": ("truncated", "{", "", (79, 1)),
    "openai_chat/structured": ("done", "Mexico City", "", (92, 15)),
    "openai_chat/text": ("done", "Paris.", "", (13, 11)),
    "openai_chat/tool_call": ("done", "", "get_user_country", (71, 12)),
    "openai_chat/truncated": ("truncated", "{", "", (79, 1)),
    "openai_responses/parallel_tool_calls": ("done", "", "get_location get_location", (0, 0)),
    "openai_responses/reasoning_tool_call": ("done", "", "get_weather", (50, 81)),
    "openai_responses/stream_text": ("done", "France is Paris.", "", (278, 9)),
    "openai_responses/stream_tool_call": ("done", "", "get_capital", (255, 16)),
    "openai_responses/structured": ("done", "Mexico City", "", (89, 16)),
    "openai_responses/text": ("done", "November 20", "", (329, 12)),
    "openai_responses/tool_call": ("done", "", "get_user_country", (66, 12)),
}
ERRORS = {
    "anthropic/error_400_overflow": None,
    "anthropic/error_401_bad_key": "Check the key",
    "anthropic/error_404_model": "Check the model's name",
    "deepseek/error_400_overflow": None,
    "gemini/error_400_bad_key": "Check the key",
    "gemini/error_404_model": "Check the model's name",
    "gemini/error_429_quota_on_huge_input": "HTTP 429",
    "openai_chat/error_404_model": "Check the model's name",
    "openai_responses/error_400_orphan_reasoning": "HTTP 400",
    "openai_responses/error_400_overflow": None,
}


async def replay(server, name):
    recorded = json.loads((outside.folder("providers") / f"{name}.json").read_text("utf-8"))
    kind = recorded["content_type"]
    server.script = [Raw(recorded["status"], recorded["body"], {"content-type": kind})]
    heard = Heard() if "event-stream" in kind else None
    source = name.split("/")[0]
    model = server.model(PROVIDERS.get(source, source))
    response = await model.generate(Request("", [ChatMessage("user", "Hello")]), heard)
    assert not heard or heard.text == response.text
    return response


def test_every_recording_has_an_expectation():
    files = outside.folder("providers").glob("*/*.json")
    assert {f"{file.parent.name}/{file.stem}" for file in files} == {*ANSWERS, *ERRORS}


@pytest.mark.parametrize("name", ANSWERS)
async def test_a_recorded_answer_is_read(server, name):
    stop, text, tools, tokens = ANSWERS[name]
    response = await replay(server, name)
    assert response.stop == stop
    assert text in response.text if text else response.text == ""
    assert [call.name for call in response.calls] == tools.split()
    assert (response.usage.input_tokens, response.usage.output_tokens) == tokens
    assert len({call.id for call in response.calls}) == len(response.calls)
    for call in response.calls:
        assert read_object(call.arguments) == json.loads(call.arguments)
    if "structured" in name or "json_object" in name:
        assert read_object(response.text) == json.loads(response.text)
    if any(word in name for word in ("thinking", "reasoning", "signature")):
        marks = ("signature", "redacted", "encrypted", "player")
        assert any(mark in json.dumps(response.opaque.data) for mark in marks)


@pytest.mark.parametrize("name", ERRORS)
async def test_a_recorded_error_is_sorted(server, name):
    told = ERRORS[name]
    with pytest.raises(ProviderError if told else ContextOverflow, match=told) as raised:
        await replay(server, name)
    if told:
        expected = (True, 48) if "429" in name else (False, 0)
        assert (raised.value.retry, raised.value.retry_after) == expected
