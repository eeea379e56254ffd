"""Scenario files, read and written. A slip is an error that gives its file and line.

They are YAML 1.2, so `yes` and `no` are text. Size, depth and what aliases expand to are bounded.
"""

import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from agent_runtime.core.errors import ConfigError
from agent_runtime.core.files import read_bytes, suggest
from agent_runtime.core.values import one_line
from agent_runtime.testing.steps import KINDS, Answer, Expect, Fault, Given, Scenario, Step

MAX_DEPTH = 80
SUFFIXES = (".yaml", ".yml")
SCHEMA_FILE = "scenario.schema.json"

Key = tuple[str | int, ...]

_MISREAD_IN_FLOW = re.compile(r'"[:?]\S|\\')
"""ruamel.yaml leaves such text unquoted between braces, and then cannot read it."""
_TAG = "tag:yaml.org,2002:"
_TYPED = {_TAG + name for name in ("int", "float", "bool", "null")}
_TEXT = {_TAG + name for name in ("str", "timestamp", "value", "merge")}
_PARTS: dict[str | int, type[BaseModel]] = {
    "expect": Expect,
    "fault": Fault,
    "given": Given,
    "<proposal>": Answer,
    **{f"<{name}>": kind for name, kind in KINDS.items()},
}
_ADVICE = {
    "string_type": "must be text. Put it in quotes",
    "string_too_short": "is empty",
    "too_short": "is empty",
    "model_type": "must be a mapping of `key: value`",
    "dict_type": "must be a mapping of `key: value`",
    "list_type": "must be a list, each item begun with `- `",
    "int_type": "must be a whole number",
    "timezone_aware": "needs a time and its zone, as in 2027-01-04T09:00:00Z",
    "bool_type": "must be true or false",
}


@dataclass(slots=True)
class ScenarioFile:
    path: Path
    scenario: Scenario
    lines: dict[Key, int]

    def where(self, *key: str | int) -> str:
        return f"{self.path}:{_line(self.lines, key)}"


def find(paths: Iterable[str | PathLike[str]]) -> list[Path]:
    """The files named, and every YAML file under the folders named."""
    found: list[Path] = []
    for path in map(Path, paths):
        inside = sorted(filter(is_yaml, path.rglob("*"))) if path.is_dir() else [path]
        found += inside
    return list(dict.fromkeys(found))


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def read(path: Path) -> ScenarioFile:
    data, lines = _parse(path)
    try:
        scenario = Scenario.model_validate(data)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is what helps.
        errors = sorted(error.errors(), key=lambda each: each["type"] == "missing")[:10]
        problems = [f"{path}:{_line(lines, e['loc'])}: {one_line(_explain(e))}" for e in errors]
        raise ConfigError("\n".join(problems)) from None
    file = ScenarioFile(path, scenario, lines)
    expects = [step.expect for step in scenario.steps if step.expect]
    if not (scenario.promises_only or any(each.model_fields_set for each in expects)):
        raise ConfigError(f"{file.where('steps')}: it expects nothing. Give a step an `expect`.")
    return file


def _parse(path: Path) -> tuple[Any, dict[Key, int]]:
    content = read_bytes(path)
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        root = yaml.compose(content)
    except MaxDepthExceededError:
        raise ConfigError(f"{path} is nested more than {MAX_DEPTH} levels deep.") from None
    except ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise ConfigError(f"{path}:{line}: {error.reason}. Save it as UTF-8 text.") from None
    except (YAMLError, AssertionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        parts = (getattr(error, "context", None), getattr(error, "problem", error))
        problem = one_line(", ".join(str(part) for part in parts if part))
        raise ConfigError(
            f"{path}:{mark.line + 1 if mark else 1}: this is not valid YAML: "
            f"{problem}. Indent with spaces, keep to one "
            "scenario a file, and put text that has a colon or begins with a sign in quotes."
        ) from None
    if root is None:
        raise ConfigError(f"{path}:1: it is empty. A scenario needs `user` and `steps`.")
    walk = _Walk(path, yaml, len(content))
    return walk.value(root, ()), walk.lines


class _Walk:
    """Turns nodes into JSON values, and notes the line of each."""

    def __init__(self, path: Path, yaml: YAML, size: int) -> None:
        self.path, self.yaml = path, yaml
        self.lines: dict[Key, int] = {}
        self.room = 200_000 + 20 * size
        """More than a file of this size can fill without aliases."""

    def error(self, node: Node, problem: str) -> ConfigError:
        return ConfigError(f"{self.path}:{node.start_mark.line + 1}: {one_line(problem)}")

    def value(self, node: Node, key: Key) -> Any:
        self.lines.setdefault(key, node.start_mark.line + 1)
        self.room -= 16 + len(node.value)
        if self.room < 0 or len(key) > MAX_DEPTH:
            raise self.error(node, "it expands to too much. Use fewer aliases, or split it.")
        if isinstance(node, ScalarNode):
            return self.scalar(node)
        if isinstance(node, MappingNode):
            return self.mapping(node, key)
        return [self.value(item, (*key, index)) for index, item in enumerate(node.value)]

    def scalar(self, node: ScalarNode) -> Any:
        end = node.end_mark
        after = end.buffer[end.pointer : end.pointer + 3]
        if not node.style and after[:2] == " #" and after[2:].isalnum():
            raise self.error(node, "YAML drops what follows ` #`. Put the text in quotes.")
        if node.tag in _TEXT:
            return node.value
        try:
            if node.tag in _TYPED:
                return self.yaml.constructor.construct_object(node)
        except (ValueError, KeyError, IndexError):
            pass
        raise self.error(node, "that value cannot be read. Put it in quotes, with no `!` tag.")

    def mapping(self, node: MappingNode, key: Key) -> dict[str, Any]:
        found: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for name, item in node.value:
            if not isinstance(name, ScalarNode):
                raise self.error(name, "a key must be plain text.")
            if name.value in found:
                raise self.error(name, f"{name.value!r} is there twice. Is a `- ` missing?")
            if node.flow_style and item.value == "" and not item.style:
                raise self.error(name, f"{name.value!r} has no value. Quote text with a comma.")
            self.lines[*key, name.value] = name.start_mark.line + 1
            value = self.value(item, (*key, name.value))
            if name.tag == _TAG + "merge" and isinstance(value, dict):
                merged |= value
            else:
                found[name.value] = value
        return merged | found


def _line(lines: dict[Key, int], key: Key) -> int:
    # A union's tag and the index of a list that was written as its one item are not in the file.
    reached: Key = ()
    for part in key:
        if (*reached, part) in lines:
            reached = (*reached, part)
    return lines[reached]


def _explain(error: ErrorDetails) -> str:
    key, kind = error["loc"], error["type"]
    names = [part for part in key if isinstance(part, str) and not part.startswith("<")]
    name = repr(names[-1]) if names else "the file"
    if kind == "extra_forbidden":
        part = next((_PARTS[each] for each in reversed(key[:-1]) if each in _PARTS), Scenario)
        return f"unknown key {name}. {_place(str(key[-1]), part)}"
    if kind == "missing":
        return f"{name} is missing. Add it."
    if kind in ("enum", "literal_error"):
        choices = str(error["ctx"]["expected"]).split("'")[1::2]
        return f"{name} cannot be {error['input']!r:.80}. {suggest(str(error['input']), choices)}"
    if kind in _ADVICE:
        return f"{name} {'is empty' if error['input'] is None else _ADVICE[kind]}."
    message = error["msg"].removeprefix("Value error, ")
    about = "" if names == ["steps"] else f"{name}: "
    return f"{about}{message}{'' if message[-1] in '.?' else '.'}"


def _place(name: str, part: type[BaseModel]) -> str:
    if issubclass(part, Step) and name in Expect.model_fields:
        return "Indent it under `expect`."
    advice = suggest(name, list(part.model_fields))
    if part is Answer and not advice.startswith("Did"):
        return f"{advice} A tool goes under `calls`."
    return advice


def render(scenario: Scenario) -> str:
    """The text of a file that reads back as this scenario."""
    data = scenario.model_dump(exclude_unset=True)
    data |= {"start": scenario.start.isoformat()} if scenario.start else {}
    data["steps"] = [dict(_in_order(step)) for step in data["steps"]]
    yaml, text = YAML(), io.StringIO()
    yaml.width = 1_000_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda representer, _: representer.represent_scalar(_TAG + "null", "null")
    )
    yaml.dump(_styled(json.loads(json.dumps(data)), 0), text)
    return text.getvalue()


def _in_order(step: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    last = ["model", "given", "fault", "expect"]
    for name in sorted(step, key=lambda n: -1 if n in KINDS else n in last and 1 + last.index(n)):
        value = step[name]
        for part in value if name == "model" else [value] if name == "expect" else ():
            for key in ("calls", "plan"):
                if isinstance(part, dict) and len(part.get(key, ())) == 1:
                    part[key] = part[key][0]
        yield name, value[0] if name == "fault" and len(value) == 1 else value


def _styled(value: Any, depth: int, in_list: bool = False) -> Any:
    """Inside a step, a short mapping goes on one line, unless it is an item of a list."""
    if isinstance(value, list):
        return [_styled(item, depth + 1, in_list=True) for item in value]
    if not isinstance(value, dict):
        return value
    styled = CommentedMap((name, _styled(item, depth + 1)) for name, item in value.items())
    text = json.dumps(value, ensure_ascii=False)
    nested = text.count("{") + text.count("[") - 1
    short = len(text) < 72 and nested <= (len(value) == 1) and not _MISREAD_IN_FLOW.search(text)
    if depth > 2 and short and not in_list:
        styled.fa.set_flow_style()
    return styled


def json_schema() -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(schema | Scenario.model_json_schema(), indent=2) + "\n"
