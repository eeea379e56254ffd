"""Read a model's YAML or XML into JSON data, by the same rule as for JSON: never a guess.

Neither format marks its types, so the schema says whether `007` is a string or a number. Nothing
is constructed or expanded: aliases, tags, entities and document types are refused.
"""

import json
import math
import re
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import fromstring
from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from agent_runtime.core.proposals import Refused
from agent_runtime.models.reading import MAX_DEPTH, THINK, TOO_DEEP, unique
from agent_runtime.models.schemas import Schema, branches, items, kinds, members

MAX_CHARACTERS = 100_000

_THOUGHT = re.compile(rf"\s*+<({THINK})>(?:.*?(</\1>)|.*)", re.IGNORECASE | re.DOTALL)
_FENCE = re.compile(r"^```.*\n?", re.MULTILINE)
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,300})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.?(inf|infinity|nan)", re.IGNORECASE)


def read_yaml(text: str, schema: Schema) -> Any:
    text = _answer(text)
    blocks = set(_FENCE.split(text)[1::2]) or {text}
    if len(blocks) > 1:
        raise Refused("The answer must hold one YAML document.")
    try:
        stream = YAML(typ="safe", pure=True).parse(blocks.pop())
        documents = [
            _from_yaml(next(stream), stream, [schema], schema, 0)
            for event in stream
            if isinstance(event, events.DocumentStartEvent)
        ]
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise Refused(f"The YAML is invalid{where}. Put quotes around text.") from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise Refused("The answer must be one YAML mapping.")
    return documents[0]


def _from_yaml(
    event: Any, stream: Iterator[Any], schemas: list[Any], root: Schema, depth: int
) -> Any:
    if isinstance(event, events.AliasEvent) or event.tag:
        raise Refused("Write the YAML without aliases and tags.")
    options = branches(schemas, root)
    if isinstance(event, events.ScalarEvent):
        _encodable(event.value)
        if event.style:
            return event.value
        return (
            None
            if event.value in ("", "~", "null", "Null", "NULL")
            else _scalar(event.value, options)
        )
    if depth >= MAX_DEPTH:
        raise Refused(TOO_DEEP)
    found: list[Any] = []
    listed = isinstance(event, events.SequenceStartEvent)
    while not isinstance(inner := next(stream), events.CollectionEndEvent):
        if listed:
            found.append(_from_yaml(inner, stream, items(options, len(found)), root, depth + 1))
        elif isinstance(inner, events.ScalarEvent):
            key = _encodable(inner.value)
            value = _from_yaml(next(stream), stream, members(options, key), root, depth + 1)
            found.append((key, value))
        else:
            raise Refused("Every key must be plain text.")
    return found if listed else unique(found)


def read_xml(text: str, schema: Schema) -> Any:
    text = _answer(text)
    start, end = text.find("<answer"), text.rfind("</answer>")
    if not 0 <= start < end:
        raise Refused("The answer must be one whole <answer> element.")
    try:
        element = fromstring(text[start:end] + "</answer>", forbid_dtd=True)
    except ParseError as error:
        raise Refused(f"The XML is invalid: {error}.") from None
    return _from_xml(element, [schema], schema, 0)


def _from_xml(element: Element, schemas: list[Any], root: Schema, depth: int) -> Any:
    if element.get("null") == "true":
        return None
    if element.attrib.keys() - {"key", "null"}:
        raise Refused("Write values as elements, not as attributes.")
    options = branches(schemas, root)
    wanted, text = kinds(options), (element.text or "").strip()
    if not len(element) and (text or "string" in wanted or not wanted & {"array", "object"}):
        return _scalar(text, options) if text or "string" in wanted else None
    if depth >= MAX_DEPTH:
        raise Refused(TOO_DEEP)
    if text or any((child.tail or "").strip() for child in element):
        raise Refused("An element holds both text and elements. Write < as &lt;.")
    all_items = all(child.tag == "item" and "key" not in child.attrib for child in element)
    if "array" in wanted and (all_items or "object" not in wanted):
        if len({child.tag for child in element}) > 1:
            raise Refused("Write each entry of a list as an <item>.")
        return [_from_xml(c, items(options, n), root, depth + 1) for n, c in enumerate(element)]
    keyed = [(child.get("key", child.tag), child) for child in element]
    return unique([(key, _from_xml(c, members(options, key), root, depth + 1)) for key, c in keyed])


def _answer(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise Refused(f"The answer is longer than {MAX_CHARACTERS} characters.")
    if thought := _THOUGHT.match(_encodable(text)):
        if not thought[2]:
            raise Refused("The answer ends inside its reasoning.")
        return text[thought.end() :]
    return text


def _encodable(text: str) -> str:
    if re.search("[\ud800-\udfff]", text):
        raise Refused("A string holds half of a surrogate pair.")
    return text


def _scalar(text: str, options: list[Schema]) -> Any:
    wanted = kinds(options)
    if "boolean" in wanted and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if text == "null" and "string" not in wanted:
        return None
    if not wanted & {"integer", "number"}:
        return text
    value = json.loads(text) if _NUMBER.fullmatch(text) else text
    if _NOT_FINITE.fullmatch(text) or (isinstance(value, float) and not math.isfinite(value)):
        raise Refused("Numbers must be finite.")
    return value
