"""Turns a stored conversation into a scenario, with its proposals, facts and tool results.

The journal holds effects and not calls, so each step is told by the entry that begins it.
"""

import math
from datetime import datetime, timedelta
from typing import Any

from agent_runtime.agent import Agent
from agent_runtime.core.errors import InvalidInput
from agent_runtime.core.journal import Entry
from agent_runtime.core.proposals import Refused
from agent_runtime.models.base import Response, ToolCall
from agent_runtime.runtime.prompt import as_text
from agent_runtime.runtime.vetting import read_proposal
from agent_runtime.testing.files import render
from agent_runtime.testing.steps import Scenario

NOTICEABLE = 60
"""A shorter gap between two steps, in seconds, is left out."""

Data = dict[str, Any]


async def record(agent: Agent, conversation: str) -> str:
    """The text of a scenario file. It holds the customer's words and data."""
    user = (await agent.latest(conversation)).user
    entries = await agent.journal(conversation)
    if any(entry.payload is None for entry in entries):
        raise InvalidInput(f"The conversation {conversation!r} has been erased. Choose another.")
    entries = [e for e in entries if e.case and e.detail.get("stage") != "shadow"]
    recorder = _Recorder(agent, entries)
    for index, entry in enumerate(entries):
        recorder.take(entry, entries[index + 1 : index + 50])
    anonymous = any(entry.kind == "identified" for entry in entries)
    scenario = {
        "title": f"Recorded conversation {conversation}",
        "user": None if anonymous else user,
        "start": recorder.start,
        "recorded": True,
        "steps": recorder.steps,
    }
    return render(Scenario.model_validate(scenario))


def _span(seconds: int) -> str:
    parts = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, seconds = divmod(seconds, size)
        parts += [f"{count}{unit}"] if count else []
    return " ".join(parts) or "0s"


class _Recorder:
    def __init__(self, agent: Agent, entries: list[Entry]) -> None:
        self.agent, self.entries = agent, entries
        self.start = self.now = entries[0].at.replace(microsecond=0)
        self.steps: list[Data] = []
        self.step: Data = {}
        self.case: str | None = None
        """The case that took the step's message."""
        self.said: set[str] = set()
        """Who has spoken in this step."""
        self.plans: list[str] = []
        self.calls: dict[str, Data] = {}
        self.facts: dict[str, Any] = {}
        self.claims: dict[str, tuple[Data, int]] = {}
        """For each action, the step that claimed it, and which of that step's claims it was."""
        self.results: dict[str, Data] = {}
        """The `given` entry of each action whose call has not ended yet."""
        self.where: Data = {}
        self.identifies: Data = {}

    def take(self, entry: Entry, ahead: list[Entry]) -> None:
        if step := self._begins(entry, ahead):
            self._begin(entry, step)
        if entry.kind == "verdict":
            self._history(entry)
        if note := getattr(self, f"_{entry.kind}", None):
            note(entry, entry.detail, entry.payload)
        self._expect(state=entry.state)

    def _begins(self, entry: Entry, ahead: list[Entry]) -> Data | None:
        kind, detail, payload = entry.kind, entry.detail, entry.payload or {}
        answered = "runtime" in self.said or (bool(self.said) and entry.case != self.case)
        if kind == "message" and detail["author"] == "customer":
            id = {"message_id": detail["message_id"]} if detail["message_id"] else {}
            return {"customer": payload["text"], **id}
        if kind == "message" and detail["author"] == "staff":
            return {"reviewer": "reply", "text": payload["text"]}
        if kind == "consent" and detail["by"] == "button":
            return {"press": "confirm", **self._position(detail["plan"])}
        if kind == "plan" and not self.steps:
            [action] = payload["actions"]
            self.where = {"conversation": "call"}
            return {"invoke": {action["tool"]: action["args"]}, "key": "call"}
        # A counter-offer is judged before it is journalled.
        review = next((each for each in (entry, *ahead) if each.kind != "verdict"), entry)
        if review.kind == "review" and (review is entry or detail["stage"] == "proposal"):
            begun = self.step.get("reviewer") == "counter" and not self.said
            return None if begun else self._review_step(review)
        if detail.get("outcome") == "declined" and detail["source"] == "confirm" and answered:
            plan = [id for id in self.plans if id.startswith(f"{entry.case}-")][-1]
            return {"press": "decline", **self._position(plan)}
        if detail.get("outcome") == "expired":
            met = [each for each in ahead[1:2] if each.detail.get("author") == "customer"]
            # An expiry that a message ran into belongs to that message's step.
            return (
                {"wait": None, "sweep": False}
                if met and met[0].hash == entry.hash
                else {"wait": None}
            )
        by = detail.get("by") if kind == "action" else None
        late = by == "tool" and detail["action"] not in self.results
        postponed = detail.get("stage") == "run" and "runtime" in self.said
        same_sweep = "wait" in self.step and (entry.at - self.now).total_seconds() < 0
        swept = by in ("lease", "reconcile", "resend") or late or postponed
        return {"wait": None} if swept and not same_sweep else None

    def _review_step(self, entry: Entry) -> Data:
        detail, payload = entry.detail, entry.payload or {}
        if action := detail.get("action"):
            plan, _, number = action.rpartition("-")
            place = {**self._position(plan), "action": int(number)}
            return {"reviewer": "resolve", **place, "applied": detail["decision"] == "applied"}
        step = {"reviewer": detail["decision"], **self._position(detail.get("plan"))}
        if "args" in payload:
            step["args"] = payload["args"]
            old = [call for id, call in self.calls.items() if id.startswith(f"{detail['plan']}-")]
            later = self.entries[self.entries.index(entry) :]
            offer = next(each.payload or {} for each in later if each.kind == "plan")["actions"]
            for number, (was, now) in enumerate(zip(old, offer, strict=True), 1):
                if len(old) > 1 and was != {now["tool"]: now["args"]}:
                    step["action"] = number
        return step

    def _position(self, plan: str | None) -> Data:
        return {"plan": self.plans.index(plan) + 1} if plan and plan != self.plans[-1] else {}

    def _begin(self, entry: Entry, step: Data) -> None:
        gap = max((entry.at - self.now).total_seconds(), 0)
        if "wait" in step:
            gap = math.floor(gap) + 1  # What fell due must have fallen due here too.
            step["wait"] = _span(gap)
        elif gap >= NOTICEABLE:
            self.steps.append({"wait": _span(gap := math.floor(gap)), "sweep": False})
        else:
            gap = 0
        self.now += timedelta(seconds=gap)
        self.step, self.case, self.said = step, entry.case, set()
        step.update({} if "invoke" in step else self.where)
        self.steps.append(step)

    def _expect(self, **values: Any) -> None:
        if self.step.get("sweep", True):
            self.step.setdefault("expect", {}).update(values)

    def _add(self, key: str, value: object, step: Data | None = None) -> None:
        (step or self.step).setdefault(key, []).append(value)

    def _history(self, entry: Entry) -> None:
        """What the user did in other conversations, as far as a rule was shown it."""
        for past in (entry.payload or {}).get("history", ()):
            if past["id"] not in self.calls and not past["id"].startswith(f"{entry.case}-"):
                call = self.calls[past["id"]] = {past["tool"]: past["args"]}
                ago = (self.now - datetime.fromisoformat(past["at"])).total_seconds()
                user = (entry.payload or {})["user"]
                step = {"earlier": call, "ago": _span(max(int(ago), 0)), "user": user}
                if past["id"] in as_text((entry.payload or {}).get("escalations")):  # A repeat.
                    step["given"] = [{"call": call, "facts": (entry.payload or {})["facts"]}]
                self.steps.insert(len(self.steps) - 1, step)

    # One method for each kind of entry that adds to its step.

    def _message(self, entry: Entry, detail: Data, payload: Data) -> None:
        if detail["author"] != "customer":
            self.said.add(detail["author"])

    def _proposal(self, entry: Entry, detail: Data, payload: Data) -> None:
        self._add("model", _answer(payload))

    def _abandoned(self, entry: Entry, detail: Data, payload: Data) -> None:
        self._add("fault", {"down": "model"})

    def _verdict(self, entry: Entry, detail: Data, payload: Data) -> None:
        call, tool = {detail["tool"]: payload["args"]}, self.agent.tools.get(detail["tool"])
        self._expect(verdict=detail["decision"], rule=detail["rule"])
        if detail["rule"] == "runtime:cannot_check" and payload["facts"] is None:
            if (fault := {"down": "facts", "tool": detail["tool"]}) not in self.step.get(
                "fault", ()
            ):
                self._add("fault", fault)
        elif tool and tool.loader and self.facts.get(as_text(call), ...) != payload["facts"]:
            self.facts[as_text(call)] = payload["facts"]
            self._add("given", {"call": call, "facts": payload["facts"]})

    def _identified(self, entry: Entry, detail: Data, payload: Data) -> None:
        self.identifies = {"identifies": payload["user"]}

    def _lookup(self, entry: Entry, detail: Data, payload: Data) -> None:
        if detail["ok"]:
            call = {detail["tool"]: payload["args"]}
            self._add("given", {"call": call, "result": payload["result"], **self.identifies})
            self.identifies = {}
        else:
            self._add("fault", {"error": "before_effect", "tool": detail["tool"]})

    def _plan(self, entry: Entry, detail: Data, payload: Data) -> None:
        self.plans.append(detail["plan"])
        calls = {action["id"]: {action["tool"]: action["args"]} for action in payload["actions"]}
        self.calls |= calls
        self._expect(plan=list(calls.values()))

    def _move(self, entry: Entry, detail: Data, payload: Data) -> None:
        self.step.get("expect", {}).pop("outcome", None)
        before = self.entries[self.entries.index(entry) - 1]
        if detail["outcome"] == "handed_off" and before.kind == "lookup":
            self.step["given"][-1]["hands_off"] = True
        if detail["outcome"]:
            self._expect(outcome=detail["outcome"])

    def _action(self, entry: Entry, detail: Data, payload: Data) -> None:
        id, status, by = detail["action"], detail["status"], detail.get("by")
        call = self.calls[id]
        if status == "running":
            number = 1 + sum(step is self.step for step, _ in self.claims.values())
            self.claims[id], self.results[id] = (self.step, number), {"call": call, "result": None}
            self._add("given", self.results[id])
        elif (given := self.results.pop(id, None)) and by != "reviewer":
            given["result"] = payload.get("result")
            if fault := _fault(status, by, payload.get("finding", "")):
                step, number = self.claims[id]
                self._add("fault", fault | ({"nth": number} if number > 1 else {}), step)
        elif given:
            self._add("fault", {"crash": "after_effect"}, self.claims[id][0])
        elif status == "ok" and by != "reviewer":
            self._add("given", {"call": call, "found": payload.get("result") or True})
        elif status == "failed" and by != "reviewer":
            self._add("given", {"call": call, "ruled_out": True})


def _fault(status: str, by: str | None, finding: str) -> Data | None:
    """What makes a call end as this one did."""
    if by == "lease":
        return {"crash": "after_effect"}
    if by == "timeout":
        return {"timeout": "after_effect"}
    if status == "failed":
        return {"raises": "NoEffect"}
    if status == "unknown":
        return {"raises": "Pending"} if finding.startswith("Pending") else {"error": "after_effect"}
    return None


def _answer(payload: Data) -> Data | str:
    """A proposal where the model gave one, and otherwise its raw text."""
    text: str = payload["text"]
    if payload.get("stop", "done") != "done":
        return {"stop": payload["stop"]}
    calls = [ToolCall("", call["tool"], call["args"]) for call in payload.get("calls", ())]
    try:
        proposal = read_proposal(Response(text, calls))
    except Refused:
        return "(tool calls that could not be read)" if calls else text
    answer = proposal.model_dump(mode="json", exclude_defaults=True)
    if proposal.calls:
        answer["calls"] = [{call.tool: call.args} for call in proposal.calls]
    return answer
