"""What each provider rejects in a request, from its SDK's types and its documentation."""

import json
import re
from itertools import pairwise

from jsonschema import Draft202012Validator

from tests.models.wires import SIGNATURE


def check(provider, body):
    assert not {"temperature", "top_p", "top_k", "stop", "tool_choice"} & body.keys()
    {"openai": _responses, "anthropic": _anthropic, "gemini": _gemini}.get(provider, _chat)(
        provider, body
    )


def nodes(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for node in inner + ([schema["items"]] if "items" in schema else []):
        yield from nodes(node)


def _strict(schema, *, all_required):
    Draft202012Validator.check_schema(schema)
    assert schema["type"] == "object"
    for node in nodes(schema):
        assert "type" in node or "anyOf" in node
        assert not {"oneOf", "allOf", "default", "minimum", "maxLength", "$ref"} & node.keys()
        if node.get("type") == "object":
            assert node["additionalProperties"] is False
            assert not all_required or set(node["required"]) == set(node["properties"])


def _chat(provider, body):
    messages, tools = body["messages"], [tool["function"] for tool in body.get("tools", ())]
    answer = body.get("response_format", {})
    assert messages[-1]["role"] in ("user", "tool")
    assert all(message["role"] != "system" for message in messages[1:])
    assert not body.get("stream") or body["stream_options"] == {"include_usage": True}
    owed = []
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] == owed.pop(0)
            continue
        assert not owed
        for call in message.get("tool_calls", ()):
            owed.append(call["id"])
            assert 0 < len(call["id"]) <= 40
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
        demanded = provider == "deepseek" and message["role"] == "assistant"
        assert ("reasoning_content" in message) == demanded
    assert not owed
    if answer.get("type") == "json_object":
        assert "json" in json.dumps(messages).lower()
    if provider == "openai-chat":
        assert "max_tokens" not in body
        assert not tools or body["reasoning_effort"] == "none"
        for schema in [tool["parameters"] for tool in tools if tool["strict"]]:
            _strict(schema, all_required=True)
        if "json_schema" in answer:
            _strict(answer["json_schema"]["schema"], all_required=True)
    else:
        assert "max_completion_tokens" not in body
    if provider == "deepseek":
        assert "json_schema" not in answer
    if provider == "openai-compatible":
        assert not (tools and answer), "the grammar would rule out every call"
        assert all(a["role"] != b["role"] or a["role"] == "tool" for a, b in pairwise(messages))


def _responses(_, body):
    assert body["store"] is False
    assert body["max_output_tokens"] >= 16
    items = body["input"]
    for item, following in pairwise([*items, {}]):
        if item.get("type") == "reasoning":
            assert item["encrypted_content"] == SIGNATURE
            assert following.get("type") in ("message", "function_call") and following["id"]
    called, answered = (
        [item["call_id"] for item in items if item.get("type") == kind]
        for kind in ("function_call", "function_call_output")
    )
    assert called == answered and len(set(called)) == len(called)
    for tool in body.get("tools", ()):
        if tool["strict"]:
            _strict(tool["parameters"], all_required=True)
    answer = body.get("text", {}).get("format", {})
    if answer.get("type") == "json_schema":
        assert answer["name"] and answer["strict"]
        _strict(answer["schema"], all_required=True)
    elif answer:
        assert "json" in json.dumps(items).lower()


def _anthropic(_, body):
    messages = body["messages"]
    assert body["max_tokens"] > 0
    assert [m["role"] for m in messages] == ["user", "assistant"] * (len(messages) // 2) + ["user"]
    owed, ids = [], []
    for message in messages:
        blocks = message["content"]
        assert blocks
        assert [block.get("tool_use_id") for block in blocks[: len(owed)]] == owed
        assert sum(block["type"] == "tool_result" for block in blocks) == len(owed)
        owed = [block["id"] for block in blocks if block["type"] == "tool_use"]
        ids += owed
        for block in blocks:
            assert block["type"] != "text" or block["text"].strip()
            assert block["type"] != "thinking" or block["signature"] == SIGNATURE
            assert block["type"] != "tool_use" or block.keys() == {"type", "id", "name", "input"}
    assert len(set(ids)) == len(ids) and all(re.fullmatch(r"[\w-]+", one) for one in ids)
    schemas = [tool["input_schema"] for tool in body.get("tools", ()) if tool.get("strict")]
    assert len(schemas) <= 20
    if "output_config" in body:
        schemas.append(body["output_config"]["format"]["schema"])
    for schema in schemas:
        _strict(schema, all_required=False)
    every = [node for schema in schemas for node in nodes(schema)]
    assert sum("anyOf" in node for node in every) <= 16
    assert sum(len(n["properties"]) - len(n["required"]) for n in every if "properties" in n) <= 24


def _gemini(_, body):
    contents, config = body["contents"], body["generationConfig"]
    assert contents[0]["role"] == contents[-1]["role"] == "user"
    owed = []
    for content in contents:
        parts = content["parts"]
        assert parts and all(part.get("text") != "" or "thoughtSignature" in part for part in parts)
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        assert [(result["name"], result.get("id")) for result in results] == owed
        calls = [part for part in parts if "functionCall" in part]
        owed = [(call["functionCall"]["name"], call["functionCall"].get("id")) for call in calls]
        if calls:
            assert calls[0]["thoughtSignature"] in (SIGNATURE, "skip_thought_signature_validator")
    if "responseJsonSchema" in config:
        assert config["responseMimeType"] == "application/json"
        assert not any({"const", "pattern"} & n.keys() for n in nodes(config["responseJsonSchema"]))
