"""What the model calls of a turn cost."""

from dataclasses import dataclass


@dataclass(slots=True)
class Usage:
    model_calls: int = 0
    input_tokens: int = 0
    """Cached tokens included."""
    output_tokens: int = 0
    """Reasoning included."""
    cached_tokens: int = 0
    first_try_failures: int = 0
    """Questions whose first answer was unusable."""
    retries: int = 0
    retry_tokens: int = 0
    """The share of the tokens that retries spent."""
    cost: float | None = None
    """An estimate in US dollars, of the calls whose price is known."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def add(self, other: "Usage") -> None:
        self.model_calls += other.model_calls
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.cached_tokens += other.cached_tokens
        self.first_try_failures += other.first_try_failures
        self.retries += other.retries
        self.retry_tokens += other.retry_tokens
        if other.cost is not None:
            self.cost = (self.cost or 0.0) + other.cost
