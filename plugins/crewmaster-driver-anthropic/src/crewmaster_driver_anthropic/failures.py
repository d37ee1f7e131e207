"""Turns whatever goes wrong in a call into a `DriverError` that says whether to try again."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from crewmaster.errors import CrewMasterError, DriverError

__all__ = ["BadReply", "classified"]

_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}


class BadReply(Exception):
    """A reply that failed under HTTP 200. Its argument is the error's body, or a sentence."""


@contextmanager
def classified(endpoint: str) -> Iterator[None]:
    import aiohttp
    import anthropic
    import httpx2

    broken = (anthropic.APIConnectionError, aiohttp.ClientError, httpx2.RequestError, OSError)
    try:
        yield
    except CrewMasterError:
        raise
    except anthropic.APIStatusError as error:
        raise _refused(endpoint, error.body, error.status_code, error.response.headers) from error
    except BadReply as error:
        raise _refused(endpoint, error.args[0], 200, {}) from None
    except broken as error:
        reason = repr(error.__cause__ or error)
        raise DriverError(f"The connection to {endpoint} failed: {reason}", True) from error
    except Exception as error:
        # A reply that cannot be read may be a passing fault. Bad credentials or hints are not.
        unreadable = isinstance(error, ValueError | LookupError | AttributeError)
        raise DriverError(f"The call to {endpoint} failed: {error!r}", unreadable) from error


def _refused(endpoint: str, body: Any, status: int, headers: Mapping[str, str]) -> DriverError:
    error = body.get("error", body) if isinstance(body, dict) else body
    details = error if isinstance(error, dict) else {"message": error}
    shown = f" (status {status})" if status >= 400 else ""
    if status < 400:
        status = _STATUS_OF_TYPE.get(str(details.get("type")), 500)
    message = f"The call to {endpoint} failed: {str(details.get('message') or error)[:2000]}"
    if "enforced_spend_limit_reached" in json.dumps(body, default=str):
        return DriverError(f"{message} Raise the account's spend limit.", status=status)
    advice = " Check ANTHROPIC_API_KEY, or api_key=." if status == 401 else ""
    retryable = status >= 500 or status in (408, 409, 429)
    wait = _seconds_to_wait(headers.get("retry-after", ""))
    return DriverError(f"{message}{shown}.{advice}", retryable, wait, status=status)


def _seconds_to_wait(header: str) -> float | None:
    from email.utils import parsedate_to_datetime

    if header.replace(".", "", 1).isdecimal():
        return float(header)
    try:
        return max((parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds(), 0)
    except (TypeError, ValueError):
        return None
