"""`extract` returns a valid, checked object or raises, in each format."""

import json
from datetime import date

import pytest
from pydantic import BaseModel, RootModel

from agent_runtime.core.errors import ConfigError, OutputError
from agent_runtime.core.proposals import Refused
from agent_runtime.core.usage import Usage
from agent_runtime.models.extract import extract, extract_sync
from agent_runtime.models.markup import read_xml, read_yaml
from tests.models.loopback import Say


class Stop(BaseModel):
    code: str
    nights: int = 1


class Trip(BaseModel):
    start: date
    stops: list[Stop]
    paid: bool = False
    note: str | None = None
    tags: list[str] = []


TRIP = Trip(start=date(2027, 5, 1), stops=[Stop(code="NO"), Stop(code="007", nights=2)], paid=True)
JSON = TRIP.model_dump_json()
YAML = """start: 2027-05-01
stops:
  - {code: NO, nights: null}
  - code: 007
    nights: 2
paid: True
note:
"""
XML = """<?xml version="1.0"?><answer><start>2027-05-01</start>
<stops><item><code>NO</code></item> <item><code>007</code><nights> 2 </nights></item></stops>
<paid>true</paid><note null="true"/><tags/></answer>"""


async def test_the_model_is_shown_its_answer_and_what_was_wrong(server, provider):
    server.script = [Say('{"start": "tbd", "stops": []}'), Say(JSON)]
    usage = Usage()
    assert await extract(server.model(provider), Trip, "Plan it", usage=usage) == TRIP
    retry = json.dumps(server.requests[1])
    assert "tbd" in retry and "start: Input should be a valid date" in retry
    assert (usage.model_calls, usage.first_try_failures, usage.retry_tokens) == (2, 1, 120)


@pytest.mark.parametrize(("format", "text"), [("json", JSON), ("yaml", YAML), ("xml", XML)])
def test_every_format_gives_the_same_object_however_it_is_wrapped(server, format, text):
    model = server.model("openai-compatible")
    fenced = f"<think>a: 1 <answer></think>Here:\n```{format}\n{text}\n```\nDone."
    for said in (text, fenced, fenced.replace("\n", "\r\n"), f"```\n{text}"):
        server.script = [Say(said)]
        assert extract_sync(model, Trip, "Plan it", format=format, tries=1) == TRIP


async def test_a_check_sends_its_reason_back(server):
    async def unpaid(trip):
        return "Nothing was paid." if trip.paid else None

    server.script = [Say(JSON), Say(JSON.replace("true", "false"))]
    assert not (await extract(server.model("deepseek"), Trip, "Plan it", check=unpaid)).paid
    assert "Nothing was paid." in json.dumps(server.requests[1])


async def test_a_check_that_returns_false_accepts_nothing(server):
    server.script = [Say(JSON)]
    with pytest.raises(ConfigError, match="reason"):
        await extract(server.model("deepseek"), Trip, "Plan it", check=lambda _: False)


async def test_a_string_does_not_bring_in_nan(server):
    class Price(BaseModel):
        amount: float

    server.script = [Say('{"amount": "NaN"}'), Say('{"amount": "1.5"}')]
    assert (await extract(server.model("deepseek"), Price, "How much?")).amount == 1.5


async def test_the_limit_follows_the_schema_and_rises_after_truncation(server):
    server.script = [Say('{"code": "NO"}'), Say(JSON, stop="truncated"), Say(JSON)]
    model = server.model("openai-compatible")
    await extract(model, Stop, "Where?")
    await extract(model, Trip, "Plan it")
    small, large, raised = (body["max_tokens"] for body in server.requests)
    assert small < large < raised


@pytest.mark.parametrize(("said", "calls"), [(Say(stop="refused"), 1), (Say("No."), 3)])
async def test_the_end_is_a_typed_error(server, said, calls):
    server.script = [said] * 3
    with pytest.raises(OutputError):
        await extract(server.model("anthropic"), Trip, "Plan it")
    assert len(server.requests) == calls


@pytest.mark.parametrize(
    ("schema", "options"),
    [(dict, {}), (RootModel[list[int]], {}), (Trip, {"format": "toml"}), (Trip, {"tries": 0})],
)
async def test_misuse_is_named_before_any_call(server, schema, options):
    with pytest.raises(ConfigError):
        await extract(server.model("openai"), schema, "Plan it", **options)


UNSAFE = {
    "alias": (read_yaml, "a: &a [1, 1]\nb: [*a, *a]"),
    "tag": (read_yaml, "a: !!python/name:builtins.len"),
    "duplicate key": (read_yaml, "a: 1\na: 2"),
    "two documents": (read_yaml, "a: 1\n---\na: 2"),
    "two blocks": (read_yaml, "```\na: 1\n```\n```\na: 2\n```"),
    "NaN": (read_yaml, "a: .nan"),
    "cut off": (read_yaml, "a: [1, 2"),
    "deep": (read_yaml, "a: " + "[" * 50_000),
    "long": (read_yaml, "a: 1\n" * 30_000),
    "entity": (read_xml, '<!DOCTYPE answer [<!ENTITY e "x">]><answer><a>&e;</a></answer>'),
    "duplicate element": (read_xml, "<answer><a>1</a><a>2</a></answer>"),
    "two answers": (read_xml, "<answer><a>1</a></answer><answer><a>2</a></answer>"),
    "unclosed": (read_xml, "<answer><a>1</a>"),
    "attribute": (read_xml, '<answer><a unit="cents">1</a></answer>'),
    "mixed content": (read_xml, "<answer><a>1<b>2</b></a></answer>"),
    "deep elements": (read_xml, f"<answer>{'<a>' * 5000}{'</a>' * 5000}</answer>"),
}


@pytest.mark.parametrize(("read", "text"), UNSAFE.values(), ids=UNSAFE)
def test_unsafe_or_ambiguous_markup_is_refused(read, text):
    with pytest.raises(Refused):
        read(text, {"type": "object"})
