"""Pydantic AI's responses, as CrewMaster's."""

from typing import Any

from pydantic_ai import messages as pai
from pydantic_ai.models import ModelRequestParameters
from pydantic_core import from_json

from crewmaster.errors import DriverError, LimitExceededError
from crewmaster.execution.runtime import (
    MAX_REPLY_BYTES,
    Citation,
    RuntimeResponse,
    StopReason,
    TokenLogprob,
    TokenUsage,
    ToolCall,
)
from crewmaster_http import token_logprobs

__all__ = ["DATA_KEY", "Meter", "did_work", "is_commentary", "to_response"]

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


def is_commentary(part: object) -> bool:
    """Say whether a part is text that OpenAI's models write on the way to their answer."""
    return isinstance(part, pai.TextPart) and _detail(part, "phase") == "commentary"


def did_work(reply: pai.ModelResponse) -> bool:
    """Say whether a reply holds more than text, such as thinking that cannot be read."""
    return not all(isinstance(part, pai.TextPart) for part in reply.parts)


def to_response(reply: pai.ModelResponse, asked: ModelRequestParameters) -> RuntimeResponse:
    details = reply.provider_details or {}
    if reply.finish_reason == "error" or details.get("finish_reason") in ("error", "abort"):
        reason = details.get("finish_reason", "no reason was given")
        raise DriverError(f"{reply.model_name} failed while answering: {reason}.", retryable=True)
    meter = Meter()
    for part in reply.parts:
        meter.count(part)
    calls = [
        ToolCall(id=call.tool_call_id, name=call.tool_name, arguments=_arguments(call.args))
        for call in reply.tool_calls
    ]
    texts, reasoning = _answer_and_reasoning(reply)
    text = "".join(part.content for part in texts)
    if asked.output_tools and calls and calls[0].name == asked.output_tools[0].name:
        text, calls = reply.tool_calls[0].args_as_json_str(), []
    stop = _STOPS.get(reply.finish_reason, "tool_calls" if calls else "stop")
    dumped = pai.ModelMessagesTypeAdapter.dump_python([reply], mode="json")[0]
    return RuntimeResponse(
        text=text or str(details.get("refusal") or ""),
        tool_calls=calls,
        token_usage=_usage(reply),
        stop_reason="pause" if reply.state == "suspended" else stop,
        provider_data={DATA_KEY: {name: dumped[name] for name in _SENT_BACK if name in dumped}},
        reasoning=reasoning,
        citations=_citations(texts),
        logprobs=_logprobs(reply, texts),
    )


def _answer_and_reasoning(reply: pai.ModelResponse) -> tuple[list[pai.TextPart], str]:
    """Commentary is reasoning if an answer follows it, and otherwise the reply's text."""
    texts = [part for part in reply.parts if isinstance(part, pai.TextPart)]
    answer = [part for part in texts if not is_commentary(part)]
    thoughts = (
        getattr(part, "content", "")
        for part in reply.parts
        if isinstance(part, pai.ThinkingPart) or (answer and is_commentary(part))
    )
    return answer or texts, "\n\n".join(filter(None, thoughts))


def _detail(holder: Any, name: str) -> Any:
    return (getattr(holder, "provider_details", None) or {}).get(name)


def _citations(texts: list[pai.TextPart]) -> list[Citation]:
    found, offset = [], 0
    for part in texts:
        for citation in part.citations or ():
            anchor = citation.anchor
            found += [
                Citation(
                    url=getattr(source, "url", None),
                    title=source.title,
                    quote="\n".join(source.excerpts) or None,
                    start=offset + anchor.start if anchor else None,
                    end=offset + anchor.end if anchor else None,
                )
                for source in citation.sources
            ]
        offset += len(part.content)
    return found


def _logprobs(reply: pai.ModelResponse, texts: list[pai.TextPart]) -> list[TokenLogprob]:
    found = _detail(reply, "logprobs")
    if isinstance(found, dict):  # Google's shape
        chosen = found.get("chosen_candidates") or ()
        found = [{**each, "logprob": each.get("log_probability")} for each in chosen]
    return token_logprobs(found or [x for part in texts for x in _detail(part, "logprobs") or ()])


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
