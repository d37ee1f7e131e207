"""Pydantic AI's responses and stream events, as CrewMaster's."""

from typing import Any

from pydantic_ai import messages as pai
from pydantic_ai.models import Model
from pydantic_core import from_json

from crewmaster.errors import DriverError, LimitExceededError
from crewmaster.execution.runtime import (
    MAX_REPLY_BYTES,
    RuntimeResponse,
    StopReason,
    TokenUsage,
    ToolCall,
)

__all__ = ["DATA_KEY", "Meter", "require_finished", "to_response"]

DATA_KEY = "pydantic-ai"

_STOPS: dict[str | None, StopReason] = {"length": "length", "content_filter": "refusal"}
_CONTENT = ("content", "args", "content_delta", "args_delta")
_SENT_BACK = ("kind", "parts", "model_name", "provider_name", "provider_url", "canonical_system")


class Meter:
    """Holds a reply to the size limit. Pydantic AI reads the wire, so content is what counts."""

    def __init__(self) -> None:
        self._size = 0

    def count(self, piece: object) -> None:
        self._size += sum(len(str(getattr(piece, name, "") or "").encode()) for name in _CONTENT)
        if self._size > MAX_REPLY_BYTES:
            raise LimitExceededError(
                f"The reply holds more than {MAX_REPLY_BYTES >> 20} MiB (MAX_REPLY_BYTES). "
                "Cap it with the max_tokens hint."
            )

    def text_of(self, event: object) -> str:
        """Count a stream's event, and return the text that it adds."""
        if isinstance(event, pai.PartStartEvent):
            self.count(event.part)
            return event.part.content if isinstance(event.part, pai.TextPart) else ""
        if isinstance(event, pai.PartDeltaEvent):
            self.count(event.delta)
            return event.delta.content_delta if isinstance(event.delta, pai.TextPartDelta) else ""
        return ""


def require_finished(reply: pai.ModelResponse, model: Model) -> None:
    """Raise if a provider's stream broke off, which Pydantic AI takes for a short reply."""
    # Its Chat Completions models make up a missing reason; the provider's own is in the details.
    invents = any(kind.__name__ == "OpenAIChatModel" for kind in type(model).__mro__)
    reported = (reply.provider_details or {}).keys() & {"finish_reason", "refusal"}
    if reply.provider_url and not reported and (invents or reply.finish_reason is None):
        raise DriverError(f"The reply of {reply.model_name} ended unfinished.", retryable=True)


def to_response(reply: pai.ModelResponse) -> RuntimeResponse:
    details = reply.provider_details or {}
    if "error" in (reply.finish_reason, details.get("finish_reason")):
        reason = details.get("finish_reason", "no reason was given")
        raise DriverError(f"{reply.model_name} failed while answering: {reason}.", retryable=True)
    meter = Meter()
    for part in reply.parts:
        meter.count(part)
    calls = [
        ToolCall(id=call.tool_call_id, name=call.tool_name, arguments=_arguments(call.args))
        for call in reply.tool_calls
    ]
    stop = _STOPS.get(reply.finish_reason, "tool_calls" if calls else "stop")
    text = "".join(part.content for part in reply.parts if isinstance(part, pai.TextPart))
    dumped = pai.ModelMessagesTypeAdapter.dump_python([reply], mode="json")[0]
    return RuntimeResponse(
        text=text or str(details.get("refusal") or ""),
        tool_calls=calls,
        token_usage=_usage(reply),
        stop_reason="pause" if reply.state == "suspended" else stop,
        provider_data={DATA_KEY: {name: dumped[name] for name in _SENT_BACK if name in dumped}},
    )


def _arguments(given: str | dict[str, Any] | None) -> str | dict[str, Any]:
    try:
        value = from_json(given) if given and isinstance(given, str) else given or {}
    except ValueError:
        value = None
    return value if isinstance(value, dict) else str(given)


def _usage(reply: pai.ModelResponse) -> TokenUsage:
    used = reply.usage
    if not (used.input_tokens or used.output_tokens):  # Pydantic AI's way to say "not reported"
        return TokenUsage()
    return TokenUsage(
        input_tokens=used.input_tokens,
        output_tokens=used.output_tokens,
        cached_tokens=used.cache_read_tokens or None,
        cache_write_tokens=used.cache_write_tokens or None,
        reasoning_tokens=used.details.get("reasoning_tokens", used.details.get("thoughts_tokens")),
    )
