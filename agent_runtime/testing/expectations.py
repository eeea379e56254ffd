"""Holds one step's result against what its scenario says. Each mismatch knows its own key."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from agent_runtime.agent import Agent
from agent_runtime.core.errors import NotFound
from agent_runtime.core.turns import Turn
from agent_runtime.gate.tools import Risk
from agent_runtime.testing.files import Key
from agent_runtime.testing.people import Impossible
from agent_runtime.testing.steps import Customer, Expect, Step, split
from agent_runtime.testing.world import Result, World

Mismatch = tuple[Key, str]

WORDING_AND_ROUTE = {"says", "slots", "verdict", "rule", "refused"}
"""What a live model is free to do in its own way."""


def mismatches(world: World, step: Step, result: Result, live: bool) -> Iterator[Mismatch]:
    expect, job = step.expect or Expect(), result.job
    error = type(result.error).__name__ if result.error else None
    if isinstance(result.error, Impossible):
        yield (), str(result.error)
        return
    if error != expect.error:
        got = f"{error}: {result.error}" if error else "none"
        yield ("expect", "error"), f"error: expected {expect.error or 'none'}, got {got}"
    for problem in dict.fromkeys(result.missing):
        yield ("model",) if "model" in problem[:10] else (), problem
    actual = _actual(world, result) if step.expect else {}
    for name in Expect.model_fields:
        if name in expect.model_fields_set - {"error"} and not (live and name in WORDING_AND_ROUTE):
            for problem in _compare(world, name, getattr(expect, name), actual[name], live):
                yield ("expect", name), f"{name}: {problem}"
    for index, fault in enumerate(step.fault):
        if fault not in job.fired:
            yield ("fault", index), "This fault never fired."
    if live:
        return
    if isinstance(job.step, Customer) and not job.paused and job.used < len(job.step.model):
        yield ("model", job.used), f"The model was never asked for answer {job.used + 1}."
    for index, given in enumerate(step.given):
        if id(given) not in world.services.given.used and not world.services.recorded:
            yield ("given", index), "No call in this step matched what is given here."


def _actual(world: World, result: Result) -> dict[str, Any]:
    conversation = result.turn.conversation if result.turn else result.job.conversation
    entries = [each for each in result.entries if each.conversation == conversation and each.case]
    turn = result.turn or world.look(lambda agent: _present(agent, conversation, entries[-1:]))
    told = [result.turn] if result.turn else result.delivered
    verdicts = [e.detail for e in entries if e.kind == "verdict" and e.detail["stage"] != "shadow"]
    actions = turn.plan.actions if turn and turn.plan else []
    said = "\n".join(each.reply for each in told if each.conversation == conversation)
    return {
        **{name: getattr(turn, name, None) for name in ("state", "outcome", "waiting_for")},
        "verdict": verdicts[-1]["decision"] if verdicts else None,
        "rule": verdicts[-1]["rule"] if verdicts else None,
        "plan": [{action.tool: action.args} for action in actions],
        "actions": [action.status for action in actions],
        "slots": turn.slots if turn else {},
        "says": said,
        "never_says": said,
        "refused": sum(e.kind == "proposal" and not e.detail["accepted"] for e in entries),
        "ran": world.services.ran,
        "inbox": sorted(item.kind for item in world.look(Agent.inbox)),
    }


async def _present(agent: Agent, conversation: str, last: list[Any]) -> Turn | None:
    """Where no turn came back: that of the case which the step last touched, or the latest."""
    with suppress(NotFound):
        if last:
            return await agent.status(last[0].case)
    with suppress(NotFound):
        return await agent.latest(conversation)
    return None


def _compare(world: World, name: str, expected: Any, actual: Any, live: bool) -> Iterator[str]:
    if name in ("says", "never_says"):
        for text in expected:
            if (text in actual) != (name == "says"):
                wanted = "expected" if name == "says" else "did not expect"
                yield f"{wanted} {_show(text)} in {_show(actual)}"
    elif name == "ran":
        for tool, count in expected.items():
            if count != actual[tool] and not (live and world.agent.tools[tool].risk is Risk.READ):
                yield f"expected {tool} to have run {count} times, got {actual[tool]}"
    elif not _matches(name, expected, actual):
        yield f"expected {_show(expected)}, got {_show(actual)}"


def _matches(name: str, expected: Any, actual: Any) -> bool:
    if name == "plan" and len(expected) == len(actual):
        pairs = zip(map(split, expected), map(split, actual), strict=True)
        return all(want[0] == got[0] and got[1] == got[1] | want[1] for want, got in pairs)
    return bool((sorted(expected) if name == "inbox" else expected) == actual)


def _show(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text.strip('"') if isinstance(value, str) and value.isidentifier() else text
