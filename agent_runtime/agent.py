"""The front door. It wires the parts together and holds no logic of its own."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import wraps
from os import PathLike
from typing import Any, Self

from pydantic import BaseModel

from agent_runtime.core.consent import Reader
from agent_runtime.core.errors import AgentError, ConfigError, InvalidInput, NotFound
from agent_runtime.core.journal import Entry, Verification
from agent_runtime.core.language import Language, languages
from agent_runtime.core.settings import Settings
from agent_runtime.core.sync import blocking, run_sync
from agent_runtime.core.turns import Event, Said, Turn
from agent_runtime.core.values import check_id, expect, moment
from agent_runtime.gate.policy import Policy
from agent_runtime.gate.registry import Registry
from agent_runtime.gate.tools import Tool
from agent_runtime.models.base import Model
from agent_runtime.models.history import History
from agent_runtime.models.registry import as_model
from agent_runtime.runtime import cases, retention, streaming, views
from agent_runtime.runtime.briefing import Briefing
from agent_runtime.runtime.chat import Chat
from agent_runtime.runtime.decisions import Decisions
from agent_runtime.runtime.deliberation import Proposer
from agent_runtime.runtime.executor import Executor
from agent_runtime.runtime.ledger import Ledger
from agent_runtime.runtime.looks import Gate
from agent_runtime.runtime.outbox import Outbox
from agent_runtime.runtime.sweep import Sweeper
from agent_runtime.runtime.tasks import Tasks
from agent_runtime.runtime.vetting import Check
from agent_runtime.runtime.views import InboxItem, Listing
from agent_runtime.stores.base import Store
from agent_runtime.stores.urls import open_store

LanguageChoice = str | PathLike[str] | Language


class Agent:
    """A model that proposes, and the runtime that decides. Any number may share one store."""

    def __init__(
        self,
        model: str | Model | Sequence[str | Model] | None,
        *,
        tools: Iterable[Tool[..., Any]] = (),
        policy: Policy | None = None,
        store: str | Store = "sqlite:///agent.db",
        instructions: str = "",
        slots: type[BaseModel] | None = None,
        checks: Iterable[Check] = (),
        deps: Any = None,
        language: LanguageChoice | Sequence[LanguageChoice] = "en",
        on_turn: Callable[[Turn], Any] | None = None,
        clock: Callable[[], datetime] | None = None,
        history: History | None = None,
        shadow: Policy | None = None,
        settings: Settings | None = None,
    ) -> None:
        expect("`tools`", tools, Iterable, "a list of tools")
        expect("`checks`", checks, Iterable, "a list of functions")
        expect("`policy`", policy, Policy | None, "a Policy")
        expect("`shadow`", shadow, Policy | None, "a Policy")
        if not hasattr(store, "commit"):
            expect("`store`", store, str, "a URL, such as 'sqlite:///agent.db'")
        expect("`instructions`", instructions, str, "a string")
        expect("`history`", history, History | None, "a History")
        expect("`settings`", settings, Settings | None, "a Settings")
        expect("`on_turn`", print if on_turn is None else on_turn, Callable, "a function")
        tools, checks = tuple(tools), tuple(checks)
        self._options = {name: value for name, value in locals().items() if name != "self"}
        for check in checks:
            expect("Each of `checks`", check, Callable, "a function")
        self.model = None if model is None else as_model(model)
        self.policy = policy or Policy(version="none")
        self.store = open_store(store) if isinstance(store, str) else store
        self.settings = settings or Settings()
        self.deps, self.clock, self.slots = deps, clock, slots
        registry, spoken = Registry(tools, self.policy), languages(language)
        self.tools: Mapping[str, Tool[..., Any]] = registry.tools
        self._ledger = Ledger(
            self.store, self.settings, spoken[0], _seconds(clock), notifies=on_turn is not None
        )
        self._tasks = Tasks()
        gate = Gate(registry, self.policy, shadow, deps)
        executor = Executor(self._ledger, gate, Outbox(self._ledger, on_turn), self._tasks)
        proposer = None
        if self.model is not None:
            briefing = Briefing(registry, instructions, slots)
            proposer = Proposer(self.model, gate, briefing, history or History(), checks)
        self._chat = Chat(executor, proposer, Reader(spoken))
        self._decisions = Decisions(executor)
        self._sweeper = Sweeper(executor)
        self._entered = 0
        self._sweep: tuple[asyncio.Event, asyncio.Task[None]] | None = None

    def replace(self, **changes: Any) -> "Agent":
        """Another agent, built like this one except for the arguments given."""
        return Agent(**{**self._options, "model": self.model, "store": self.store, **changes})

    def start(self) -> None:
        """Sweep in the background until `close`, as `async with` does. A repeat does nothing."""
        if self._sweeping():
            return
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise ConfigError(
                "`start` needs an event loop. Call `sweep_sync` on a timer."
            ) from None
        stop = asyncio.Event()
        self._sweep = stop, self._tasks.spawn(self._sweeper.sweep_until(stop))

    def _sweeping(self) -> asyncio.Task[None] | None:
        if self._sweep is None or self._sweep[0].is_set() or self._sweep[1].done():
            return None
        return self._sweep[1]

    async def __aenter__(self) -> Self:
        """Sweep in the background until the block ends."""
        self.start()
        self._entered += 1
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._entered -= 1
        if not self._entered:
            await self.close()

    async def close(self) -> None:
        """Let running actions finish, then release the store's and the model's connections."""
        if self._sweep:
            self._sweep[0].set()
        await self._tasks.finish(besides=self._sweeping)
        if self._sweeping():  # It was started again meanwhile, and is closed again later.
            return
        await self.store.close()
        if close := getattr(self.model, "close", None):
            await close()

    # The customer

    async def step(
        self,
        conversation: str,
        text: str,
        *,
        user: str | None,
        message_id: str | None = None,
    ) -> Turn:
        """Take one message. A `message_id` seen before returns its case's present turn."""
        return await self._chat.take(conversation, text, user, message_id)

    def stream(
        self,
        conversation: str,
        text: str,
        *,
        user: str | None,
        message_id: str | None = None,
    ) -> AsyncGenerator[Event | Turn, None]:
        """As `step`, yielding events and last the turn. Closing it stops the model, not a tool."""
        take = self._chat.take
        return streaming.stream(lambda emit: take(conversation, text, user, message_id, emit))

    async def confirm(self, plan_id: str, *, user: str | None) -> Turn:
        return await self._decisions.press(plan_id, user, yes=True)

    async def decline(self, plan_id: str, *, user: str | None) -> Turn:
        """Say no, or withdraw a yes while no action has been claimed."""
        return await self._decisions.press(plan_id, user, yes=False)

    async def transcript(
        self, conversation: str, *, user: str | None, after: int = 0, limit: int | None = None
    ) -> list[Said]:
        """What was said, for its own customer. `after` and `limit` are as in `journal`."""
        tx = await self._ledger.open(check_id("conversation id", conversation))
        cases.check_owner(tx, user)
        if after == tx.record.seq:
            return []
        return views.transcript(await self.journal(conversation, after=after, limit=limit))

    async def invoke(
        self, tool: Tool[..., Any] | str, args: Mapping[str, Any], *, user: str, key: str
    ) -> Turn:
        """Gate and run one call, at most once for this user's key. The caller has the consent."""
        expect("`tool`", tool, Tool | str, "a tool or its name", InvalidInput)
        name = tool if isinstance(tool, str) else tool.name
        return await self._decisions.invoke(name, args, user, key)

    # Staff

    async def approve(self, plan_id: str, *, reviewer: str, seen: str | None = None) -> Turn:
        """With an inbox item's `token` as `seen`, it raises `Conflict` if the item has changed."""
        return await self._decisions.approve(plan_id, reviewer, seen)

    async def reject(self, plan_id: str, *, reviewer: str, reason: str = "") -> Turn:
        """The reason is for staff only."""
        return await self._decisions.reject(plan_id, reviewer, reason)

    async def counter(
        self,
        plan_id: str,
        args: Mapping[str, Any],
        *,
        reviewer: str,
        action_id: str | None = None,
        note: str = "",
        seen: str | None = None,
    ) -> Turn:
        """Offer the plan with these arguments changed. That is a new plan, and needs a new yes."""
        return await self._decisions.counter(plan_id, reviewer, args, action_id, note, seen)

    async def resolve(
        self, action_id: str, *, applied: bool, reviewer: str, note: str = "", result: Any = None
    ) -> Turn:
        """Record what a person has found out about an action in doubt."""
        return await self._decisions.resolve(action_id, applied, reviewer, note, result)

    async def reply(self, conversation: str, text: str, *, reviewer: str) -> Turn:
        """Write to a customer who was handed off."""
        return await self._decisions.answer(conversation, reviewer, text or "")

    async def release(self, conversation: str, *, reviewer: str) -> Turn:
        """Give a conversation that was handed off back to the model, with a fresh budget."""
        return await self._decisions.answer(conversation, reviewer, None)

    async def inbox(self, *, limit: int | None = None, after: str | None = None) -> list[InboxItem]:
        """What waits for a person, oldest first, from up to `limit` conversations."""
        return await views.inbox(self._ledger, limit, after)

    # The record

    async def status(self, plan_id: str) -> Turn:
        """The present turn of a plan, or of the case with this reference."""
        tx = await self._ledger.open((await self._ledger.file(plan_id)).conversation)
        case = await tx.case(plan_id)
        if plan_id != case.id:
            cases.plan_of(case, plan_id)
        return tx.turn(case)

    async def latest(self, conversation: str) -> Turn:
        """The present turn of the case that waits for a yes or, without one, that last spoke."""
        tx = await self._ledger.open(check_id("conversation id", conversation))
        if (case := tx.record.open_case) and case.plan:
            return tx.turn(case)
        if tx.record.latest is None:
            raise NotFound(f"Nothing has been said in {conversation!r}.")
        return tx.turn(await tx.case(tx.record.latest))

    async def conversations(
        self,
        *,
        user: str | None = None,
        limit: int = 50,
        after: str | None = None,
        oldest_first: bool = False,
    ) -> list[Listing]:
        """A page of all conversations, latest first, or of one user's, by id."""
        user = user and check_id("user", user)
        return await views.conversations(self._ledger, user, limit, after, not oldest_first)

    async def journal(
        self, conversation: str, *, after: int = 0, limit: int | None = None
    ) -> list[Entry]:
        """The entries after number `after`, for staff. A negative `after` counts from the end."""
        conversation = check_id("conversation id", conversation)
        return await views.entries(self._ledger, conversation, after, limit)

    async def audit(self, conversation: str, *, head: str | None = None) -> Verification:
        """Verify the journal's hash chain, and that it still holds a `head` exported earlier."""
        return await views.verify(self._ledger, check_id("conversation id", conversation), head)

    async def sweep(self) -> int:
        """Do what is due, and return for how many conversations. Safe from many workers."""
        return await self._sweeper.sweep()

    async def erase(self, user: str) -> bool:
        """Forget a customer's content. False: an action is in doubt, and the sweep will finish."""
        return await retention.erase(self._ledger, check_id("user", user))

    async def prune(self, older_than: timedelta) -> int:
        """Delete finished conversations idle this long, and longer than any rule looks back."""
        if not (isinstance(older_than, timedelta) and older_than >= timedelta()):
            raise InvalidInput("`older_than` must be a timedelta that is not negative.")
        keep = max([older_than, *filter(None, map(self.policy.period, self.policy.rules))])
        return await retention.prune(self._ledger, self._ledger.now() - keep.total_seconds())

    async def pruned_until(self) -> datetime | None:
        """Before this time, the journal may be incomplete."""
        seconds = await retention.pruned_until(self._ledger)
        return None if seconds is None else moment(seconds)

    step_sync = blocking(step)
    confirm_sync = blocking(confirm)
    decline_sync = blocking(decline)
    transcript_sync = blocking(transcript)
    invoke_sync = blocking(invoke)
    approve_sync = blocking(approve)
    reject_sync = blocking(reject)
    counter_sync = blocking(counter)
    resolve_sync = blocking(resolve)
    reply_sync = blocking(reply)
    release_sync = blocking(release)
    inbox_sync = blocking(inbox)
    status_sync = blocking(status)
    latest_sync = blocking(latest)
    conversations_sync = blocking(conversations)
    journal_sync = blocking(journal)
    audit_sync = blocking(audit)
    sweep_sync = blocking(sweep)
    erase_sync = blocking(erase)
    prune_sync = blocking(prune)
    pruned_until_sync = blocking(pruned_until)

    @wraps(close)
    def close_sync(self) -> None:
        if self._tasks.on_this_thread():  # It would wait for work that it is itself blocking.
            raise AgentError("Work is under way on this thread's loop. Use `await agent.close()`.")
        run_sync(self.close())


def _seconds(clock: Callable[[], datetime] | None) -> Callable[[], float]:
    if clock is None:
        return time.time
    now = clock() if callable(clock) else None
    if not isinstance(now, datetime) or now.utcoffset() is None:
        raise ConfigError("`clock` must give aware datetimes, like `lambda: datetime.now(UTC)`.")
    return lambda: clock().timestamp()
