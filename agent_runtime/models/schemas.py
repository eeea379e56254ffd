"""Look into a JSON Schema, and turn it into the strict form that providers can enforce."""

from collections.abc import Iterable
from typing import Any

Schema = dict[str, Any]

_KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def resolve(reference: str, root: Schema) -> Any:
    """What a `$ref` points to. One that leads outside the schema allows anything."""
    node: Any = root if reference.startswith("#") else {}
    for step in reference.split("/")[1:]:
        node = node.get(step, {}) if isinstance(node, dict) else {}
    return node


def branches(schemas: Iterable[Any], root: Schema) -> list[Schema]:
    """The alternatives that these schemas allow, with references followed and unions opened."""
    found, seen, waiting = [], set(), list(schemas)
    for node in waiting:
        if node is False or id(node) in seen:
            continue
        seen.add(id(node))
        if not isinstance(node, dict):
            found.append({})
        elif "$ref" in node:
            waiting.append(resolve(node["$ref"], root))
        elif "properties" not in node and (union := node.get("anyOf") or node.get("oneOf")):
            waiting += union
        else:
            found.append(node)
    return found


def kinds(options: Iterable[Schema]) -> set[str]:
    """The JSON types that these alternatives allow."""
    found: set[str] = set()
    for option in options:
        if kind := option.get("type"):
            found.update([kind] if isinstance(kind, str) else kind)
        elif "const" in option or "enum" in option:
            found.update(_KINDS[type(v)] for v in option.get("enum") or [option.get("const")])
        else:
            found.update(_KINDS.values())
    return found
