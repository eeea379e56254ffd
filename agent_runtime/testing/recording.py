"""Turns a stored conversation into a scenario, with its proposals, facts and tool results.

The journal holds effects and not calls, so each step is told by the commit that begins it.
"""

from datetime import datetime, timedelta
from itertools import groupby
from typing import Any

from msgspec import to_builtins

from agent_runtime.agent import Agent
from agent_runtime.core.errors import InvalidInput
from agent_runtime.core.journal import Entry
from agent_runtime.core.proposals import Refused
from agent_runtime.core.records import dump
from agent_runtime.models.base import Response, ToolCall
from agent_runtime.models.proposing import read_proposal
from agent_runtime.testing.files import render
from agent_runtime.testing.steps import Scenario

NOTICEABLE = 60
"""A shorter gap between two steps, in seconds, is left out."""

_UNJUDGED = ("runtime:cannot_check", "runtime:in_doubt", "runtime:identify_first")

Data = dict[str, Any]


async def record(agent: Agent, conversation: str) -> str:
    """The text of a scenario file. It holds the customer's words and data."""
    user = (await agent.latest(conversation)).user
    entries = await agent.journal(conversation)
    if any(entry.payload is None for entry in entries):
        raise InvalidInput(f"The conversation {conversation!r} has been erased. Choose another.")
    entries = [e for e in entries if e.case and e.detail.get("stage") != "shadow"]
    recorder = _Recorder(agent, entries[0].at)
    for _, commit in groupby(entries, lambda entry: entry.hash):
        recorder.take(list(commit))
    for id in recorder.results:  # Still running, as far as the journal knows.
        recorder.strike(id, {"crash": "after_effect"})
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
    def __init__(self, agent: Agent, start: datetime) -> None:
        self.agent = agent
        self.start = self.now = start.replace(microsecond=0)
        self.steps: list[Data] = []
        self.step: Data = {}
        self.answered = False
        """The runtime has spoken in this step."""
        self.plans: list[str] = []
        self.calls: dict[str, Data] = {}
        self.facts: dict[str, Any] = {}
        self.outcomes: dict[str | None, str] = {}
        self.claims: dict[str, tuple[Data, int]] = {}
        """For each action, the step that claimed it, and which of that step's claims it was."""
        self.results: dict[str, Data] = {}
        """The `given` entry of each action whose call has not ended yet."""
        self.where: Data = {}
        self.identifies: Data = {}

    def take(self, commit: list[Entry]) -> None:
        if step := self._by_a_person(commit) or self._by_a_worker(commit[0]):
            self._begin(commit[0].at, step)
        for before, entry in zip([commit[0], *commit], commit, strict=False):
            if note := getattr(self, f"_{entry.kind}", None):
                note(entry, entry.detail, entry.payload)
            if entry.detail.get("outcome") == "handed_off" and before.kind == "lookup":
                self.step["given"][-1]["hands_off"] = True
        spoke = [e for e in commit if e.kind == "message" and e.detail["author"] != "customer"]
        case = (spoke or commit)[-1].case
        self._expect(state=[entry.state for entry in commit if entry.case == case][-1])
        self.step["expect"].pop("outcome", None)
        if case in self.outcomes:
            self._expect(outcome=self.outcomes[case])

    def _by_a_person(self, commit: list[Entry]) -> Data | None:
        for entry in commit:
            kind, detail, payload = entry.kind, entry.detail, entry.payload or {}
            if kind == "message" and detail["author"] == "customer":
                id = {"message_id": detail["message_id"]} if detail["message_id"] else {}
                return {"customer": payload["text"], **id}
            if kind == "message" and detail["author"] == "staff":
                return {"reviewer": "reply", "text": payload["text"]}
            if kind == "consent" and detail["by"] == "button":
                return {"press": "confirm", **self._position(detail["plan"])}
            if kind == "review":
                return self._review_step(detail, payload, commit)
            if kind == "plan" and not self.steps:
                [action] = payload["actions"]
                self.where = {"conversation": "call"}
                return {"invoke": {action["tool"]: action["args"]}, "key": "call"}
        if commit[0].detail.get("outcome") == "declined":
            plan = [id for id in self.plans if id.startswith(f"{commit[0].case}-")][-1]
            return {"press": "decline", **self._position(plan)}
        return None

    def _by_a_worker(self, entry: Entry) -> Data | None:
        detail = entry.detail
        by, id = (detail.get("by"), detail["action"]) if entry.kind == "action" else (None, "")
        if by == "tool" and id in self.results and self.claims[id][0] is not self.step:
            self.strike(id, {"pause": "after_claim"})  # Other steps went by while it ran.
            self.claims[id] = (step := {"worker": "resume"}), 1
            return step
        late = by in ("lease", "reconcile", "resend") or (by == "tool" and id not in self.results)
        postponed = detail.get("stage") == "run" and self.answered
        same_sweep = "wait" in self.step and entry.at < self.now
        due = late or postponed or detail.get("outcome") == "expired"
        return {"wait": None} if due and not same_sweep else None

    def _review_step(self, detail: Data, payload: Data, commit: list[Entry]) -> Data:
        if action := detail.get("action"):
            plan, _, number = action.rpartition("-")
            place = {**self._position(plan), "action": int(number)}
            return {"reviewer": "resolve", **place, "applied": detail["decision"] == "applied"}
        step = {"reviewer": detail["decision"], **self._position(detail.get("plan"))}
        if "args" in payload:
            old = [call for id, call in self.calls.items() if id.startswith(f"{detail['plan']}-")]
            offer = next(each.payload or {} for each in commit if each.kind == "plan")["actions"]
            pairs = enumerate(zip(old, offer, strict=True), 1)
            changed = (n for n, (was, now) in pairs if was != {now["tool"]: now["args"]})
            step |= {"args": payload["args"], "action": next(changed, 1)}
        return step

    def _position(self, plan: str | None) -> Data:
        return {"plan": self.plans.index(plan) + 1} if plan and plan != self.plans[-1] else {}

    def _begin(self, at: datetime, step: Data) -> None:
        gap = max(int((at - self.now).total_seconds()), 0)
        if "wait" in step:
            gap += 1  # What fell due must have fallen due here too.
            step["wait"] = _span(gap)
        elif gap >= NOTICEABLE:
            self.steps.append({"wait": _span(gap), "sweep": False})
        else:
            gap = 0
        self.now += timedelta(seconds=gap)
        self.step, self.answered = step, False
        step.update({} if "invoke" in step else self.where)
        self.steps.append(step)

    def _expect(self, **values: Any) -> None:
        self.step.setdefault("expect", {}).update(values)

    def _add(self, key: str, value: object) -> None:
        self.step.setdefault(key, []).append(value)

    def _give(self, call: Data, **answers: Any) -> Data:
        given: list[Data] = self.step.setdefault("given", [])
        if not (given and given[-1]["call"] == call and given[-1].keys() == {"call", "facts"}):
            given.append({"call": call})
        given[-1] |= answers
        return given[-1]

    def strike(self, action: str, fault: Data) -> None:
        step, number = self.claims[action]
        step.setdefault("fault", []).append(fault | ({"nth": number} if number > 1 else {}))

    def _history(self, entry: Entry) -> None:
        """What the user did in other conversations, as far as a rule was shown it."""
        for past in (entry.payload or {}).get("history", ()):
            if past["id"] not in self.calls and not past["id"].startswith(f"{entry.case}-"):
                call = self.calls[past["id"]] = {past["tool"]: past["args"]}
                ago = (self.now - datetime.fromisoformat(past["at"])).total_seconds()
                user = (entry.payload or {})["user"]
                step = {"earlier": call, "ago": _span(max(int(ago), 0)), "user": user}
                if past["id"] in dump((entry.payload or {}).get("escalations")):  # A repeat.
                    step["given"] = [{"call": call, "facts": (entry.payload or {})["facts"]}]
                self.steps.insert(len(self.steps) - 1, step)

    # One method for each kind of entry that adds to its step.

    def _message(self, entry: Entry, detail: Data, payload: Data) -> None:
        self.answered |= detail["author"] == "runtime"

    def _proposal(self, entry: Entry, detail: Data, payload: Data) -> None:
        self._add("model", _answer(payload))

    def _abandoned(self, entry: Entry, detail: Data, payload: Data) -> None:
        self._add("fault", {"down": "model"})

    def _verdict(self, entry: Entry, detail: Data, payload: Data) -> None:
        call, tool = {detail["tool"]: payload["args"]}, self.agent.tools.get(detail["tool"])
        self._expect(verdict=detail["decision"], rule=detail["rule"])
        self._history(entry)
        unloaded = detail["rule"] in _UNJUDGED and payload["facts"] is None
        down = {"down": "facts", "tool": detail["tool"]}
        if unloaded and "error" in payload and down not in self.step.get("fault", ()):
            self._add("fault", down)
        news = self.facts.get(dump(call), ...) != payload["facts"]
        if tool and tool.loader and news and not unloaded:
            self.facts[dump(call)] = payload["facts"]
            self.step.setdefault("given", []).append({"call": call, "facts": payload["facts"]})

    def _identified(self, entry: Entry, detail: Data, payload: Data) -> None:
        self.identifies = {"identifies": payload["user"]}

    def _lookup(self, entry: Entry, detail: Data, payload: Data) -> None:
        if detail["ok"]:
            call = {detail["tool"]: payload["args"]}
            self._give(call, result=payload["result"], **self.identifies)
            self.identifies = {}
        else:
            self._add("fault", {"error": "before_effect", "tool": detail["tool"]})

    def _plan(self, entry: Entry, detail: Data, payload: Data) -> None:
        self.plans.append(detail["plan"])
        calls = {action["id"]: {action["tool"]: action["args"]} for action in payload["actions"]}
        self.calls |= calls
        self._expect(plan=list(calls.values()))

    def _move(self, entry: Entry, detail: Data, payload: Data) -> None:
        if detail["outcome"]:
            self.outcomes[entry.case] = detail["outcome"]

    def _action(self, entry: Entry, detail: Data, payload: Data) -> None:
        id, status, by = detail["action"], detail["status"], detail.get("by")
        if status == "running":
            self.claims[id] = self.step, 1 + sum(s is self.step for s, _ in self.claims.values())
            self.results[id] = self._give(self.calls[id], result=None)
        elif given := self.results.pop(id, None):
            given["result"] = payload.get("result")
            if fault := _fault(status, by, payload.get("finding", "")):
                self.strike(id, fault)
        elif status == "ok" and by != "reviewer":
            self._give(self.calls[id], found=payload.get("result") or True)
        elif status == "failed" and by != "reviewer":
            self._give(self.calls[id], ruled_out=True)


def _fault(status: str, by: str | None, finding: str) -> Data | None:
    """What makes a call end as this one did."""
    if by in ("lease", "reviewer"):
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
    answer: dict[str, Any] = to_builtins(proposal)
    if proposal.calls:
        answer["calls"] = [{call.tool: call.args} for call in proposal.calls]
    return answer
