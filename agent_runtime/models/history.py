"""How much of a conversation the model is shown. It is cut between turns, never inside one."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent_runtime.core.errors import ConfigError
from agent_runtime.models.base import ChatMessage, estimate_tokens


@dataclass(frozen=True, kw_only=True)
class History:
    messages: int | None = 40
    """The most earlier messages, lookups and their results included."""
    tokens: int | None = 16_000
    """The most tokens that they may take, by an estimate."""
    summarize: bool = False
    """Keep a running summary of what is dropped, at one model call each time."""

    def __post_init__(self) -> None:
        bounds = [bound for bound in (self.messages, self.tokens) if bound is not None]
        if not bounds or min(bounds) < 1:
            raise ConfigError("History needs a positive bound on `messages` or on `tokens`.")

    def excess(self, turns: Sequence[Sequence[ChatMessage]]) -> int:
        """How many of the oldest turns to drop.

        Once over a bound, it drops to two thirds of it: the prompt's prefix, and with it the
        provider's cache, then holds for many turns, and summaries are rare.
        """
        drop = 0
        for bound, size in ((self.messages, len), (self.tokens, tokens_in)):
            sizes = [size(turn) for turn in turns]
            if bound is not None and (total := sum(sizes)) > bound:
                count = 0
                # The last turn is what the customer is answering, so it stays if it fits at all.
                while total > (bound if count == len(turns) - 1 else bound * 2 / 3):
                    total, count = total - sizes[count], count + 1
                drop = max(drop, count)
        return drop


def tokens_in(messages: Sequence[ChatMessage]) -> int:
    texts = [message.text for message in messages]
    texts += [call.arguments for message in messages for call in message.calls]
    return estimate_tokens("".join(texts)) + 4 * len(messages)
