"""The reader returns the object that the model wrote, or refuses."""

import contextlib
import json
from datetime import date
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from pydantic import BaseModel, ConfigDict, Field

from agent_runtime.core.proposals import Refused
from agent_runtime.models.markup import read_xml, read_yaml
from agent_runtime.models.reading import drop_nulls, read_object, validate
from agent_runtime.models.schemas import inline
from agent_runtime.models.strict import ANTHROPIC, OPENAI, PERMISSIVE, Strict

PIECES = [
    *'{}[]",:\\ \n-',
    "{}",
    '{"a":1}',
    "<think>",
    "</think>",
    "```",
    "é",
    "😀",
    "1e999",
    "NaN",
]
texts = st.lists(st.sampled_from(PIECES), max_size=4).map("".join) | st.text(max_size=4)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
WRAPPINGS = [
    "@",
    "\ufeff @\r\n",
    "```json\n@\n```",
    "```\n@",
    "{name} asked for @",
    'Sure [see "this"], with {name} filled in: @ Anything else?',
    '<think>Perhaps {"draft": true}, or {</think>@',
    "Let me see.</think>\n@",
    "@\nOnce more: @",
]


@settings(max_examples=60)
@given(st.dictionaries(texts, values, max_size=4), st.sampled_from([None, 2]), st.booleans())
def test_any_object_in_any_wrapping_cut_anywhere_is_itself_or_refused(value, indent, escape):
    written = json.dumps(value, indent=indent, ensure_ascii=escape)
    for text in [json.dumps(written), *(wrap.replace("@", written) for wrap in WRAPPINGS)]:
        assert json.dumps(read_object(text)) == json.dumps(value)
        for end in range(len(text)):
            with contextlib.suppress(Refused):
                assert read_object(text[:end]) == value


MARKUP = [
    "<answer>",
    "</answer>",
    "<a>",
    "</a>",
    "&a ",
    "*a",
    "!!",
    "a: ",
    "? ",
    "%YAML 1.3\n---\n",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from([*PIECES, *MARKUP, '"\\ud800"', '"\\U99999999"', "\ud800", "\0"])))
def test_any_text_is_refused_or_gives_storable_json(pieces):
    for read in (read_object, lambda t: read_yaml(t, {}), lambda t: read_xml(t, {})):
        with contextlib.suppress(Refused):
            json.dumps(read("".join(pieces)), allow_nan=False, ensure_ascii=False).encode()


REFUSED = {
    "nothing": "",
    "duplicate key": '{"a": {"b": 1, "b": 1}}',
    "NaN": '{"a": NaN}',
    "infinity": '{"a": -Infinity}',
    "overflow": '{"a": 1e999}',
    "long number": '{"a": ' + "9" * 5000 + "}",
    "surrogate": '{"a": "\\uD800"}',
    "raw surrogate": '{"a": "\ud800"}',
    "two objects": '{"a": 1} or {"a": true}',
    "second one cut off": '{"a": 1} No: {"a": 2',
    "closed early": '{"a": 1}, "b": 2}',
    "in a list": 'Here: [{"a": 1}]',
    "in bad JSON": "{'a': {\"b\": 1}}",
    "only thought": '<think>{"a": 1}',
    "deep": '{"a":' * 65 + "1" + "}" * 65,
    "very deep": '{"a":' + "[" * 500_000,
    "long": '{"a": "' + "x" * 1_000_000 + '"}',
    "many objects": "{}" * 400_000,
    "many openings": "<think>" * 100_000,
    "many brackets": "[ " * 400_000,
}


@pytest.mark.parametrize("text", REFUSED.values(), ids=REFUSED)
def test_what_would_need_a_guess_is_refused(text):
    with pytest.raises(Refused):
        read_object(text)


class Cat(BaseModel):
    kind: Literal["cat"]
    name: str | None = "Tom"


class Dog(BaseModel):
    kind: Literal["dog"]
    name: str = "Rex"


class Home(BaseModel):
    model_config = ConfigDict(strict=True)

    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]]
    since: date | None = None
    note: str = ""
    size: Literal[1, "big", None] = 1


def test_packed_json_and_null_for_not_given_are_taken():
    pets = json.dumps([{"kind": "cat", "name": None}, json.dumps({"kind": "dog", "name": None})])
    home = validate(Home, {"pets": pets, "since": "2027-01-02", "note": "[1]"})
    assert [pet.name for pet in home.pets] == [None, "Rex"]
    assert (home.since, home.note) == (date(2027, 1, 2), "[1]")


@pytest.mark.parametrize("pets", [None, '[{"kind": "cat"}', "[] []", [{"kind": "cat", "name": 4}]])
def test_invalid_data_is_refused(pets):
    with pytest.raises(Refused):
        validate(Home, {"pets": pets})


def test_only_nulls_that_mean_not_given_are_dropped():
    kept = {"pets": None, "since": None, "unknown": None}
    assert drop_nulls(Home.model_json_schema(), kept | {"note": None}) == kept


@pytest.mark.parametrize("dialect", [OPENAI, ANTHROPIC, PERMISSIVE])
def test_whatever_a_strict_schema_allows_is_valid(dialect):
    @settings(max_examples=25)
    @given(from_schema(Strict(dialect).convert(inline(Home.model_json_schema()), answer=True)))
    def holds(data):
        assert len(validate(Home, data).pets) == len(data["pets"])

    holds()


def test_a_schema_that_contains_itself_is_strict_only_where_values_may_be_open():
    class Tree(BaseModel):
        children: list["Tree"]

    flat = inline(Tree.model_json_schema())
    assert Strict(OPENAI).convert(flat) is None
    assert Strict(PERMISSIVE).convert(flat)["required"] == ["children"]
