"""Each provider, through its real SDK, against a server that enforces that provider's rules."""

import asyncio
import json
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from agent_runtime.core.errors import ConfigError, ContextOverflow, ModelError
from agent_runtime.models.base import ChatMessage, Opaque, Request, ToolCall, ToolSpec
from agent_runtime.models.registry import as_model, get_model
from tests.models.conftest import Heard
from tests.models.loopback import KEY, MODELS, Raw, Say
from tests.models.wires import SIGNATURE


class Answer(BaseModel):
    next_state: Literal["collect", "confirm"] | None = None
    reply: str


class Place(BaseModel):
    city: str = Field(max_length=40)
    days: int = Field(1, ge=1)


class Weather(BaseModel):
    place: Place


SCHEMA = Answer.model_json_schema()
TOOLS = [ToolSpec("weather", "The forecast.", Weather.model_json_schema())]
CALLS = [("weather", {"place": {"city": city}}) for city in ("Oslo", "서울")]
LONG = json.dumps({"reply": "Rain in Oslo, 서울 맑음. " * 6}, ensure_ascii=False)


def hello(**options):
    return Request("Be brief.", [ChatMessage("user", "Hello")], **options)


async def test_text_and_usage_come_back(server, provider, heard):
    server.script = [Say(LONG)]
    response = await server.model(provider).generate(hello(schema=SCHEMA, tools=TOOLS), heard)
    usage = response.usage
    assert (response.text, response.stop, list(response.calls)) == (LONG, "done", [])
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (100, 40, 20)
    assert usage.model_calls == 1
    assert usage.cost is None if provider == "openai-compatible" else 0 < usage.cost < 0.01
    assert not heard or (heard.text == LONG and len(heard.pieces) > 10)


async def test_parallel_calls_and_their_reasoning_go_round(server, provider, heard):
    server.script = [Say(calls=CALLS), Say("Rain.")]
    model, request = server.model(provider), hello(tools=TOOLS)
    first = await model.generate(request, heard)
    assert [(call.name, json.loads(call.arguments)) for call in first.calls] == CALLS
    stored = Opaque(**json.loads(json.dumps(asdict(first.opaque))))
    request.messages += [ChatMessage("assistant", first.text, first.calls, opaque=stored)]
    request.messages += [ChatMessage("tool", "4 degrees", call=call) for call in first.calls]
    await model.generate(request, heard)
    sent = json.dumps(server.requests[1])
    assert sent.count("4 degrees") == 2
    assert (SIGNATURE in sent) == (provider not in ("openai-chat", "openai-compatible"))


@pytest.mark.parametrize("options", [{"tools": TOOLS, "schema": SCHEMA}, {}], ids=["tools", "none"])
async def test_any_history_is_accepted_and_foreign_reasoning_dropped(server, provider, options):
    calls = [ToolCall("", "weather", '{"place": '), ToolCall("a.b" * 30, "no such tool", "{}")]
    looked_up = [ChatMessage("assistant", "", calls, opaque=Opaque("other:model", "FOREIGN"))]
    looked_up += [
        ChatMessage("tool", text, call=c) for text, c in zip(["", "r2"], calls, strict=True)
    ]
    messages = [ChatMessage("assistant", "a1"), ChatMessage("user", " "), ChatMessage("user", "u1")]
    messages += [ChatMessage("assistant", "a2"), *looked_up, *looked_up, ChatMessage("user", "u2")]
    messages += [ChatMessage("assistant", "a3")]
    server.script = [Say("{}")]
    await server.model(provider).generate(Request("", messages, **options))
    sent = json.dumps(server.requests[0])
    assert "FOREIGN" not in sent
    assert [sent.count(text) for text in ("a1", "u1", "a2", "r2", "u2", "a3")] == [1, 1, 1, 2, 1, 1]


@pytest.mark.parametrize("stop", ["truncated", "refused"])
async def test_an_unfinished_answer_has_no_calls(server, provider, heard, stop):
    server.script = [Say("{", CALLS, stop)]
    response = await server.model(provider).generate(hello(tools=TOOLS), heard)
    assert (response.stop, list(response.calls), response.opaque) == (stop, [], None)


async def test_any_other_reason_to_stop_is_a_failure(server, provider, heard):
    server.script = [Say(LONG, CALLS, "failed")]
    with pytest.raises(ModelError, match="stopped for the reason"):
        await server.model(provider).generate(hello(), heard)


async def test_a_broken_stream_is_a_failure_worth_retrying(server, provider):
    model = server.model(provider)
    for fault, told in [
        ("cut", "before its end"),
        ("drop", "No readable"),
        ("error", "inside|503"),
    ]:
        server.script = [Say(LONG, fault=fault)]
        with pytest.raises(ModelError, match=told) as raised:
            await model.generate(hello(), Heard())
        assert raised.value.retry


async def test_a_body_that_is_no_answer_is_a_failure(server, provider, heard):
    model = server.model(provider)
    for body in ["<html>Sign in</html>", "", {}, [], {"choices": [{}], "content": 3, "output": 3}]:
        server.script = [Raw(200, body)]
        with pytest.raises(ModelError):
            await model.generate(hello(), heard)


async def test_errors_are_sorted_sent_once_and_quote_nothing(server, provider):
    model, secret = server.model(provider), f"{KEY} Hello"
    for status, retry in {400: 0, 401: 0, 402: 0, 404: 0, 408: 1, 429: 1, 500: 1, 529: 1}.items():
        server.script = [Raw(status, {"error": {"message": secret}}, {"retry-after": 7})]
        with pytest.raises(ModelError, match=f"HTTP {status}") as raised:
            await model.generate(hello())
        assert (raised.value.retry, raised.value.retry_after) == (retry, 7)
        assert secret not in "".join(traceback.format_exception(raised.value))
    assert len(server.requests) == 8


async def test_overflow_has_its_own_error(server, provider, heard):
    error = {
        "anthropic": {"message": "prompt is too long: 9 tokens > 8 maximum"},
        "gemini": {"message": "The input token count (9) exceeds the maximum number allowed (8)."},
        "deepseek": {"message": "This model's maximum context length is 8 tokens."},
        "openai-compatible": {"type": "exceed_context_size_error"},
    }.get(provider, {"code": "context_length_exceeded"})
    server.script = [Raw(400, {"error": error})]
    with pytest.raises(ContextOverflow):
        await as_model(server.model(provider)).generate(hello(), heard)


@pytest.mark.parametrize("how", ["listener raises", "cancelled", "too slow"])
async def test_leaving_a_stream_closes_it(server, provider, how):
    server.script = [Say(LONG, fault="hang")]
    started, mine = asyncio.Event(), ModelError("the listener's own")

    async def listen(_):
        started.set()
        if how == "listener raises":
            raise mine

    model = server.model(provider, timeout=0.3 if how == "too slow" else None)
    task = asyncio.create_task(
        (model if how == "too slow" else as_model(model)).generate(hello(), listen)
    )
    if how == "cancelled":
        await started.wait()
        task.cancel()
    with pytest.raises(asyncio.CancelledError if how == "cancelled" else ModelError) as raised:
        await task
    assert (raised.value is mine) == (how == "listener raises")
    assert await asyncio.to_thread(server.hung_up.wait, 10)
    assert len(server.requests) == 1


def test_one_model_serves_many_event_loops(server, provider):
    server.script = [Say("Hi")] * 4
    model = server.model(provider)
    with ThreadPoolExecutor(2) as pool:
        texts = pool.map(lambda _: asyncio.run(model.generate(hello())).text, range(4))
        assert list(texts) == ["Hi"] * 4


async def test_a_closed_model_connects_again(server, provider):
    server.script = [Say("Hi")] * 2
    model = as_model(server.model(provider))
    await model.generate(hello())
    await model.close()
    assert (await model.generate(hello())).text == "Hi"


async def test_a_schema_that_is_rejected_gives_way_to_a_looser_mode_for_good(server):
    rejected = Raw(400, {"error": {"message": "This response_format is not supported."}})
    server.script = [rejected, rejected, Say("{}"), Say("{}")]
    model = server.model("openai-compatible")
    for _ in range(2):
        await model.generate(hello(schema=SCHEMA))
    modes = [body.get("response_format", {}).get("type") for body in server.requests]
    assert modes == ["json_schema", "json_object", None, None]
    assert '"reply": string' in server.requests[-1]["messages"][0]["content"]


async def test_a_rejection_that_nothing_cures_loosens_nothing(server):
    rejected = Raw(400, {"error": {"message": "You wrote: schema"}})
    server.script = [rejected] * 3 + [Say("{}")]
    model = server.model("openai-chat")
    with pytest.raises(ModelError):
        await model.generate(hello(schema=SCHEMA))
    await model.generate(hello(schema=SCHEMA))
    assert server.requests[-1]["response_format"]["type"] == "json_schema"


async def test_reasoning_that_trimming_spoiled_is_left_out(server):
    spoiled = Raw(400, {"error": {"message": "The block is bound to a different conversation."}})
    server.script = [Say("One"), spoiled, Say("Two")]
    model, request = server.model("anthropic"), hello()
    first = await model.generate(request)
    request.messages += [ChatMessage("assistant", first.text, opaque=first.opaque)]
    assert (await model.generate(request)).text == "Two"
    assert [SIGNATURE in json.dumps(body) for body in server.requests] == [False, True, False]


async def test_an_open_dict_is_never_forced_to_be_empty(server, provider):
    class Tags(BaseModel):
        tags: dict[str, int]

    schema = Tags.model_json_schema()
    server.script = [Say("{}")]
    await server.model(provider).generate(hello(schema=schema, tools=[ToolSpec("t", "", schema)]))
    sent = json.dumps(server.requests[0])
    assert '"properties": {}, "required": [], "additionalProperties": false' not in sent
    assert ("any key: integer" in sent) == (provider != "gemini")


async def test_anthropic_gets_as_many_strict_tools_as_it_allows(server):
    class Optional(BaseModel):
        note: str | None = None

    tools = [ToolSpec(f"t{n}", "", Optional.model_json_schema()) for n in range(30)]
    server.script = [Say("{}")]
    await server.model("anthropic").generate(hello(schema=SCHEMA, tools=tools))
    assert sum("strict" in tool for tool in server.requests[0]["tools"]) == 15


@pytest.mark.parametrize("name", ["openai-compatible:local", "gemini:gemini-2.5-flash"])
async def test_tools_move_into_the_schema_where_both_cannot_be_had(server, name):
    server.script = [Say("{}")]
    await server.model(*name.split(":")).generate(hello(schema=SCHEMA, tools=TOOLS))
    body = server.requests[0]
    schema = body.get("generationConfig", {}).get("responseJsonSchema")
    schema = schema or body["response_format"]["json_schema"]["schema"]
    assert "tools" not in body
    assert list(schema["properties"]) == schema["required"] == ["next_state", "calls", "reply"]
    call = schema["properties"]["calls"]["items"]["properties"]
    assert call["tool"]["enum"] == ["weather"]
    assert call["args"]["properties"]["place"]["required"] == ["city"]
    assert "The forecast." in json.dumps(body)


async def test_a_server_that_reports_no_usage_still_spends_the_budget(server):
    server.script = [
        Raw(200, {"choices": [{"message": {"content": LONG}, "finish_reason": "stop"}]})
    ]
    assert (await server.model("openai-compatible").generate(hello())).usage.output_tokens > 40


@pytest.mark.parametrize(("provider", "key"), [("openai-compatible", None), ("deepseek", "mine")])
async def test_openai_credentials_go_to_nobody_else(server, monkeypatch, provider, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "SECRET")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: SECRET\nauthorization: SECRET")
    server.script = [Say("Hi")]
    await server.model(provider, api_key=key).generate(hello())
    assert "SECRET" not in json.dumps(server.headers)


def test_what_is_missing_is_named(provider):
    variable = {"openai-compatible": "OPENAI_COMPATIBLE_BASE_URL"}.get(
        provider, f"{provider.split('-')[0].upper()}_API_KEY"
    )
    with pytest.raises(ConfigError, match=variable):
        get_model(f"{provider}:{MODELS[provider]}")


@pytest.mark.parametrize("model", ["gpt-6-luna", "opnai:x", "openai:", [], None, [3]])
def test_what_is_no_model_is_refused(model):
    with pytest.raises(ConfigError):
        as_model(model)


def test_no_sdk_is_imported_early_and_a_missing_one_is_named():
    code = """
import sys
from agent_runtime.models import extract, registry
assert not {"openai", "anthropic", "google.genai", "genai_prices", "httpx2"} & set(sys.modules)
sys.modules["google"] = None
registry.get_model("gemini:any", api_key="k")
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Run: pip install 'controlled-agent-runtime[gemini]'" in ran.stderr
