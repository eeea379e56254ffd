"""One customer message, from its arrival to the commit that answers it."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from agent_runtime.core.consent import Reader
from agent_runtime.core.errors import ConfigError, InvalidInput, ModelError, OutputError
from agent_runtime.core.records import INVOKED, Case
from agent_runtime.core.states import COLLECT, CONFIRM
from agent_runtime.core.turns import Turn
from agent_runtime.core.usage import Usage
from agent_runtime.core.values import check_id, check_text, describe
from agent_runtime.runtime import cases, telemetry
from agent_runtime.runtime.answers import Answering
from agent_runtime.runtime.deliberation import Abandoned, Deliberation, Proposer
from agent_runtime.runtime.executor import CONFLICT, Executor
from agent_runtime.runtime.ledger import Transaction
from agent_runtime.runtime.queue import Place, join
from agent_runtime.runtime.streaming import Emit
from agent_runtime.runtime.tasks import log


@dataclass(slots=True)
class Chat:
    executor: Executor
    proposer: Proposer | None
    reader: Reader
    lines: dict[object, list[Place]] = field(default_factory=dict)

    def take(
        self,
        conversation: str,
        text: str,
        user: str | None,
        message_id: str | None,
        emit: Emit | None = None,
    ) -> Coroutine[Any, Any, Turn]:
        if self.proposer is None:
            raise ConfigError("This agent has no model, so it can only `invoke`. Give it one.")
        conversation = check_id("conversation id", conversation)
        if conversation.startswith(INVOKED):
            raise InvalidInput(f"Conversation ids that begin with {INVOKED!r} are reserved.")
        if user is not None:
            user = check_id("user", user)
        if message_id is not None:
            message_id = check_id("message id", message_id)
        text = check_text("message", text, self.executor.ledger.settings.message_chars)
        arrival = _Arrival(self, self.proposer, conversation, text, user, message_id, emit)
        telemetry.find_providers()
        return telemetry.traced("turn", "", arrival.answer())


class _Arrival(Struct):
    chat: Chat
    proposer: Proposer
    conversation: str
    text: str
    user: str | None
    message_id: str | None = None
    emit: Emit | None = None
    rest_only: bool = False
    """The message is on the record, and its yes has been dealt with."""
    more: bool = False
    showing: tuple[str | None, float] | None = None
    abandoned: list[Abandoned] = []

    async def answer(self) -> Turn:
        ledger = self.chat.executor.ledger
        arrived, place, attempt = ledger.now(), join(self.chat.lines, self.conversation), 0
        try:
            if place.called:
                await place.called
            while True:
                tx = await ledger.open_or_start(
                    self.conversation, self.user, attempt, self.message_id
                )
                cases.check_owner(tx, self.user)
                # Behind another message, or older than the summary, it was typed to something else.
                if not (attempt or place.called or self.rest_only) and tx.record.asked <= arrived:
                    self.showing = tx.record.asking, tx.record.asked
                tx.on_commit = place.leave
                if turn := await (_repeat(tx, tx.seen) if tx.seen else self._attempt(tx)):
                    break
                attempt += 1
        finally:
            place.leave()
        return await self._follow_up(turn) if self.more else turn

    async def _follow_up(self, receipt: Turn) -> Turn:
        """Go on with what a message asked for besides its yes."""
        rest = _Arrival(self.chat, self.proposer, self.conversation, self.text, self.user)
        rest.rest_only, executor = True, self.chat.executor
        try:
            turn = await rest.answer()
        except BaseException:
            executor.tasks.spawn(executor.outbox.announce(self.conversation, receipt.reference))
            raise
        turn.usage.add(receipt.usage)
        # The outcome of the yes stays in view, unless the rest has led somewhere itself.
        main = receipt if turn.state is COLLECT else turn
        main.messages, main.usage = [*receipt.messages, *turn.messages], turn.usage
        return main

    async def _attempt(self, tx: Transaction) -> Turn | None:
        for each in self.abandoned:
            each.log(tx)
        answering = Answering(tx, self.chat.reader, self.text, self.message_id, self.showing)
        if self.rest_only:
            case, answered = tx.record.open_case or tx.start_case(), False
        else:
            case, answered = answering.without_model()
        if answered:
            turn = await self.chat.executor.proceed(tx, case)
        else:
            turn = await self._with_model(tx, case, answering)
        if turn is CONFLICT:
            return CONFLICT
        for each in self.abandoned:
            turn.usage.add(each.usage)
        if answering.others:
            turn.messages[:0] = [said for other in answering.others for said in other.said]
        self.more = answering.more and not self.rest_only
        return turn

    async def _with_model(self, tx: Transaction, case: Case, answering: Answering) -> Turn | None:
        talk = Deliberation.of(self.proposer, tx, case, self.text, self.emit, self.rest_only)
        try:
            case = await _deliberate(talk, answering)
        except asyncio.CancelledError:
            self.abandoned.append(await talk.abandon(cancelled=True))
            await asyncio.wait([self.chat.executor.tasks.spawn(self._journal_abandoned())])
            raise
        if not await tx.commit():
            self.abandoned.append(await talk.abandon(cancelled=False))
            return CONFLICT
        if case.open or case.state is not CONFIRM:
            return tx.turn(case, talk.usage)
        # The consent has a commit of its own, so losing a race for the resource costs no call.
        apply = self.chat.executor.apply
        turn = await apply(self.conversation, lambda tx: tx.case(case.id), unheard=False)
        turn.usage = talk.usage
        return turn

    async def _journal_abandoned(self) -> None:
        ledger, attempt = self.chat.executor.ledger, 0
        while True:
            tx = await ledger.open_or_start(self.conversation, self.user, attempt)
            cases.check_owner(tx, self.user)
            for each in self.abandoned:
                each.log(tx)
            tx.record.asking = None  # The message may have been an objection.
            if await tx.commit():
                return
            attempt += 1


async def _repeat(tx: Transaction, case_id: str) -> Turn | None:
    case = await tx.case(case_id)
    tx.promise_outcome(case)
    return tx.turn(case) if await tx.commit() else CONFLICT


async def _deliberate(talk: Deliberation, answering: Answering) -> Case:
    tx, case = talk.tx, talk.case
    try:
        try:
            accepted = await talk.run()
        finally:
            tx.now = tx.ledger.now()  # The model has taken a while.
        case = answering.by_proposal(case, accepted, talk.denial)
    except OutputError:
        answering.give_up(case, talk.denial)
    except ModelError as error:
        log.warning("The model is unavailable: %s", error)
        tx.log("abandoned", case, {"why": "model", "usage": Usage()}, {"error": describe(error)})
        answering.ask_to_resend(case)
    tx.record.spend(talk.usage)
    if case.plan and case.open and not (case.said and tx.record.asking == case.plan.id):
        cases.show(tx, case, case.plan)
    return case
