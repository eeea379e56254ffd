"""Every bound and expiry, with its default."""

from dataclasses import dataclass, fields
from datetime import timedelta

from agent_runtime.core.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class Settings:
    tries: int = 3
    """Answers that may be refused in one turn before the runtime answers for itself."""
    lookups: int = 8
    """Rounds of lookups in one turn."""
    calls: int = 20
    """Calls in one proposal, and so actions in one plan."""
    open_cases: int = 50
    """Cases under way in one conversation."""
    message_chars: int = 32_000
    """The longest message that is taken."""
    result_chars: int = 12_000
    """How much of a lookup's result the model is shown."""
    budget_calls: int = 25_000
    """Model calls of a conversation with no request completed, after which it goes to a person."""
    budget_tokens: int = 2_000_000
    """The same in tokens."""
    plan_expiry: timedelta = timedelta(hours=24)
    """How long a plan waits for a yes, and then for its turn to run."""
    approval_expiry: timedelta = timedelta(days=7)
    """How long a plan waits for a reviewer."""
    lease_margin: timedelta = timedelta(seconds=30)
    """An action's lease is its tool's timeout and this. It must be sent within this."""
    resource_wait: timedelta = timedelta(seconds=10)
    """How long a caller waits for a resource before the sweep takes the plan over."""
    late_result: timedelta = timedelta(minutes=10)
    """How long a call that timed out is still listened to."""
    retry: timedelta = timedelta(seconds=5)
    """The first pause before the sweep tries again. It doubles each time."""
    longest_retry: timedelta = timedelta(hours=1)
    """Where that doubling stops."""
    sweep_every: timedelta = timedelta(seconds=1)
    """The pause between background sweeps."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            kind = timedelta if isinstance(setting.default, timedelta) else int
            if type(value) is not kind or value <= kind():
                raise ConfigError(f"Settings.{setting.name} must be a positive {kind.__name__}.")

    def pause(self, failures: int) -> float:
        """Seconds to wait after so many earlier failures."""
        doubled = self.retry.total_seconds() * 2.0 ** min(failures, 32)
        return min(doubled, self.longest_retry.total_seconds())
