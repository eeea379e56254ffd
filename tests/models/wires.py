"""One answer in each provider's format: whole, as stream events, and that stream's error event.

Every answer reasons first, and uses 100 input tokens (40 of them cached) and 20 output tokens.
"""

import json

SIGNATURE = "c2lnbmVkLXRob3VnaHRz"
STOPS = {
    "done": ("stop", "completed", "end_turn", "STOP"),
    "truncated": ("length", "max_output_tokens", "max_tokens", "MAX_TOKENS"),
    "refused": ("content_filter", "content_filter", "refusal", "SAFETY"),
    "failed": ("aborted", "steered", "schema_enforcement_failed", "MALFORMED_FUNCTION_CALL"),
}


def render(provider, said, serial):
    calls = [(f"id_{serial}_{n}", name, args) for n, (name, args) in enumerate(said.calls)]
    wire = {"openai": _responses, "anthropic": _anthropic, "gemini": _gemini}.get(provider, _chat)
    return wire(said.text, calls, STOPS[said.stop])


def _pieces(text):
    return [text[at : at + 7] for at in range(0, len(text), 7)]


def _chat(text, calls, stops):
    reason = "tool_calls" if calls and stops[0] == "stop" else stops[0]
    usage = {"prompt_tokens": 100, "completion_tokens": 20}
    usage["prompt_tokens_details"] = {"cached_tokens": 40}
    deltas = [{"reasoning_content": SIGNATURE}] + [{"content": piece} for piece in _pieces(text)]
    message = {"role": "assistant", "content": text or None, "reasoning_content": SIGNATURE}
    for index, (call_id, name, args) in enumerate(calls):
        start = {"id": call_id, "type": "function", "function": {"name": name}}
        function = {"name": name, "arguments": json.dumps(args)}
        message.setdefault("tool_calls", []).append(start | {"function": function})
        parts = [start] + [{"function": {"arguments": p}} for p in _pieces(json.dumps(args))]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events += [{"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}]
    events += [{"choices": [], "usage": usage}]
    whole = {"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage}
    return whole, events, {"error": {"type": "server_error", "message": "Try again."}}


def _responses(text, calls, stops):
    output = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}]
    if text:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        output += [{"type": "message", "id": "msg_1", "role": "assistant", "content": content}]
    for call_id, name, args in calls:
        call = {"call_id": call_id, "name": name, "arguments": json.dumps(args)}
        output += [{"type": "function_call", "id": f"fc_{call_id}", **call}]
    usage = {"input_tokens": 100, "output_tokens": 20}
    usage["input_tokens_details"] = {"cached_tokens": 40}
    whole = {"status": "completed", "output": output, "usage": usage}
    if stops[1] != "completed":
        whole |= {"status": "incomplete", "incomplete_details": {"reason": stops[1]}}
    events = [{"type": "response.output_text.delta", "delta": piece} for piece in _pieces(text)]
    events += [{"type": "response.output_item.done", "item": item} for item in output]
    events += [{"type": f"response.{whole['status']}", "response": whole}]
    return whole, events, {"type": "error", "code": "server_error", "message": "Try again."}


def _anthropic(text, calls, stops):
    reason = "tool_use" if calls and stops[2] == "end_turn" else stops[2]
    usage = {"input_tokens": 50, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 10}
    thought = {"type": "thinking", "thinking": "", "signature": SIGNATURE}
    blocks = [(thought, {"signature": ""}, "signature", "signature", SIGNATURE)]
    if text:
        blocks += [({"type": "text", "text": text}, {"text": ""}, "text", "text", text)]
    for call_id, name, args in calls:
        call = {"type": "tool_use", "id": call_id, "name": name, "input": args}
        blocks += [(call, {"input": {}}, "input_json", "partial_json", json.dumps(args))]
    events = [{"type": "message_start", "message": {"usage": usage | {"output_tokens": 1}}}]
    for index, (block, empty, kind, key, value) in enumerate(blocks):
        at = {"index": index}
        events += [{"type": "content_block_start", "content_block": block | empty, **at}]
        deltas = [{"type": f"{kind}_delta", key: piece} for piece in _pieces(value)]
        events += [{"type": "content_block_delta", "delta": delta, **at} for delta in deltas]
        events += [{"type": "content_block_stop", **at}]
    stopped = {"stop_reason": reason}
    events += [{"type": "message_delta", "delta": stopped, "usage": {"output_tokens": 20}}]
    events += [{"type": "message_stop"}]
    whole = {"content": [b[0] for b in blocks], "usage": usage | {"output_tokens": 20}, **stopped}
    return whole, events, {"type": "error", "error": {"type": "overloaded_error"}}


def _gemini(text, calls, stops):
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 40}
    usage |= {"candidatesTokenCount": 15, "thoughtsTokenCount": 5}
    called = [{"functionCall": {"name": name, "args": args}} for _, name, args in calls]
    called = called or [{"text": ""}]
    called[0]["thoughtSignature"] = SIGNATURE
    parts = [{"text": "Hm.", "thought": True}, *({"text": p} for p in _pieces(text)), *called]

    def chunk(parts, **more):
        candidate = {"content": {"role": "model", "parts": parts}, **more}
        return {"candidates": [candidate], "usageMetadata": usage}

    events = [chunk([part]) for part in parts] + [chunk([], finishReason=stops[3])]
    error = {"error": {"code": 503, "status": "UNAVAILABLE", "message": "Try again."}}
    return chunk(parts, finishReason=stops[3]), events, error
