"""Reads a Chat Completions reply, whole or streamed, from servers that differ in many details."""

from collections.abc import Sequence
from typing import Any

from crewmaster.errors import DriverError
from crewmaster.execution.runtime import RuntimeResponse, StopReason
from crewmaster_driver_openai.chat_calls import SIGNATURES, ToolCalls
from crewmaster_driver_openai.content import parse_arguments, read_citation, read_usage
from crewmaster_http import END, Delta, ProviderError, provider_error, token_logprobs

__all__ = ["ChatReply"]

Json = dict[str, Any]

_REASONING = ("reasoning_content", "reasoning")
_DETAIL_TEXT = {"reasoning.text": "text", "reasoning.summary": "summary"}
_PLAIN = frozenset({"role", "content"})
_FAILURES = ("error", "abort", "network_error", "insufficient_system_resource")
_STOPS: dict[str, StopReason] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "refusal",
    "sensitive": "refusal",
}


class ChatReply:
    """Collects one reply. A whole message is read as a stream of one event."""

    def __init__(self, origin: str, endpoint: str) -> None:
        self._origin, self._endpoint = origin, endpoint
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._readable_reasoning: list[str] = []
        self._thoughts: list[Json] = []
        self._reasoning: dict[str, list[str]] = {}
        self._kept: Json = {}
        self._calls = ToolCalls()
        self._annotations: list[Json] = []
        self._logprobs: list[Json] = []
        self._usage: Json = {}
        self._finish: str | None = None
        self._answered = self._ended = False

    @property
    def did_work(self) -> bool:
        return bool(self._kept or self._thoughts)

    def read(self, event: Json) -> Sequence[Delta]:
        """Take in one event, and return the text and reasoning that it adds."""
        if isinstance(event, list) or event.get("error"):
            raise provider_error(event, self._endpoint)
        if isinstance(usage := event.get("usage"), dict):
            self._usage.update({name: count for name, count in usage.items() if count is not None})
        if not (choices := event.get("choices")):
            self._ended |= event is END
            return ()
        choice = choices[0]
        if choice.get("index"):  # the `n` hint: only the first answer is read
            return ()
        self._answered = True
        if reason := choice.get("finish_reason"):
            if reason in _FAILURES:
                cause = choice.get("error") or f"the reply ended with '{reason}'"
                raise provider_error(cause, self._endpoint)
            self._finish = reason
        if logprobs := choice.get("logprobs"):
            self._logprobs += logprobs.get("content") or ()
        delta = choice.get("delta")
        message = delta or choice.get("message") or {}
        text = message.get("content") or ""
        if message.keys() <= _PLAIN and isinstance(text, str):
            self._text.append(text)
            return (("text_delta", text),) if text else ()
        return self._read_more(message, whole=not delta)

    def take_failed_call(self, error: ProviderError) -> bool:
        """Read Groq's refusal of a bad tool call as that call, so that the model is told why."""
        if error.fields.get("code") != "tool_use_failed":
            return False
        call = parse_arguments(error.fields.get("failed_generation"))
        if not (isinstance(call, dict) and isinstance(call.get("name"), str)):
            return False
        self._calls.read({"function": call}, whole=True)
        self._answered = self._ended = True
        return True

    def response(self) -> RuntimeResponse:
        if not (self._answered and (self._ended or self._finish)):
            raise DriverError(f"The reply from {self._endpoint} ended unfinished.", retryable=True)
        text, (calls, extras) = "".join(self._text), self._calls.finish()
        stop = _STOPS.get(self._finish or "", "tool_calls" if calls else "stop")
        return RuntimeResponse(
            text="".join(self._refusal) or text,
            tool_calls=calls,
            token_usage=read_usage(self._usage, "prompt_tokens", "completion_tokens"),
            stop_reason="refusal" if self._refusal else stop,
            provider_data=self._provider_data(text, extras),
            reasoning=_joined(self._readable_reasoning),
            citations=[*filter(None, map(read_citation, self._annotations))],
            logprobs=token_logprobs(self._logprobs),
        )

    def _provider_data(self, text: str, calls: list[Json]) -> Json | None:
        message = self._kept | {name: _joined(parts) for name, parts in self._reasoning.items()}
        if self._thoughts:
            message["content"] = self._thoughts + ([{"type": "text", "text": text}] if text else [])
        if not message and not any(calls):
            return None
        return {self._origin: {"message": message, "calls": calls}}

    def _read_more(self, message: Json, *, whole: bool) -> list[Delta]:
        """Read a message that has more than plain text."""
        if message.get("refusal"):
            self._refusal.append(message["refusal"])
        self._annotations += message.get("annotations") or ()
        self._kept.update({name: message[name] for name in SIGNATURES if message.get(name)})
        for piece in message.get("tool_calls") or ():
            self._calls.read(piece, whole=whole)
        reasoning, text = self._read_reasoning(message, whole=whole), message.get("content") or ""
        if not isinstance(text, str):
            thoughts = [part for part in text if part.get("type") == "thinking"]
            self._thoughts += thoughts
            reasoning += "".join(_text_of(part.get("thinking") or "") for part in thoughts)
            text = _text_of(text)
        self._text.append(text)
        self._readable_reasoning.append(reasoning)
        deltas: list[Delta] = [("reasoning_delta", reasoning), ("text_delta", text)]
        return [delta for delta in deltas if delta[1]]

    def _read_reasoning(self, message: Json, *, whole: bool) -> str:
        """Keep each form of the reasoning, and return its text once: servers send it in several."""
        text = ""
        for name in _REASONING:
            if isinstance(message.get(name), str):
                self._reasoning.setdefault(name, []).append(message[name])
                text = text or message[name]
        in_details = ""
        for detail in message.get("reasoning_details") or ():
            in_details += detail.get(_DETAIL_TEXT.get(detail.get("type"))) or ""
            details = self._kept.setdefault("reasoning_details", [])
            if whole or not details or not _extend_detail(details[-1], detail):
                details.append(detail)
        return text or in_details


def _text_of(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part.get("type") == "text")


def _joined(pieces: list[str]) -> str:
    """Join streamed text, and the halves of an emoji that came in two pieces."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _extend_detail(last: Json, piece: Json) -> bool:
    """Join a streamed piece of reasoning to the block that it continues, if it does."""
    key = _DETAIL_TEXT.get(piece.get("type", ""))
    if key is None or any(last.get(name) != piece.get(name) for name in ("type", "index")):
        return False
    joined = (last.get(key) or "") + (piece.get(key) or "")
    last.update({name: value for name, value in piece.items() if value}, **{key: joined})
    return True
