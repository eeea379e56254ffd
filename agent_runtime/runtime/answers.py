"""What a customer's message does to the conversation's cases: by its plain words, or by a proposal.

It decides and stages. Nothing here is committed, and nothing runs.
"""

from msgspec import Struct

from agent_runtime.core.consent import Plain, Reader
from agent_runtime.core.proposals import Intent
from agent_runtime.core.records import Case, PlanRecord
from agent_runtime.core.states import COLLECT, EXECUTE, Outcome, State
from agent_runtime.core.turns import Author
from agent_runtime.runtime import cases
from agent_runtime.runtime.ledger import Transaction
from agent_runtime.runtime.vetting import Accepted

_NO = (Plain.NO, Plain.WITHDRAW)


class Answering(Struct):
    tx: Transaction
    reader: Reader
    text: str
    message_id: str | None
    showing: tuple[str | None, float] | None
    """Which plan's summary was the last thing said when the message arrived, and when."""
    others: list[Case] = []
    """Other cases that it ended, which the customer hears of first."""
    more: bool = False
    """It was a yes that also asks for something else."""

    def without_model(self) -> tuple[Case, bool]:
        """The message's case, and whether it has had its answer."""
        tx, record = self.tx, self.tx.record
        plain, case = self.reader.plain(self.text), record.open_case
        says_no = plain in _NO
        if case and case.plan and cases.expire(tx, case):
            if says_no or plain is Plain.YES or self.reader.agrees(self.text, case.plan.summary):
                return self._hear(case), True
            self.others.append(case)
            case = None
        # During a hand-off, that is a counter-offer.
        if case and case.plan and (record.asking or not record.handed_off):
            if plain is Plain.YES:
                self._yes(self._hear(case), case.plan, agreed=True, by="plain")
                return case, True
            if says_no:
                cases.end(tx, self._hear(case), Outcome.DECLINED)
                return case, True
        for agreed in record.unstarted if says_no else ():
            # A "no" after some other exchange is an answer to that one.
            if record.latest == agreed.id or (record.handed_off and plain is Plain.WITHDRAW):
                cases.end(tx, self._hear(agreed), Outcome.DECLINED)
                return agreed, True
        if record.handed_off:
            return self._hear(record.handed_off), True
        case = self._hear(case or tx.start_case())
        if plain is Plain.PERSON or _over_budget(tx):
            cases.hand_off(tx, case)
            return case, True
        return case, False

    def _hear(self, case: Case) -> Case:
        payload = {"text": self.text}
        self.tx.log(
            "message", case, {"author": Author.CUSTOMER, "message_id": self.message_id}, payload
        )
        return self._take(case)

    def _take(self, case: Case) -> Case:
        """A repeat of the message will get this case's present turn."""
        self.tx.attend(case)
        if self.message_id is not None:
            self.tx.record.taken[self.message_id] = case.id
        return case

    def _yes(self, case: Case, plan: PlanRecord, agreed: bool, by: str) -> bool:
        record = self.tx.record
        if agreed and self.showing == (plan.id, record.asked) and record.asking == plan.id:
            cases.consent(self.tx, case, plan, by)
            return True
        self.tx.say(case, "plain_yes")
        cases.show(self.tx, case, plan)
        return False

    def by_proposal(self, case: Case, accepted: Accepted, denial: str | None) -> Case:
        """Where a proposal agrees to a plan or calls one off, only the record may say so."""
        proposal = accepted.proposal
        if accepted.target is EXECUTE and case.plan:
            agreed = self.reader.agrees(self.text, case.plan.summary)
            self.more = (
                self._yes(case, case.plan, agreed, "words") and proposal.intent is Intent.MORE
            )
            return case
        gives_up = accepted.target is State.FAILED and proposal.intent is not Intent.HAND_OFF
        withdraws = proposal.intent is Intent.WITHDRAW
        may_refuse = withdraws or (gives_up and not case.plan)
        if (
            may_refuse
            and self.tx.record.unstarted
            and (withdraws or self.reader.refuses(self.text))
        ):
            return self._withdraw(case, accepted, gives_up)
        self._move(case, accepted, "" if withdraws else proposal.reply.strip(), denial)
        return case

    def _withdraw(self, case: Case, accepted: Accepted, gives_up: bool) -> Case:
        # All of them, since nothing here says which. Asking again is cheap, and a payment is not.
        for agreed in self.tx.record.unstarted:
            cases.end(self.tx, agreed, Outcome.DECLINED)
            self.others.append(agreed)
        if accepted.actions or case.plan:
            self._move(case, accepted, "", None)
            return case
        if gives_up:
            cases.close(self.tx, case, Outcome.DECLINED)
        self.tx.record.latest = self.others[-1].id
        return self._take(self.others.pop())

    def _move(self, case: Case, accepted: Accepted, reply: str, denial: str | None) -> None:
        tx = self.tx
        if case.plan and (accepted.actions or accepted.target is COLLECT):
            cases.revise(tx, case)
        if accepted.actions:
            cases.propose(tx, case, [look.record() for look in accepted.actions])
        if reply:
            tx.post(case, Author.MODEL, reply)
        if accepted.proposal.intent is Intent.HAND_OFF:
            cases.hand_off(tx, case)
        elif accepted.target is State.FAILED and denial:
            cases.end(tx, case, Outcome.DENIED, reason=denial)
        elif accepted.target is State.FAILED:
            cases.end(tx, case, Outcome.DECLINED if case.plan else Outcome.FAILED)
        elif denial:
            tx.say(case, "denied", reason=denial)
        elif not reply and case.plan is None:
            tx.say(case, "listening")

    def give_up(self, case: Case, denial: str | None) -> None:
        tx = self.tx
        why = tx.words(case, "denied", reason=denial) if denial else tx.words(case, "gave_up")
        tx.post(case, Author.RUNTIME, f"{why} {tx.words(case, 'offer_person')}")

    def ask_to_resend(self, case: Case) -> None:
        self.tx.say(case, "model_down")
        if self.message_id is not None:  # Sending it again must reach the model.
            del self.tx.record.taken[self.message_id]


def _over_budget(tx: Transaction) -> bool:
    record, settings = tx.record, tx.settings
    return record.model_calls >= settings.budget_calls or record.tokens >= settings.budget_tokens
