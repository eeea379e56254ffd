"""Look into a JSON Schema, and describe one in few tokens for a prompt."""

import json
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
_NOT_SHOWN = {"$defs", "definitions", "$schema", "title", "discriminator"}
_SHAPE = {"type", "enum", "anyOf", "description", "items", "prefixItems"}
_SHAPE |= {"properties", "required", "additionalProperties"}


def resolve(reference: str, root: Schema) -> Any:
    """What a `$ref` points to. One that leads outside the schema allows anything."""
    node: Any = root if reference.startswith("#") else {}
    for step in reference.split("/")[1:]:
        node = node.get(step, {}) if isinstance(node, dict) else {}
    return node


def branches(schemas: Iterable[Any], root: Schema) -> list[Schema]:
    """The alternatives that these schemas allow, with references followed and unions opened."""
    found: list[Schema] = []
    seen, waiting = set(), list(schemas)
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


def members(options: Iterable[Schema], key: str) -> list[Any]:
    """The schemas of one property in each alternative that is an object."""
    return [
        option.get("properties", {}).get(key, option.get("additionalProperties", True))
        for option in options
        if "object" in kinds([option])
    ]


def items(options: Iterable[Schema], index: int) -> list[Any]:
    """The schemas of one element in each alternative that is an array."""
    return [
        leading[index]
        if index < len(leading := option.get("prefixItems", ()))
        else option.get("items", True)
        for option in options
        if "array" in kinds([option])
    ]


def inline(node: Any, root: Schema | None = None, inside: tuple[str, ...] = ()) -> Schema:
    """A copy without references, in which every union is an `anyOf` and every constant an `enum`.

    Where a schema contains itself, the inner one allows anything and says what is meant.
    """
    if not isinstance(node, dict):
        return {}
    root = root or node
    if reference := node.get("$ref"):
        if reference in inside:
            return {"description": f"another {reference.rpartition('/')[2]}, as around it"}
        rest = {key: value for key, value in node.items() if key != "$ref"}
        return inline(resolve(reference, root) | rest, root, (*inside, reference))
    flat = {key: value for key, value in node.items() if key not in _NOT_SHOWN}
    if "oneOf" in flat:
        flat["anyOf"] = flat.pop("oneOf")
    if "const" in flat:
        flat["enum"] = [flat.pop("const")]
    if isinstance(flat.get("type"), list) and "enum" not in flat:
        said = {key: flat.pop(key) for key in ("description", "default") if key in flat}
        flat = said | {
            "anyOf": [{"type": k} if k == "null" else flat | {"type": k} for k in flat["type"]]
        }
    for key, value in flat.items():
        if key == "properties":
            flat[key] = {name: inline(inner, root, inside) for name, inner in value.items()}
        elif key in ("anyOf", "allOf", "prefixItems"):
            flat[key] = [inline(inner, root, inside) for inner in value]
        elif key in ("items", "additionalProperties", "propertyNames") and isinstance(value, dict):
            flat[key] = inline(value, root, inside)
    return flat


def remarks(node: Schema) -> str:
    """The description of an inlined schema, and in words all that it demands beyond its shape."""
    demands = [
        f"{key} {json.dumps(value, ensure_ascii=False)}"
        for key, value in node.items()
        if key not in _SHAPE and value not in (None, "", [], {})
    ]
    return "; ".join(filter(None, [node.get("description"), *demands]))


def sketch(node: Schema) -> str:
    """An inlined schema as `{"id": string, "note"?: string /* remarks */}`."""
    if "enum" in node:
        shape = "|".join(json.dumps(value, ensure_ascii=False) for value in node["enum"])
    elif "properties" in node:
        required = node.get("required", ())
        fields = [
            f'"{name}"{"" if name in required else "?"}: {sketch(inner)}'
            for name, inner in node["properties"].items()
        ]
        shape = f"{{{', '.join(fields)}}}"
    elif "anyOf" in node:
        shape = "|".join(map(sketch, node["anyOf"]))
    elif "prefixItems" in node:
        shape = f"[{', '.join(map(sketch, node['prefixItems']))}]"
    elif node.get("type") == "array":
        shape = f"[{sketch(node.get('items', {}))}, ...]"
    elif isinstance(values := node.get("additionalProperties"), dict):
        shape = f"{{any key: {sketch(values)}}}"
    else:
        shape = node.get("type", "any")
    said = " ".join(remarks(node).split())
    return f"{shape} /* {said} */" if said else shape
