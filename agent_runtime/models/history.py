"""How much of a conversation the model is shown. It is cut between turns, never inside one."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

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
        drop, messages = 0, list(chain.from_iterable(turns))
        for bound, size in ((self.messages, len), (self.tokens, tokens_in)):
            if bound is not None and size(messages) > bound:
                sizes = [size(turn) for turn in turns]
                total, count = sum(sizes), 0
                # The last turn is what the customer is answering, so it stays if it fits at all.
                while total > (bound if count == len(turns) - 1 else bound * 2 / 3):
                    total, count = total - sizes[count], count + 1
                drop = max(drop, count)
        return drop


def tokens_in(messages: Sequence[ChatMessage]) -> int:
    texts = []
    for message in messages:
        texts.append(message.text)
        for call in message.calls:
            texts.append(call.arguments)
    return estimate_tokens("".join(texts)) + 4 * len(messages)
