"""Retry what may succeed next time, then go on to the next model in the list."""

from collections.abc import Sequence
from time import monotonic

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_random_exponential

from agent_runtime.core.errors import ConfigError, ContextOverflow, ModelError
from agent_runtime.models.base import Model, OnText, Request, Response
from agent_runtime.models.failures import ProviderError

MAX_COOLDOWN = 600.0


class Fallback:
    """A model that answers with the first of `models` that can.

    Each gets `tries` calls, apart by a random wait that starts under `backoff` seconds and
    doubles, or by its Retry-After. No wait runs past `deadline` seconds from the first call. One
    that is down goes to the back of the list, with a single try, for `cooldown` seconds.
    """

    def __init__(
        self,
        models: Sequence[Model],
        *,
        tries: int = 3,
        backoff: float = 0.5,
        deadline: float = 20.0,
        cooldown: float = 30.0,
    ) -> None:
        if not models:
            raise ConfigError("The list of models is empty. Name at least one.")
        self.models = list(models)
        self.name = self.models[0].name
        self._tries = tries
        self._backoff = wait_random_exponential(multiplier=backoff)
        self._deadline = deadline
        self._cooldown = cooldown
        self._down_until = [0.0] * len(models)

    async def generate(self, request: Request, on_text: OnText | None = None) -> Response:
        started = monotonic()
        down = [until > started for until in self._down_until]
        relay = _Relay(on_text)
        failures: list[tuple[str, ModelError]] = []
        for index in sorted(range(len(down)), key=down.__getitem__):
            model = self.models[index]
            retrying = self._retrying(1 if down[index] else self._tries, started, relay)
            try:
                response: Response = await retrying(relay.generate, model, request)
            except ModelError as error:
                if relay.broke or isinstance(error, ContextOverflow):
                    raise
                failures.append((model.name, error))
                if not (isinstance(error, ProviderError) and error.bad_request):
                    rest = max(self._cooldown, min(_retry_after(error), MAX_COOLDOWN))
                    self._down_until[index] = monotonic() + rest
            else:
                self._down_until[index] = 0.0
                response.model = response.model or model.name
                return response
        told = " ".join(f"{name}: {error}" for name, error in failures)
        raise ModelError(f"No model answered. {told}") from failures[0][1]

    def _retrying(self, tries: int, started: float, relay: "_Relay") -> AsyncRetrying:
        def wait(state: RetryCallState) -> float:
            error = state.outcome.exception() if state.outcome else None
            # The jitter comes on top, or all who were told the same time would return together.
            return _retry_after(error) + self._backoff(state)

        def stop(state: RetryCallState) -> bool:
            late = monotonic() + state.upcoming_sleep > started + self._deadline
            return late or state.attempt_number >= tries

        def may_succeed(error: BaseException) -> bool:
            return isinstance(error, ProviderError) and error.retry and not relay.broke

        return AsyncRetrying(
            retry=retry_if_exception(may_succeed), wait=wait, stop=stop, reraise=True
        )

    async def close(self) -> None:
        for model in self.models:
            if close := getattr(model, "close", None):
                await close()


def _retry_after(error: BaseException | None) -> float:
    return error.retry_after if isinstance(error, ProviderError) else 0.0


class _Relay:
    """Passes text on, and takes it back when the answer that it was part of fails."""

    def __init__(self, on_text: OnText | None) -> None:
        self._on_text = on_text
        self._spoke = False
        self.broke = False
        """The listener raised, so the error is no fault of the model."""

    async def generate(self, model: Model, request: Request) -> Response:
        try:
            return await model.generate(request, self._pass_on if self._on_text else None)
        except ModelError:
            if self._spoke and not self.broke:
                await self._pass_on(None)
            raise

    async def _pass_on(self, text: str | None) -> None:
        self._spoke, self.broke = text is not None, True
        if self._on_text:
            await self._on_text(text)
        self.broke = False
