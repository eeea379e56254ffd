"""One customer message, from its arrival to the commit that answers it."""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from itertools import count

from agent_runtime.core.consent import Plain, Reader
from agent_runtime.core.errors import ConfigError, InvalidInput, ModelError, OutputError
from agent_runtime.core.journal import Draft
from agent_runtime.core.proposals import Intent
from agent_runtime.core.records import Case, Seen
from agent_runtime.core.states import Outcome, State
from agent_runtime.core.turns import Author, Turn
from agent_runtime.core.usage import Usage
from agent_runtime.core.values import check_id, check_text, describe
from agent_runtime.runtime import cases, telemetry
from agent_runtime.runtime.decisions import INVOKED
from agent_runtime.runtime.deliberation import Deliberation, Proposer
from agent_runtime.runtime.executor import Executor
from agent_runtime.runtime.ledger import Transaction, message_key
from agent_runtime.runtime.queue import Place
from agent_runtime.runtime.streaming import Emit
from agent_runtime.runtime.tasks import log
from agent_runtime.runtime.vetting import Accepted


@dataclass(slots=True)
class Chat:
    executor: Executor
    proposer: Proposer | None
    reader: Reader
    lines: dict[object, deque[Place]] = field(default_factory=dict)

    async def take(
        self,
        conversation: str,
        text: str,
        user: str | None,
        message_id: str | None,
        emit: Emit | None = None,
    ) -> Turn:
        if self.proposer is None:
            raise ConfigError("This agent has no model, so it can only `invoke`. Give it one.")
        if check_id("conversation id", conversation).startswith(INVOKED):
            raise InvalidInput(f"Conversation ids that begin with {INVOKED!r} are reserved.")
        if user is not None:
            check_id("user", user)
        if message_id is not None:
            check_id("message id", message_id)
        text = check_text("message", text, self.executor.ledger.settings.message_chars)
        arrival = _Arrival(self, self.proposer, conversation, text, user, message_id, emit)
        with telemetry.span("turn", "", conversation=conversation) as span:
            turn = await arrival.answer()
            if arrival.more:
                turn = await arrival.follow_up(turn)
            turn.usage = arrival.usage
            span.set(turn=turn)
        return turn


class _Arrival:
    def __init__(
        self,
        chat: Chat,
        proposer: Proposer,
        conversation: str,
        text: str,
        user: str | None,
        message_id: str | None,
        emit: Emit | None,
    ) -> None:
        self.chat, self.proposer, self.executor = chat, proposer, chat.executor
        self.conversation, self.text, self.user = conversation, text, user
        self.message_id, self.emit = message_id, emit
        self.at = self.executor.ledger.now()
        self.usage = Usage()
        self.more = False
        self._following_up = False
        self._answers: tuple[str | None, float] | None = None
        """The showing of a plan that this message can be a yes to."""
        self._abandoned: list[Draft] = []
        self._deliberation: Deliberation | None = None
        self._others: list[Case] = []
        """Other cases that it ended, which the customer hears of first."""

    async def answer(self) -> Turn:
        place = Place(self.chat.lines, self.conversation)
        try:
            if place.called:
                await place.called
            attempt = 0
            while not (turn := await self._attempt(attempt, place)):
                attempt += 1
            return turn
        finally:
            place.leave()

    async def follow_up(self, receipt: Turn) -> Turn:
        """Go on with what the message asked for besides its yes."""
        self._following_up, self.message_id, self.emit = True, None, None
        turn = await self.answer()
        turn.messages[:0] = receipt.messages
        return turn

    async def _attempt(self, attempt: int, place: Place) -> Turn | None:
        ledger = self.executor.ledger
        tx = await ledger.open_or_start(self.conversation, self.user, attempt, self.message_id)
        cases.check_owner(tx.record, self.user)
        if tx.seen:
            return tx.turn(await tx.case(tx.seen))
        # Behind another message, or before the summary was written, it was typed to something else.
        if not attempt and not place.called and tx.record.asked <= self.at:
            self._answers = None if self._following_up else (tx.record.asking, tx.record.asked)
        self._deliberation, self._others, self.more = None, [], False
        for draft in self._abandoned:
            _charge(tx, draft)
        try:
            case = await self._decide(tx)
        except asyncio.CancelledError:
            if self._abandon(tx):
                await asyncio.wait([self.executor.tasks.spawn(self._journal_abandoned())])
            raise
        if self._deliberation is None:
            turn = await self.executor.proceed(tx, case, committed=place.leave)
        elif await tx.commit():
            # Committed by itself, so that losing a race for the resource costs no model call.
            place.leave()
            self.usage.add(self._deliberation.usage)
            turn = await self._go_on(tx, case)
        else:
            turn = None
        if turn is None:
            self._abandon(tx)
            return None
        self._abandoned = []
        for other in reversed(self._others):
            turn.messages[:0] = other.said
        return turn

    async def _go_on(self, tx: Transaction, case: Case) -> Turn:
        if case.open or case.state is not State.CONFIRM:
            return tx.turn(case)
        return await self.executor.apply(
            self.conversation, lambda tx: tx.case(case.id), by_customer=True
        )

    async def _decide(self, tx: Transaction) -> Case:
        record = tx.record
        plain = None if self._following_up else self.chat.reader.plain(self.text)
        case = record.open_case
        withdrawable = _withdrawable(tx)
        if case and cases.expire(tx, case):
            if plain in (Plain.YES, Plain.NO):
                return self._hear(tx, case)
            self._others.append(case)
            case = None
        says_no = plain is Plain.WITHDRAW or (plain is Plain.NO and not (case or record.handed_off))
        if withdrawable and says_no and not (case and case.plan):
            cases.end(tx, self._hear(tx, withdrawable), Outcome.DECLINED)
            return withdrawable
        if record.handed_off:
            return self._hear(tx, record.handed_off)
        case = self._hear(tx, case or tx.start_case())
        if case.plan and plain is Plain.YES:
            self._yes(tx, case, agreed=True, by="plain")
        elif case.plan and plain in (Plain.NO, Plain.WITHDRAW):
            cases.end(tx, case, Outcome.DECLINED)
        elif plain is Plain.PERSON or _over_budget(tx):
            cases.hand_off(tx, case)
        else:
            return await self._deliberate(tx, case)
        return case

    def _hear(self, tx: Transaction, case: Case) -> Case:
        tx.attend(case)
        if not self._following_up:
            payload = {"text": self.text}
            tx.log("message", case, payload, author=Author.CUSTOMER, message_id=self.message_id)
        if self.message_id is not None:
            tx.write(message_key(self.conversation, self.message_id), Seen(case.id))
        return case

    def _yes(self, tx: Transaction, case: Case, agreed: bool, by: str) -> bool:
        plan, record = case.plan, tx.record
        if (
            plan
            and agreed
            and self._answers == (plan.id, record.asked)
            and record.asking == plan.id
        ):
            cases.consent(tx, case, plan, by)
            return True
        if plan:
            tx.say(case, "plain_yes")
            cases.show(tx, case, plan)
        return False

    async def _deliberate(self, tx: Transaction, case: Case) -> Case:
        text = self.text
        if self._following_up:
            text = f"{text}\n[runtime] The yes has been dealt with. Answer only the rest."
        talk = self._deliberation = Deliberation(self.proposer, tx, case, text, self.emit)
        try:
            accepted = await talk.run()
        except ModelError as error:
            tx.now = tx.ledger.now()
            self._apologize(tx, case, talk, error)
        else:
            tx.now = tx.ledger.now()
            case = self._apply(tx, case, accepted, talk.denial)
        tx.record.model_calls += talk.usage.model_calls
        tx.record.tokens += talk.usage.tokens
        if case.open and case.plan and not _shown(tx, case):
            cases.show(tx, case, case.plan)
        return case

    def _apologize(self, tx: Transaction, case: Case, talk: Deliberation, error: Exception) -> None:
        if isinstance(error, OutputError):
            first = ("denied", {"reason": talk.denial}) if talk.denial else ("gave_up", {})
            words = f"{tx.words(case, first[0], **first[1])} {tx.words(case, 'offer_person')}"
            tx.post(case, Author.RUNTIME, words)
            return
        log.warning("The model is unavailable: %s", error)
        tx.log("abandoned", case, {"error": describe(error)}, why="model", usage=Usage())
        tx.say(case, "model_down")
        if self.message_id is not None:  # Sending it again must reach the model.
            del tx.writes[message_key(self.conversation, self.message_id)]

    def _apply(self, tx: Transaction, case: Case, accepted: Accepted, denial: str | None) -> Case:
        proposal, target, reader = accepted.proposal, accepted.target, self.chat.reader
        if target is State.EXECUTE and case.plan:
            # The model's reply is dropped: only the record may say what comes of this.
            agreed = reader.agrees(self.text, case.plan.summary)
            self.more = self._yes(tx, case, agreed, "words") and proposal.intent is Intent.MORE
            return case
        gives_up = target is State.FAILED and proposal.intent is not Intent.HAND_OFF
        calls_off = proposal.intent is Intent.WITHDRAW or (gives_up and reader.refuses(self.text))
        if calls_off and case.plan is None and (withdrawn := _withdrawable(tx)):
            cases.end(tx, withdrawn, Outcome.DECLINED)
            if gives_up:
                cases.close(tx, case, Outcome.DECLINED)
            if not accepted.actions and (gives_up or not proposal.reply.strip()):
                return withdrawn
            self._others.append(withdrawn)
        if case.plan and (accepted.actions or target is State.COLLECT):
            cases.revise(tx, case)
        if accepted.actions:
            cases.propose(tx, case, [look.record() for look in accepted.actions])
        if reply := proposal.reply.strip():
            tx.post(case, Author.MODEL, reply)
        if gives_up and denial:
            cases.end(tx, case, Outcome.DENIED, reason=denial)
        elif gives_up:
            cases.end(tx, case, Outcome.DECLINED if case.plan else Outcome.FAILED)
        elif target is State.FAILED:
            cases.hand_off(tx, case)
        elif denial:
            tx.say(case, "denied", reason=denial)
        elif not reply and case.plan is None:
            tx.say(case, "listening")
        return case

    def _abandon(self, tx: Transaction) -> bool:
        """Keep what a turn that will not commit has spent and judged."""
        if self._deliberation:
            usage = self._deliberation.usage
            self.usage.add(usage)
            verdicts = [draft for draft in tx.drafts if draft[0] == "verdict"]
            detail = {"why": "turn", "usage": usage, "verdicts": [each[3] for each in verdicts]}
            payload = {"verdicts": [each[4] for each in verdicts]}
            self._abandoned.append(("abandoned", None, None, detail, payload))
        return bool(self._abandoned)

    async def _journal_abandoned(self) -> None:
        for attempt in count():
            tx = await self.executor.ledger.open_or_start(self.conversation, self.user, attempt)
            cases.check_owner(tx.record, self.user)
            for draft in self._abandoned:
                _charge(tx, draft)
            if await tx.commit():
                return


def _charge(tx: Transaction, abandoned: Draft) -> None:
    usage = abandoned[3]["usage"]
    tx.drafts.append(abandoned)
    tx.record.model_calls += usage.model_calls
    tx.record.tokens += usage.tokens


def _shown(tx: Transaction, case: Case) -> bool:
    return bool(case.said and case.plan and tx.record.asking == case.plan.id)


def _withdrawable(tx: Transaction) -> Case | None:
    """The latest case that the customer has agreed to and that has not started."""
    for case in reversed(tx.record.cases):
        if case.state is State.CONFIRM and not case.open:
            return case
    return None


def _over_budget(tx: Transaction) -> bool:
    record, settings = tx.record, tx.settings
    return record.model_calls >= settings.budget_calls or record.tokens >= settings.budget_tokens
