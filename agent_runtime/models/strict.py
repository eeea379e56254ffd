"""Turn a JSON Schema into the strict form that a provider enforces while it generates.

Only the shape is enforced there. Bounds and patterns become words and are checked afterwards: a
decoder that is held to `maximum: 100` turns a model's 5000 into 50, and nothing would notice.
"""

import math
from collections import Counter
from dataclasses import dataclass

from agent_runtime.models.schemas import Schema, kinds, remarks


@dataclass(frozen=True, slots=True)
class Dialect:
    """What a provider's strict mode takes."""

    open_values: bool = False
    """Objects with keys of any name, and values of any type."""
    all_required: bool = False
    depth: float = math.inf
    properties: float = math.inf
    enum_values: float = math.inf
    unions: float = math.inf
    optionals: float = math.inf
    schemas: float = math.inf
    limits_per_request: bool = False


OPENAI = Dialect(all_required=True, depth=10, properties=5000, enum_values=1000)
# Twenty tools and the answer.
ANTHROPIC = Dialect(unions=16, optionals=24, schemas=21, limits_per_request=True)
PERMISSIVE = Dialect(open_values=True)


class _Unsupported(Exception):
    pass


class Strict:
    """Converts the schemas of one request, and counts them against the provider's limits."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        # The answer's place is kept, whether or not it is strict.
        self._spent = Counter(schemas=1)

    def convert(self, schema: Schema, *, answer: bool = False) -> Schema | None:
        """The strict form of an inlined schema, or None if the provider cannot take it."""
        counts = Counter(schemas=0 if answer else 1)
        if self._dialect.limits_per_request:
            counts += self._spent
        try:
            # Decoders write required properties first, and an answer must keep its order.
            strict = self._node(schema, counts, depth=0, require_all=answer)
        except _Unsupported:
            return None
        if strict.get("type") != "object" or any(
            count > getattr(self._dialect, limit) for limit, count in counts.items()
        ):
            return None
        self._spent = counts
        return strict

    def _node(
        self, node: Schema, counts: Counter[str], depth: int, require_all: bool = False
    ) -> Schema:
        strict: Schema = {"type": node["type"]} if "type" in node else {}
        if "enum" in node:
            counts["enum_values"] += len(node["enum"])
            types = sorted(kinds([node]))
            counts["unions"] += len(types) > 1
            each = [{"type": kind, "enum": _of_kind(node["enum"], kind)} for kind in types]
            each = [{"type": "null"} if one["type"] == "null" else one for one in each]
            strict = each[0] if len(each) == 1 else {"anyOf": each}
        elif node.get("type") == "object" or "properties" in node:
            strict = self._object(node, counts, depth + 1, require_all)
        elif "anyOf" in node:
            counts["unions"] += 1
            strict = {"anyOf": [self._node(inner, counts, depth) for inner in node["anyOf"]]}
        elif node.get("type") == "array":
            item = {"anyOf": node["prefixItems"]} if "prefixItems" in node else node.get("items")
            strict["items"] = self._node(item or {}, counts, depth)
        elif node.get("format") in ("date", "date-time", "uuid"):
            strict["format"] = node["format"]
        elif not strict and not self._dialect.open_values:
            raise _Unsupported
        return strict | {"description": said} if (said := remarks(node)) else strict

    def _object(self, node: Schema, counts: Counter[str], depth: int, require_all: bool) -> Schema:
        others = node.get("additionalProperties", "properties" not in node)
        if depth > self._dialect.depth or not (others is False or self._dialect.open_values):
            raise _Unsupported
        properties, required = {}, []
        for name, inner in node.get("properties", {}).items():
            counts["properties"] += 1
            if name in node.get("required", ()):
                required.append(name)
            elif require_all or self._dialect.all_required:
                required.append(name)
                inner = _nullable(inner)
            else:
                counts["optionals"] += 1
            properties[name] = self._node(inner, counts, depth)
        if isinstance(others, dict):
            others = self._node(others, counts, depth)
        return {
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": others,
        }


def _of_kind(values: list[object], kind: str) -> list[object]:
    wanted = {kind, "integer"} if kind == "number" else {kind}
    return [value for value in values if kinds([{"const": value}]) <= wanted]


def _nullable(node: Schema) -> Schema:
    options = node.get("anyOf", [node])
    if "null" in kinds(options):
        return node
    return (node if "anyOf" in node else {}) | {"anyOf": [*options, {"type": "null"}]}
