"""What Pydantic AI's exceptions mean to the kernel."""

from pydantic_ai import exceptions as pai

from crewmaster.errors import CrewMasterError, DriverError
from crewmaster.execution.runtime import RuntimeResponse
from crewmaster_http import provider_error

__all__ = ["outcome_of"]

_PERMANENT = (pai.ModelQuotaExceededError, pai.ModelRequestRejectedError, pai.UserError)


def outcome_of(error: Exception, endpoint: str) -> RuntimeResponse | DriverError:
    """Return a refusal or a cut reply as a response, and a failed call as a `DriverError`."""
    if isinstance(error, DriverError):
        return error
    if isinstance(error, CrewMasterError):
        raise error
    if isinstance(error, pai.ContentFilterError):
        return RuntimeResponse(text=error.message, stop_reason="refusal")
    if isinstance(error, pai.OutputTokenLimitExceeded):
        return RuntimeResponse(stop_reason="length")
    if isinstance(error, pai.ModelAPIError):
        return _from_provider(error, endpoint)
    message = f"The call to {endpoint} failed: {str(error)[:2000] or type(error).__name__}"
    return DriverError(message, isinstance(error, pai.UnexpectedModelBehavior | OSError))


def _from_provider(error: pai.ModelAPIError, endpoint: str) -> DriverError:
    """Classify the provider's own words, and add what Pydantic AI knows of that provider."""
    status, headers, body = None, None, None
    if isinstance(error, pai.ModelHTTPError):
        status, headers = error.status_code if error.status_code >= 400 else None, error.headers
    if not isinstance(error, pai.UnexpectedModelBehavior):  # whose body is the model's reply
        body = error.body
    failure = provider_error(body or error.message, endpoint, status, headers)
    failure.retry_after = error.retry_after or failure.retry_after
    if isinstance(error, pai.ModelContextWindowExceededError):
        failure.reason, failure.retryable = "prompt_too_long", False
    elif isinstance(error, pai.ModelFeatureUnsupportedError) and error.feature.endswith("_input"):
        failure.reason, failure.retryable = "invalid_input", False
    elif isinstance(error, _PERMANENT) and not failure.reason:
        failure.retryable = failure.retryable and (headers or {}).get("x-should-retry") == "true"
    return failure
