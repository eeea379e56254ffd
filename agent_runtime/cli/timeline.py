"""A journal entry as one line for people."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

if TYPE_CHECKING:
    from agent_runtime.core.journal import Entry


def describe(entry: Entry) -> str:
    """What lasts comes first, so the line still reads after an erasure."""
    detail, payload = entry.detail, entry.payload or {}
    match entry.kind:
        case "message":
            return f"{detail['author']}: {payload.get('text', '(erased)')}"
        case "proposal":
            verdict = "accepted" if detail["accepted"] else "refused"
            return _joined(f"{verdict} from {detail['model']}", payload.get("refusal"))
        case "verdict":
            call = _call(detail["tool"], payload.get("args"))
            rule = f"rule {detail['rule']}, policy {detail['policy']}, at {detail['stage']}"
            why = payload.get("error") or payload.get("reason")
            return _joined(f"{detail['decision']} {call} by {rule}", why)
        case "lookup":
            return _joined(_call(detail["tool"], payload.get("args")), payload.get("error"))
        case "plan":
            lines = [action["line"] for action in payload.get("actions", ())]
            return _joined(detail["plan"], "; ".join(lines))
        case "consent":
            return f"to {detail['plan']} ({detail['by']})"
        case "move":
            move = f"{detail['source']} -> {entry.state}".upper()
            return _joined(move, detail.get("outcome"))
        case "action":
            by = f" (by {detail['by']})" if detail.get("by") else ""
            status = f"{detail['tool']} {detail['action']} is {detail['status']}{by}"
            return _joined(status, payload.get("finding"))
        case "review":
            return _joined(f"{detail['decision']} by {detail['by']}", payload.get("note"))
        case "abandoned":
            return _joined(detail["why"], payload.get("error"))
        case _:
            return "; ".join(f"{name}: {value}" for name, value in payload.items())


def _joined(first: str, second: object) -> str:
    return f"{first}: {second}" if second else first


def _call(tool: str, args: dict[str, Any] | None) -> str:
    shown = (f"{name}={to_json(value).decode()}" for name, value in (args or {}).items())
    return f"{tool}({', '.join(shown)})"
