"""A real model behind llama.cpp. Set LOCAL_MODEL_URL to its address, ending in /v1."""

import asyncio
import os

import httpx2
import pytest
from pydantic import BaseModel

from agent_runtime.core.errors import ContextOverflow
from agent_runtime.models.base import ChatMessage, Request, ToolSpec
from agent_runtime.models.extract import extract
from agent_runtime.models.reading import read_object
from agent_runtime.models.registry import get_model
from tests.models.conftest import Heard

URL = os.environ.get("LOCAL_MODEL_URL", "")
pytestmark = pytest.mark.skipif(not URL, reason="set LOCAL_MODEL_URL to a llama.cpp server")


class City(BaseModel):
    city: str


class Reply(BaseModel):
    reply: str


TOOLS = [ToolSpec("get_weather", "Get the weather in a city.", City.model_json_schema())]


@pytest.fixture
def model():
    return get_model("openai-compatible:local", base_url=URL)


def ask(text, **options):
    return Request("", [ChatMessage("user", text)], **options)


async def test_a_schema_is_enforced(model):
    class Person(BaseModel):
        name: str
        age: int
        home: City

    person = await extract(model, Person, "Mia is 31 and lives in Oslo.", tries=1)
    assert (person.name, person.age, person.home.city) == ("Mia", 31, "Oslo")


async def test_a_native_tool_call(model):
    response = await model.generate(ask("Use the tool to get the weather in Oslo.", tools=TOOLS))
    assert [(c.name, read_object(c.arguments)) for c in response.calls] == [
        ("get_weather", {"city": "Oslo"})
    ]


async def test_a_tool_call_inside_a_streamed_schema(model):
    heard = Heard()
    request = ask("What is the weather in Oslo?", tools=TOOLS, schema=Reply.model_json_schema())
    response = await model.generate(request, heard)
    assert read_object(heard.text)["calls"] == [{"tool": "get_weather", "args": {"city": "Oslo"}}]
    assert heard.text == response.text and len(heard.pieces) > 5


async def test_overflow_is_recognised(model):
    with pytest.raises(ContextOverflow):
        await model.generate(ask("many words " * 100_000))


async def test_a_disconnect_stops_the_generation(model):
    numbers = {"type": "array", "items": {"type": "integer"}}
    # Two hundred required fields, so that the model cannot stop early by itself.
    fields = {f"n{n}": numbers for n in range(200)}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    model.shows_schema = True
    started = asyncio.Event()

    async def listen(_):
        started.set()

    async with httpx2.AsyncClient(base_url=URL.removesuffix("/v1"), timeout=60) as http:

        async def busy():
            return {
                s["id_task"]: s for s in (await http.get("/slots")).json() if s["is_processing"]
            }

        task = asyncio.create_task(model.generate(ask("Count.", schema=schema), listen))
        await started.wait()
        (mine,) = await busy()
        task.cancel()
        while slot := (await busy()).get(mine):
            assert slot["next_token"][0]["n_decoded"] < 100
            await asyncio.sleep(0.05)
