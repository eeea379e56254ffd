"""The store, the tools and the model that a simulated agent is given.

Each passes calls on to the real thing, lets the step's faults strike, and tells the checker what
really happened. The user's own `Tool` objects are copied, never changed.
"""

import json
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

from agent_runtime.core.errors import ModelError, StoreUnavailable
from agent_runtime.core.journal import unseal
from agent_runtime.core.proposals import explain
from agent_runtime.gate.hooks import Context, Hook
from agent_runtime.gate.tools import NoEffect, Risk, Tool
from agent_runtime.models.base import Model, OnText, Request, Response
from agent_runtime.stores.base import Commit, Listed, Row, Stored
from agent_runtime.stores.memory import MemoryStore
from agent_runtime.testing.backtest import revive_facts
from agent_runtime.testing.calls import check_call, load_key
from agent_runtime.testing.checker import Checker, moment
from agent_runtime.testing.jobs import Job, current
from agent_runtime.testing.loop import SimulatedLoop
from agent_runtime.testing.models import FunctionModel
from agent_runtime.testing.observed import Effect, Seen, SeenAction, Snapshot
from agent_runtime.testing.past import Unjudgeable
from agent_runtime.testing.steps import Answer, Customer, Given, split

AnyTool = Tool[..., Any]


class _Untyped(dict[str, Any]):
    """Facts whose loader does not say what it returns. Rules can read them by key or attribute."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Answers:
    """A scenario's `given`: what stands in for the real loaders, tools and reconcile hooks."""

    def __init__(self, tools: Mapping[str, AnyTool]) -> None:
        self.tools = tools
        self.holding: list[tuple[Given, dict[str, Any]]] = []
        self.waiting: deque[Given] = deque()
        self.used: set[int] = set()

    def add(self, entries: Sequence[Given]) -> None:
        self.waiting = deque(entries)
        self._release()

    def _release(self) -> None:
        while self.waiting:
            entry = self.waiting.popleft()
            name, args = split(entry.call)
            self.holding.append((entry, args))
            if "result" in entry.model_fields_set and self.tools[name].risk is not Risk.READ:
                return

    def get(self, tool: AnyTool, values: Mapping[str, Any], *fields: str) -> Given | None:
        """The latest entry that gives one of `fields` for this call."""
        if not self.holding:
            return None
        model = tool.arguments.model_construct(**values)
        args = model.model_dump(mode="json", by_alias=True, round_trip=True, warnings=False)
        for entry, wanted in self.holding[::-1]:
            gives = tool.name in entry.call and entry.model_fields_set.intersection(fields)
            if gives and args == args | wanted:
                self.used.add(id(entry))
                if "result" in fields and entry is self.holding[-1][0]:
                    self._release()
                return entry
        return None


class Services:
    def __init__(
        self,
        tools: Mapping[str, AnyTool],
        checker: Checker,
        snapshot: Snapshot,
        loop: SimulatedLoop,
        now: Callable[[], float],
        recorded: bool,
    ) -> None:
        self.real, self.checker, self.snapshot = tools, checker, snapshot
        self.loop, self.now, self.recorded = loop, now, recorded
        self.given = Answers(tools)
        self.ran: Counter[str] = Counter()
        self.missing: list[str] = []
        """What was asked for in this step that the scenario does not give."""
        self.tools = [self._watched(tool) for tool in tools.values()]

    def _watched(self, tool: AnyTool) -> AnyTool:
        def hook(method: Callable[..., Any]) -> Hook:
            async def call(ctx: Context, **values: Any) -> Any:
                return await method(current.get(), tool, ctx, values)

            return Hook(call, tool.arguments.model_fields)

        watched = copy(tool)
        watched.run, watched.reconciler = hook(self._run), hook(self._reconcile)
        watched.loader = tool.loader and hook(self._load)
        return watched

    async def facts(self, tool: AnyTool, ctx: Context, values: Mapping[str, Any]) -> Any:
        if given := self.given.get(tool, values, "facts"):
            try:
                return revive_facts(tool, given.facts)
            except Unjudgeable:
                return json.loads(json.dumps(given.facts), object_hook=_Untyped)
            except ValueError as error:
                self.missing.append(f"The given facts do not fit `{tool.name}`: {explain(error)}.")
                raise
        if self.recorded or tool.loader is None:
            raise LookupError("The recording has no facts for this call.")
        return await self.loop.outside(tool.loader(ctx, values))

    async def _load(self, job: Job, tool: AnyTool, ctx: Context, values: dict[str, Any]) -> Any:
        job.loaded.pop(load_key(tool, ctx, values), None)
        if job.is_down("facts", tool.name):
            raise ConnectionError("A simulated fault.")
        if self.recorded and not self.given.get(tool, values, "facts"):
            self.missing.append(f"The recording has no facts for {tool.name}({values}).")
        facts = await self.facts(tool, ctx, values)
        await job.reach("after_facts", tool.name, lookup=not ctx.idempotency_key)
        job.loaded[load_key(tool, ctx, values)] = values
        return facts

    async def _run(self, job: Job, tool: AnyTool, ctx: Context, values: dict[str, Any]) -> Any:
        job.check_alive()
        await check_call(self.checker, job, tool, ctx, values, self.now())
        action, lookup = self.checker.actions.get(ctx.idempotency_key), not ctx.idempotency_key
        senders = action.senders if action else []
        senders.append(job)
        try:
            await job.reach("before_effect", tool.name, lookup)
        finally:
            senders[:] = [each for each in senders if each is not job]
        self.ran[tool.name] += 1
        effect: bool | None = None
        try:
            result = await self._result(tool, ctx, values, action)
            effect = True
        except NoEffect:
            effect = False
            raise
        finally:
            self._note(tool, ctx, values, action, effect)
        await job.reach("after_effect", tool.name, lookup)
        return result

    async def _result(
        self, tool: AnyTool, ctx: Context, values: dict[str, Any], action: SeenAction | None
    ) -> Any:
        resent = self.recorded and action and action.resends
        if not resent and (given := self.given.get(tool, values, "result")):
            if given.identifies:
                ctx.identify(given.identifies)
            if given.hands_off:
                ctx.hand_off()
            return given.result
        if not self.recorded:
            return await self.loop.outside(tool.run(ctx, values), tool.timeout)
        if not resent:
            self.missing.append(f"The recording has no result for {tool.name}({values}).")
        raise LookupError("The recording has no result for this call.")

    def _note(
        self,
        tool: AnyTool,
        ctx: Context,
        values: dict[str, Any],
        action: SeenAction | None,
        effect: bool | None,
    ) -> None:
        if effect is False:
            return
        approved = bool(action and action.plan.approved)
        at, key = moment(self.now()), ctx.idempotency_key
        seen = Effect(tool.name, values, ctx.user, ctx.facts, at, key, approved)
        if tool.risk is Risk.READ:
            self.snapshot.lookups.append(seen)
        elif action is None or action.effect is False:
            self.snapshot.actions.append(seen)
        if action:
            # What a recording says of an action is all that is known of it.
            action.effect = action.effect or (None if self.recorded else effect)
            if action.status == "failed" and not action.by_reviewer and tool.risk is not Risk.READ:
                self.checker.broke(5, f"`{tool.name}` took effect after it was called failed.")

    async def _reconcile(
        self, job: Job, tool: AnyTool, ctx: Context, values: dict[str, Any]
    ) -> Any:
        if job.is_down("reconcile", tool.name):
            raise ConnectionError("A simulated fault.")
        if given := self.given.get(tool, values, "found", "ruled_out"):
            if given.ruled_out:
                raise NoEffect("The scenario rules it out.")
            return given.found
        if self.recorded or tool.reconciler is None:
            return None
        return await self.loop.outside(tool.reconciler(ctx, values))

    async def look_again(self, job: Job, action: SeenAction) -> None:
        """Load the facts at the very moment of a claim, for the checker to judge it on."""
        tool, claim = self.real[action.tool], action.claim
        ctx = Context(action.plan.case.chat.user, self.snapshot.deps, None, action.id)
        if claim is None:
            return
        claim.resource = None if tool.risk is Risk.READ else action.id
        with suppress(Exception):
            values = job.loaded.get((tool.name, action.id)) or vars(tool.validate(action.args))
            if tool.loader:
                claim.fresh_facts.append(await self.facts(tool, ctx, values))
                ctx = replace(ctx, facts=claim.fresh_facts[0])
            if claim.resource:
                claim.resource = tool.resource_key(ctx, tool.arguments.model_construct(**values))


class SimulatedStore:
    def __init__(self, services: Services) -> None:
        self._services, self._store = services, MemoryStore()

    def _job(self) -> Job:
        if (job := current.get()).is_down("store"):
            raise StoreUnavailable("A simulated fault.")
        return job

    async def read(self, keys: Sequence[str]) -> list[Stored | None]:
        self._job()
        return await self._store.read(keys)

    async def rows(self, journal: str, after: int, limit: int) -> list[Row]:
        self._job()
        return await self._store.rows(journal, after, limit)

    async def scan(self, name: str, **range: Any) -> list[Listed]:
        self._job()
        return await self._store.scan(name, **range)

    async def commit(self, commit: Commit) -> bool:
        job = self._job()
        entries = [
            Seen.of(entry)
            for row in commit.rows
            for entry in unseal(commit.journal, row.envelope, row.payload, row.hash)
        ]
        claims = any(e.kind == "action" and e.detail["status"] == "running" for e in entries)
        points = ("commit", "claim") if claims else ("commit",)
        for point in points:
            await job.reach(f"before_{point}")
        if not await self._store.commit(commit):
            job.answered = job.committed
            return False
        job.committed = job.answered
        for action in self._services.checker.commit(job, entries):
            await self._services.look_again(job, action)
        for point in points:
            await job.reach(f"after_{point}")
        return True

    async def close(self) -> None:
        pass


class SimulatedModel:
    """Gives each step's own answers or, where there is one, a live model's."""

    def __init__(self, services: Services, live: Model | None) -> None:
        self._services, self._live = services, live
        self._scripted = FunctionModel(self._answer)
        self.name = live.name if live else "test:scenario"

    async def generate(self, request: Request, on_text: OnText | None = None) -> Response:
        if self._live is None:
            return await self._scripted.generate(request, on_text)
        if current.get().is_down("model"):
            raise ModelError("A simulated fault.")
        try:
            return await self._services.loop.outside(self._live.generate(request, on_text))
        except ModelError as error:
            self._services.missing.append(f"The model failed. {error}")
            raise

    def _answer(self, request: Request) -> Any:
        job = current.get()
        job.check_alive()
        if request.schema is None:
            return "A summary of the conversation."
        answers = job.step.model if isinstance(job.step, Customer) else []
        if job.answered < len(answers):
            job.answered += 1
            job.used = max(job.used, job.answered)
            return _as_given(answers[job.answered - 1])
        if not job.is_down("model"):
            last = request.messages[-1]
            heard = f" It had been told: {last.text[:300]}" if last.note else ""
            self._services.missing.append(
                f"The model was asked for answer {job.answered + 1}, and the step has "
                f"{len(answers)}.{heard}"
            )
        raise ModelError("A simulated fault.")


def _as_given(answer: Answer | str) -> Any:
    if isinstance(answer, str):
        return answer
    if answer.stop:
        return Response(answer.reply, stop=answer.stop)
    calls = [{"tool": tool, "args": args} for tool, args in map(split, answer.calls)]
    move = {"next_state": answer.next_state, "intent": answer.intent}
    return {**move, "calls": calls, "slots": answer.slots, "reply": answer.reply}
