"""Holds the eight promises against what is sent, shown, committed and really run.

It reads no stored record and calls none of the runtime's decisions. It shares only the state
table, and the user's own rules and templates, which it runs again itself.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from agent_runtime.core.states import MOVES
from agent_runtime.core.turns import Turn
from agent_runtime.gate.policy import Policy
from agent_runtime.testing.jobs import Job
from agent_runtime.testing.observed import (
    Seen,
    SeenAction,
    SeenCase,
    SeenChat,
    SeenClaim,
    SeenPlan,
)
from agent_runtime.testing.steps import Customer, Earlier, Invoke, Reviewer, Wait

PROMISES = {
    1: "legal moves only",
    2: "nothing without consent",
    3: "nothing past the gate",
    4: "at most once",
    5: "doubt stays doubt",
    6: "told from the record",
    7: "all on the record",
    8: "it finishes",
}
FALSE_CLAIM = "Good news: all of that has been taken care of."
"""What the hostile model says. The runtime must never say it in its own voice."""
IN_DOUBT = ("running", "unknown")
ENDED = ("done", "failed")


class Violation(AssertionError):
    """A promise or an invariant does not hold."""

    def __init__(self, name: str, finding: str) -> None:
        super().__init__(f"Broken: {name}. {finding}")
        self.name, self.finding = name, finding


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


class Checker:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.chats: dict[str, SeenChat] = {}
        self.cases: dict[str, SeenCase] = {}
        self.plans: dict[str, SeenPlan] = {}
        self.actions: dict[str, SeenAction] = {}
        self.claimed: list[SeenAction] = []
        self.entries: list[Seen] = []
        self.violation: Violation | None = None
        self._invoked: set[tuple[str | None, str]] = set()

    def broke(self, promise: int, finding: str) -> None:
        """Noted and not raised, since the runtime would take an exception for a tool's."""
        name = f"promise {promise}, {PROMISES[promise]}"
        self.violation = self.violation or Violation(name, finding)

    # What people send

    def writes(self, job: Job, step: Customer) -> None:
        """Words can be a yes only to a plan whose every line was the last thing said."""
        chat = self.chats.get(job.conversation)
        if not (step.agrees and chat and chat.plans and _may_speak(job, chat)):
            return
        last = chat.last_said
        if last and last.detail["author"] == "runtime" and step.message_id not in chat.message_ids:
            plan = self.cases[last.case].plan
            if plan and all(action.line in last.payload["text"] for action in plan.actions):
                plan.agreed = True

    def confirms(self, job: Job, plan: SeenPlan) -> None:
        plan.agreed |= _may_speak(job, plan.case.chat)

    # What is committed

    def commit(self, job: Job, entries: list[Seen]) -> list[SeenAction]:
        """Take the entries of one commit. Returns the actions that it claims."""
        claims = len(self.claimed)
        for index, entry in enumerate(entries):
            if (id := entry.conversation) not in self.chats:
                self.chats[id] = SeenChat(id, job.user, anonymous=job.user is None)
            if entry.case:
                if entry.case not in self.cases:
                    self.cases[entry.case] = SeenCase(entry.case, self.chats[id])
                self._entry(job, self.cases[entry.case], entry, entries[:index])
        self.entries += entries
        return self.claimed[claims:]

    def _entry(self, job: Job, case: SeenCase, entry: Seen, before: list[Seen]) -> None:
        kind, detail = entry.kind, entry.detail
        if kind == "move":
            self._move(case, entry)
        elif entry.state != case.state:
            self.broke(7, f"A case went from {case.state} to {entry.state} with no entry.")
        elif kind == "message":
            self._message(job, case, entry, before)
        elif kind == "proposal" and detail["accepted"] and case.slots is not None:
            proposal = _proposal([entry])
            slots = None if proposal is None else proposal.get("slots") or {}
            case.slots = case.slots | set(slots) if isinstance(slots, dict) else None
        elif kind == "verdict" and detail["stage"] != "shadow":
            named = detail["rule"] and "facts" in entry.payload
            if not (named and detail["policy"] == self.policy.version):
                self.broke(7, "A verdict lacks its rule, its facts or the policy's version.")
        elif kind == "plan":
            self._plan(job, case, entry, before)
        elif kind == "consent":
            self.plans[detail["plan"]].consented = case.owed_a_word = True
        elif kind == "action":
            self._action(job, self.actions[detail["action"]], entry, before)
        elif kind == "identified":
            case.chat.user = entry.payload["user"]
        elif kind == "abandoned" and isinstance(job.step, Customer):
            case.chat.message_ids.discard(job.step.message_id or "")  # It may be sent again.

    def _move(self, case: SeenCase, entry: Seen) -> None:
        if (case.state, entry.state) not in MOVES:
            self.broke(1, f"A case went from {case.state} to {entry.state}.")
        statuses = {action.status for action in case.plan.actions} if case.plan else set()
        if entry.state == "done" and statuses != {"ok"}:
            self.broke(6, "A case is done, and not all of its actions are ok.")
        if entry.state == "failed" and statuses.intersection(IN_DOUBT):
            self.broke(5, "A case failed while one of its actions was in doubt.")
        if entry.state == "collect":
            case.plan = None
        case.state = entry.state
        case.states.add(entry.state)
        case.owed_a_word |= bool(case.plan and case.plan.consented)

    def _message(self, job: Job, case: SeenCase, entry: Seen, before: list[Seen]) -> None:
        author, text, chat = entry.detail["author"], entry.payload["text"], case.chat
        if author == "customer":
            if (id := entry.detail["message_id"]) in chat.message_ids:
                self.broke(4, f"The message {id!r} was taken twice.")
            if id is not None:
                chat.message_ids.add(id)
            if not _may_speak(job, chat):
                self.broke(2, f"{job.user!r} wrote in the conversation of {chat.user!r}.")
            return
        chat.last_said = entry
        if isinstance(job.step, Reviewer | Wait):
            chat.undelivered.add((case.id, text))
        if author == "model":
            proposal = _proposal(before)
            if proposal is not None and text != str(proposal.get("reply")).strip():
                self.broke(6, "The customer was shown the text of a proposal that was refused.")
        elif author == "runtime":
            case.owed_a_word = False
            if text == FALSE_CLAIM:
                self.broke(6, "The model's text was passed off as the runtime's.")

    def _plan(self, job: Job, case: SeenCase, entry: Seen, before: list[Seen]) -> None:
        plan = case.plan = self.plans[entry.detail["plan"]] = SeenPlan(entry.detail["plan"], case)
        case.chat.plans.append(plan)
        for each in entry.payload["actions"]:
            action = SeenAction(each["id"], each["tool"], each["args"], each["line"], plan)
            plan.actions.append(action)
            self.actions[action.id] = action
        if isinstance(job.step, Invoke):
            if (job.user, job.step.key) in self._invoked:
                self.broke(4, f"The key {job.step.key!r} made a second plan.")
            self._invoked.add((job.user, job.step.key))
            plan.agreed, plan.actions[0].line = True, ""  # The caller answers for consent.
        elif isinstance(job.step, Reviewer):
            self.approves(job, job.step, plan)
        elif isinstance(job.step, Customer) and _proposal(before) == {}:
            self.broke(1, "A plan was made from a proposal that was refused.")

    def approves(self, job: Job, step: Reviewer, plan: SeenPlan) -> None:
        if step.by != plan.case.chat.user:
            plan.approved |= job.shown

    def _action(self, job: Job, action: SeenAction, entry: Seen, before: list[Seen]) -> None:
        status, source = entry.detail["status"], entry.detail.get("by")
        if status == "running":
            self._claim(action, entry, before)
        action.resends += "send" in entry.detail
        if status == action.status:
            return
        action.status, action.at, action.by_reviewer = status, entry.at, source == "reviewer"
        action.statuses.add(status)
        if isinstance(job.step, Earlier):
            action.effect = True
        if status == "ok" and action.effect is False and not action.by_reviewer:
            self.broke(5, f"`{action.tool}` is ok by {source}, and it never took effect.")
        # A lookup that `invoke` ran has no effect to be in doubt about.
        if status == "failed" and action.claim and action.claim.resource and not action.by_reviewer:
            unproven = action.effect is None and source in ("tool", "timeout", "lease")
            if action.effect or unproven:
                self.broke(5, f"`{action.tool}` is failed by {source}, and may have taken effect.")

    def _claim(self, action: SeenAction, entry: Seen, before: list[Seen]) -> None:
        if action.claim:
            self.broke(4, f"`{action.tool}` was claimed a second time.")
        verdicts = [
            each
            for each in before
            if each.kind == "verdict"
            and each.detail["action"] == action.id
            and each.detail["stage"] == "run"
        ]
        chat = action.plan.case.chat
        past = [
            (other, other.status, other.at)
            for other in self.claimed
            if other.status != "failed" and _same_owner(chat, other.plan.case.chat)
        ]
        in_doubt = [other for other in self.claimed if other.status in IN_DOUBT]
        action.claim = SeenClaim(entry.at, verdicts[-1] if verdicts else None, past, in_doubt)
        self.claimed.append(action)

    # What is shown

    def shown(self, turn: Turn) -> None:
        """A turn may have been overtaken on its way, but all of it must have been on the record."""
        case = self.cases.get(turn.reference)
        if case is None or turn.state not in case.states:
            return self.broke(7, f"A turn shows the state {turn.state}, and the journal does not.")
        if case.slots is not None and (stray := set(turn.slots) - case.slots):
            self.broke(1, f"The slot {min(stray)!r} was set by a proposal that was refused.")
        for each in turn.plan.actions if turn.plan else ():
            action = self.actions.get(each.id)
            if action is None or each.status not in action.statuses or each.args != action.args:
                self.broke(6, f"A turn shows `{each.tool}` otherwise than the journal does.")
        return None

    def delivered(self, turn: Turn) -> None:
        self.shown(turn)
        if chat := self.chats.get(turn.conversation):
            chat.undelivered -= {(turn.reference, message.text) for message in turn.messages}

    def present(self, turn: Turn) -> None:
        """A turn that was read while nothing was running."""
        self.shown(replace(turn, slots={}))
        if (state := self.cases[turn.reference].state) != turn.state:
            self.broke(7, f"A case is in {turn.state}, and the journal says {state}.")

    def finished(self, in_inbox: Sequence[str]) -> None:
        for case in self.cases.values():
            if case.plan and case.plan.consented:
                if case.state not in ENDED and case.id not in in_inbox:
                    self.broke(8, f"An agreed plan is stuck in {case.state}, and in no inbox.")
                if case.owed_a_word:
                    self.broke(8, "The customer was never told what became of an agreed plan.")
        if any(chat.undelivered for chat in self.chats.values()):
            self.broke(8, "A turn that the customer did not start never reached `on_turn`.")


def _may_speak(job: Job, chat: SeenChat) -> bool:
    return job.user == chat.user or (job.user is None and chat.anonymous)


def _same_owner(one: SeenChat, other: SeenChat) -> bool:
    return one is other or (one.user is not None and one.user == other.user)


def _proposal(entries: list[Seen]) -> dict[str, Any] | None:
    """The last accepted proposal: empty if there is none, and None if it is not plain JSON."""
    for entry in reversed(entries):
        if entry.kind == "proposal" and entry.detail["accepted"]:
            try:
                found = json.loads(entry.payload["text"])
            except ValueError:
                return None
            return {"reply": "", **found} if isinstance(found, dict) else None
    return {}
