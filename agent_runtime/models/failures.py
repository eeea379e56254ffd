"""Say how a provider failed and whether to try again, without quoting it.

A provider's own message can repeat a key or a prompt, so it stays out of every error's text.
"""

import json
import re
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from time import time
from typing import Any

from agent_runtime.core.errors import ContextOverflow, ModelError

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|prompt is too long|maximum context length"
    r"|exceeds? (the )?context (window|limit)|input token count.{0,30} exceeds|request_too_large"
)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance is too low")
# An error inside a stream has no status of its own.
_STATUS_OF_TYPE = {"invalid_request_error": 400, "invalid_prompt": 400, "authentication_error": 401}
_ADVICE = {
    401: "Check the key.",
    402: "Check the account's billing.",
    403: "Check what the key may use.",
    404: "Check the model's name and the base URL.",
}


class ProviderError(ModelError):
    """One failed call. `detail` is the provider's own message: do not log it unread."""

    def __init__(
        self,
        message: str,
        *,
        retry: bool = True,
        retry_after: float = 0.0,
        bad_request: bool = False,
        detail: str = "",
    ) -> None:
        super().__init__(message)
        self.retry = retry
        self.retry_after = retry_after
        self.bad_request = bad_request
        """The provider is up, and turned down this request only."""
        self.detail = detail


def cut_short() -> ProviderError:
    return ProviderError("The answer stopped before its end.")


def from_response(status: int, body: Any, headers: Mapping[str, str]) -> ModelError:
    """The error for an HTTP status and body. Status 200 is an error inside a stream."""
    error = body.get("error", body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    detail = json.dumps(error, default=str)
    labels = [
        label
        for key in ("type", "code", "status", "param")
        if isinstance(label := fields.get(key), str) and re.fullmatch(r"[\w.\[\]]{1,48}", label)
    ]
    where = "An error inside the answer" if status == 200 else f"HTTP {status}"
    named = f"{where} ({', '.join(dict.fromkeys(labels))})." if labels else f"{where}."
    if status == 413 or (status in (200, 400, 422) and _OVERFLOW.search(detail)):
        return ContextOverflow(f"The prompt is longer than the model accepts. {named}")
    if "API_KEY_INVALID" in detail:
        status = 401
    elif _NO_CREDIT.search(detail):
        status = 402
    elif status == 200:
        status = next((_STATUS_OF_TYPE[name] for name in labels if name in _STATUS_OF_TYPE), 500)
    transient = status in (408, 409, 429) or status >= 500
    return ProviderError(
        f"{named} {_ADVICE.get(status, '')}".strip(),
        retry=transient and headers.get("x-should-retry") != "false",
        retry_after=_retry_after(headers, detail),
        bad_request=status in (400, 422),
        detail=detail,
    )


def _retry_after(headers: Mapping[str, str], detail: str) -> float:
    number = r"\d{1,9}(?:\.\d+)?"
    header = headers.get("retry-after", "")
    if re.fullmatch(number, milliseconds := headers.get("retry-after-ms", "")):
        return float(milliseconds) / 1000
    if re.fullmatch(number, header):
        return float(header)
    if (date := parsedate_tz(header)) and date[0] < 9999:
        return max(0.0, mktime_tz(date) - time())
    in_body = re.search(rf'"retryDelay": "({number})s"', detail)
    return float(in_body[1]) if in_body else 0.0
