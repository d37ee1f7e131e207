"""Says of each failure whether the same call is worth trying again."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from crewmaster.errors import DriverError

__all__ = ["from_exception", "from_payload", "reading"]

_BILLING = {"insufficient_quota", "billing_hard_limit_reached", "billing_not_active"}
_PERMANENT = {
    "authentication_error",
    "context_length_exceeded",
    "invalid_api_key",
    "invalid_prompt",
    "invalid_request_error",
    "model_not_found",
    "permission_error",
}
_ADVICE = {
    401: " Check the API key (OPENAI_API_KEY, or api_key=).",
    404: " Check the model's name and base_url, which usually ends in /v1.",
}


def from_exception(error: Exception, endpoint: str) -> DriverError:
    """For what the SDK raises before a reply's body is read."""
    import aiohttp
    import openai

    if isinstance(error, openai.APIStatusError):
        return from_payload(error.body, endpoint, error.status_code, error.response.headers)
    if isinstance(error, openai.APIConnectionError | aiohttp.ClientError | OSError):
        cause = error.__cause__ or error
        return DriverError(
            f"No answer from {endpoint}: {str(cause) or type(cause).__name__}. "
            "Check base_url, and that the server is running.",
            retryable=True,
        )
    return DriverError(f"The request to {endpoint} cannot be sent: {error}")


def from_payload(
    error: Any, endpoint: str, status: int | None = None, headers: Mapping[str, str] | None = None
) -> DriverError:
    """For an error object, whether it came with a failing status or inside a reply."""
    fields = error if isinstance(error, dict) else {}
    labels = {str(fields.get(name)) for name in ("code", "type", "status_code")}
    status = status or next((int(x) for x in labels if x.isdecimal() and len(x) == 3), None)
    advice = _ADVICE.get(status or 0, "")
    if labels & _BILLING:
        retryable, advice = False, " Check the account's credit and spending limit."
    elif status:
        retryable = status in (408, 409, 429) or status >= 500
    else:
        retryable = not labels & _PERMANENT
    if "rate_limit_exceeded" in labels and not status:
        status = 429
    said = str(fields.get("message") or error or "no reason was given")[:2000].rstrip(". \n")
    return DriverError(
        f"{endpoint} answered {status or 'with an error'}: {said}.{advice}",
        retryable,
        _retry_after(headers or {}),
        status=status,
    )


@contextmanager
def reading(endpoint: str) -> Iterator[None]:
    """JSON of the wrong shape is the server's failure, not a crash."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise DriverError(
            f"The reply from {endpoint} does not have this API's shape ({error}). "
            "Check base_url and api.",
            retryable=True,
        ) from error


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(seconds, 0.0)
    date = parsedate_tz(headers.get("retry-after", ""))
    return max(mktime_tz(date) - time.time(), 0.0) if date else None
