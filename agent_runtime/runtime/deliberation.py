"""The model's part of a turn: it looks things up and proposes until a proposal is accepted."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from agent_runtime.core.errors import ContextOverflow, ModelError, OutputError
from agent_runtime.core.proposals import Intent, Proposal
from agent_runtime.core.records import Case, dump
from agent_runtime.core.states import State
from agent_runtime.core.turns import Progress
from agent_runtime.core.usage import Usage
from agent_runtime.core.values import cut, describe, encodable, jsonable, sentence
from agent_runtime.core.waiting import within
from agent_runtime.models.asking import ask
from agent_runtime.models.base import (
    ChatMessage,
    Model,
    Request,
    Response,
    ToolCall,
    estimate_tokens,
)
from agent_runtime.models.history import History, tokens_in
from agent_runtime.models.proposing import read_proposal
from agent_runtime.runtime import telemetry
from agent_runtime.runtime.briefing import Briefing
from agent_runtime.runtime.ledger import Transaction
from agent_runtime.runtime.looks import Gate, Look
from agent_runtime.runtime.prompt import Prompt, result_text
from agent_runtime.runtime.streaming import Emit, LiveReply
from agent_runtime.runtime.tasks import log
from agent_runtime.runtime.vetting import Accepted, Check, Denied, Vetting

JOURNALLED_CHARS = 20_000


@dataclass(slots=True)
class Proposer:
    """A model, and all that an agent puts around it."""

    model: Model
    gate: Gate
    briefing: Briefing
    history: History
    checks: Sequence[Check]


@dataclass(slots=True)
class Abandoned:
    """What a turn that will not commit has spent and judged."""

    usage: Usage
    verdicts: list[tuple[dict[str, Any], Mapping[str, Any]]]
    read_at: int

    def log(self, tx: Transaction) -> None:
        detail = {"why": "turn", "usage": self.usage, "verdicts": [d for d, _ in self.verdicts]}
        erased_since = tx.record.erased > self.read_at
        payload = {} if erased_since else {"verdicts": [payload for _, payload in self.verdicts]}
        tx.log("abandoned", None, detail, payload)
        tx.record.spend(self.usage)


class Deliberation(Struct):
    proposer: Proposer
    tx: Transaction
    case: Case
    text: str
    emit: Emit | None
    usage: Usage
    _read_at: int
    _prompt: Prompt
    _vetting: Vetting
    _live: LiveReply | None
    denial: str | None = None
    """Why the gate denied the last calls that were proposed, if it did."""
    _action_denied: bool = False
    _rounds: int = 0
    _retrying: bool = False

    @staticmethod
    def of(
        proposer: Proposer,
        tx: Transaction,
        case: Case,
        text: str,
        emit: Emit | None,
        rest_only: bool,
    ) -> "Deliberation":
        briefing = proposer.briefing
        request = Request(briefing.system, [], briefing.tools, briefing.schema)
        prompt = Prompt(tx, request, rest_only)
        vetting = Vetting(proposer.gate, briefing, proposer.checks, tx, case, text)
        live = LiveReply(vetting, emit) if emit else None
        return Deliberation(
            proposer, tx, case, text, emit, Usage(), tx.record.seq, prompt, vetting, live
        )

    async def abandon(self, cancelled: bool) -> Abandoned:
        if self._live and not cancelled:
            await self._live.take_back()
        entries = zip(self.tx.headings, self.tx.payloads, strict=True)
        verdicts = [
            (detail, payload) for (kind, *_, detail), payload in entries if kind == "verdict"
        ]
        return Abandoned(self.usage, verdicts, self._read_at)

    async def run(self) -> Accepted:
        """Raises `OutputError` if no proposal is accepted, and `ModelError` if none comes."""
        prompt, usage = self._prompt, self.usage
        await prompt.build(self.case, self.text, self.proposer.history, self._generate, usage)
        while True:
            accepted, response = await ask(
                self._propose,
                prompt.request,
                self._accept,
                tries=self.tx.settings.tries - usage.retries,
                usage=usage,
                on_refused=self._log,
            )
            self.case.slots = accepted.slots
            if not accepted.lookups:
                return accepted
            results = await self._look_up(accepted.lookups)
            for look in accepted.lookups:
                if look.ctx.handed_off:
                    return Accepted(Proposal(intent=Intent.HAND_OFF), State.FAILED, accepted.slots)
            if len(accepted.lookups) < len(accepted.proposal.calls):  # The rest are actions.
                return accepted
            self._rounds += 1
            prompt.request.messages += self._exchange(accepted, response, results)

    async def _propose(self, request: Request) -> Response:
        while True:
            if self._live:
                await self._live.take_back()
            try:
                return await self._generate(request, self._live)
            except ContextOverflow:
                if not self._prompt.shrink():
                    raise OutputError("The message alone is too long for the model.") from None

    async def _generate(self, request: Request, live: LiveReply | None = None) -> Response:
        model = self.proposer.model
        try:
            call = model.generate(request, live.feed if live else None)
            return await telemetry.traced("model", model.name, call)
        except asyncio.CancelledError:
            # A provider reports usage last, so a closed stream's can only be estimated.
            sent = estimate_tokens(request.system) + tokens_in(request.messages)
            self.usage.add(Usage(1, sent, estimate_tokens(live.text) if live else 0))
            raise
        except ModelError:
            raise
        except Exception as error:  # A user's own model can raise anything.
            raise ModelError(f"{model.name} raised {type(error).__name__}.") from error

    async def _accept(self, response: Response) -> tuple[Accepted, Response]:
        proposal = read_proposal(response)
        try:
            accepted = await self._vetting.accept(proposal, self._rounds < self.tx.settings.lookups)
        except Denied as denied:
            if denied.action or not self._action_denied:
                self.denial, self._action_denied = sentence(denied.reason), denied.action
            raise
        # A lookup mends a denied lookup. Only another plan mends a denied action.
        if accepted.actions or (proposal.calls and not self._action_denied):
            self.denial = None
        self._log(response, None)
        return accepted, response

    def _log(self, response: Response, refusal: str | None) -> None:
        payload: dict[str, Any] = {"text": encodable(cut(response.text, JOURNALLED_CHARS))}
        if response.calls:
            calls = response.calls[: self.tx.settings.calls + 1]
            payload["calls"] = jsonable([{"tool": c.name, "args": c.arguments} for c in calls])
        if refusal is not None:
            payload["refusal"], payload["stop"] = encodable(refusal), response.stop
        usage = response.usage
        self.tx.log(
            "proposal",
            self.case,
            {
                "accepted": refusal is None,
                "retry": self._retrying,
                "model": response.model or self.proposer.model.name,
                "tokens": (usage.input_tokens, usage.output_tokens),
                "cost": usage.cost,
            },
            payload,
        )
        self._retrying = refusal is not None

    async def _look_up(self, looks: list[Look]) -> list[str]:
        if self._live and self.emit:
            await self._live.take_back()
            for look in looks:
                await self.emit(Progress(look.bound.tool.name))
        payloads = (
            await asyncio.gather(*map(_read, looks)) if len(looks) > 1 else [await _read(looks[0])]
        )
        tx, texts = self.tx, []
        for look, payload in zip(looks, payloads, strict=True):
            if look.ctx.user not in (None, tx.record.user) and "result" in payload:
                if tx.record.user is None:
                    tx.record.user = look.ctx.user
                    tx.log("identified", self.case, {}, {"user": look.ctx.user})
                else:  # Two lookups at once named two people.
                    payload = {"args": payload["args"], "error": "It identified a second user."}
            tx.log(
                "lookup",
                self.case,
                {"tool": look.bound.tool.name, "ok": "result" in payload},
                payload,
            )
            texts.append(result_text(payload, tx.settings.result_chars))
        return texts

    def _exchange(
        self, accepted: Accepted, response: Response, results: list[str]
    ) -> list[ChatMessage]:
        calls = list(response.calls)
        for index, look in enumerate(() if calls else accepted.lookups):
            id = f"call_r{self._rounds}_{index}"
            calls.append(ToolCall(id, look.bound.tool.name, dump(look.bound.args)))
        text, opaque = (response.text, response.opaque) if response.calls else ("", None)
        messages = [ChatMessage("assistant", text, calls, opaque=opaque)]
        for call, result in zip(calls, results, strict=True):
            messages.append(ChatMessage("tool", result, call=call))
        return messages


async def _read(look: Look) -> dict[str, Any]:
    """Run a lookup that the gate has allowed."""
    bound, tool = look.bound, look.bound.tool
    try:
        call = within(tool.timeout, tool.run(look.ctx, bound.values))
        result = await telemetry.traced("tool", tool.name, call)
    except Exception as error:
        log.warning("The lookup %s raised %s.", tool.name, type(error).__name__)
        return {"args": bound.args, "error": describe(error)}
    return {"args": bound.args, "result": jsonable(result)}
