"""What Pydantic AI's exceptions mean to the kernel."""

from pydantic_ai import exceptions as pai

from crewmaster.errors import CrewMasterError, DriverError
from crewmaster.execution.runtime import RuntimeResponse

__all__ = ["response_to"]

_PERMANENT = (pai.ModelQuotaExceededError, pai.ModelRequestRejectedError, pai.UserError)


def response_to(error: Exception, endpoint: str) -> RuntimeResponse:
    """A refusal or a cut reply is a response. Anything else is raised as a `DriverError`."""
    if isinstance(error, CrewMasterError):
        raise error
    if isinstance(error, pai.ContentFilterError):
        return RuntimeResponse(text=error.message, stop_reason="refusal")
    if isinstance(error, pai.OutputTokenLimitExceeded):
        return RuntimeResponse(stop_reason="length")
    status = error.status_code if isinstance(error, pai.ModelHTTPError) else None
    if isinstance(error, _PERMANENT):
        retryable = False
    elif status and status >= 400:
        retryable = status in (408, 409, 429) or status >= 500
    else:
        retryable = isinstance(error, pai.ModelAPIError | pai.UnexpectedModelBehavior | OSError)
    wait = error.retry_after if isinstance(error, pai.ModelAPIError) else None
    message = f"The call to {endpoint} failed: {str(error)[:2000] or type(error).__name__}"
    raise DriverError(message, retryable, wait, status=status) from error
