"""Failures as HTTP responses."""

import logging

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from crewmaster import CrewMasterError
from crewmaster.plugins import plain

logger = logging.getLogger("web_service")

STATUSES = {
    "continuation": 404,
    "conversation_busy": 409,
    "conversation_paused": 409,
    "run_changed": 409,
    "run_locked": 409,
    "limit_exceeded": 413,
    "invalid_answer": 422,
    "budget_exceeded": 429,
    "model_call": 502,
    "model_refusal": 502,
    "output_truncated": 502,
    "output_validation": 502,
    "round_limit": 502,
    "host_closed": 503,
    "journal": 503,
    "run_timeout": 504,
}
"""Any other code is the service's own fault: 500."""


def describe(error: CrewMasterError) -> dict[str, str | int]:
    """A server error's message can name paths, providers and replies, so only the log gets it."""
    status, message = STATUSES.get(error.code, 500), error.message
    if status >= 500:
        logger.error("%s: %s", error.code, error)
        message = "The service could not finish the request."
    return {"code": error.code, "status": status, "message": plain(message)}


async def respond(_: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, CrewMasterError)
    body = describe(error)
    return JSONResponse(body, int(body["status"]))


async def refuse(_: Request, error: Exception) -> JSONResponse:
    """FastAPI's own answer repeats the input, and fails if that holds half a character."""
    assert isinstance(error, RequestValidationError)
    faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
    body = {"code": "invalid_request", "status": 422, "message": plain("; ".join(faults))}
    return JSONResponse(body, 422)
