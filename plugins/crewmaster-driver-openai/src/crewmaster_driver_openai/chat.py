"""Chat Completions: the request's body, and a lenient reader of whole and streamed replies."""

from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from crewmaster.errors import DriverError
from crewmaster.execution.runtime import (
    Attachment,
    Message,
    RuntimeRequest,
    RuntimeResponse,
    StopReason,
    ToolCall,
)
from crewmaster_driver_openai.content import (
    arguments_text,
    attachment_text,
    conversation,
    inline_file,
    parse_arguments,
    read_usage,
)
from crewmaster_driver_openai.failures import from_payload
from crewmaster_driver_openai.schemas import Dialect
from crewmaster_driver_openai.transport import END

__all__ = ["Reply", "request_body"]

Json = dict[str, Any]

_REASONING = ("reasoning_content", "reasoning")
_SIGNATURES = ("extra_content", "thought_signature")
_PLAIN = frozenset({"role", "content"})
_STOPS: dict[str, StopReason] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "refusal",
}


def request_body(
    request: RuntimeRequest, hints: Json, dialect: Dialect, origin: str, *, stream: bool
) -> Json:
    output_format, instruction = dialect.output(request)
    body: Json = {"messages": [_message(m, origin) for m in conversation(request, instruction)]}
    if request.tools:
        own = [{"type": "function", "function": dialect.function(tool)} for tool in request.tools]
        body["tools"] = [*hints.get("tools", ()), *own]
    if output_format:
        body["response_format"] = {"type": "json_schema", "json_schema": output_format}
    if dialect.hosted and "max_tokens" in hints:
        body["max_completion_tokens"] = hints.pop("max_tokens")
    options = hints.pop("stream_options", {"include_usage": True})
    if stream:
        body["stream"] = True
        if options:
            body["stream_options"] = options
    return hints | body


def _message(message: Message, origin: str) -> Json:
    sent: Json = {"role": message.role, "content": message.content}
    if message.role == "tool":
        sent["tool_call_id"] = message.tool_call_id
    elif message.attachments:
        text = [{"type": "text", "text": message.content}] if message.content else []
        sent["content"] = [*text, *map(_part, message.attachments)]
    kept = (message.provider_data or {}).get(origin, {})
    if message.tool_calls:
        extras = kept.get("calls", [])[: len(message.tool_calls)]
        sent["content"] = message.content or None
        sent["tool_calls"] = [
            _call(call) | (extra or {}) for call, extra in zip_longest(message.tool_calls, extras)
        ]
    return {**sent, **kept.get("message", {})}


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": arguments_text(call)}
    return {"id": call.id, "type": "function", "function": function}


def _part(attachment: Attachment) -> Json:
    if attachment.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": attachment.as_url()}}
    if (text := attachment_text(attachment)) is not None:
        return {"type": "text", "text": text}
    if attachment.data is None:
        raise DriverError(
            f"Chat Completions takes no document by URL ({attachment.url}). "
            "Attach its bytes, or use api='responses'."
        )
    return {"type": "file", "file": inline_file(attachment)}


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    pieces: list[Any] = field(default_factory=list)
    extras: Json = field(default_factory=dict)

    def arguments(self) -> Json | str:
        if all(isinstance(piece, str) for piece in self.pieces):
            return parse_arguments("".join(self.pieces))
        return parse_arguments(self.pieces[-1])

    def is_followed_by_another(self, function: Json) -> bool:
        """Without ids, only a name after finished arguments marks the start of the next call."""
        name = function.get("name")
        if not (name and self.name):
            return False
        if name != self.name:
            return True
        opens = str(function.get("arguments") or "{").lstrip().startswith("{")
        return opens and bool(self.pieces) and isinstance(self.arguments(), dict)


class Reply:
    """Collects one reply. A whole message is read as a stream of one event."""

    path = "/chat/completions"

    def __init__(self, origin: str, endpoint: str) -> None:
        self._origin, self._endpoint = origin, endpoint
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._thoughts: list[Json] = []
        self._reasoning: dict[str, list[str]] = {}
        self._kept: Json = {}
        self._calls: list[_Call] = []
        self._latest: dict[int | None, _Call] = {}
        self._by_id: dict[tuple[int | None, str], _Call] = {}
        self._usage: Json = {}
        self._finish: str | None = None
        self._answered = self._ended = False

    def read(self, event: Json) -> str:
        """Take in one event, and return the text that it adds."""
        if event.get("error"):
            raise from_payload(event["error"], self._endpoint)
        if isinstance(usage := event.get("usage"), dict):
            self._usage.update({name: count for name, count in usage.items() if count is not None})
        if not (choices := event.get("choices")):
            self._ended |= event is END
            return ""
        choice = choices[0]
        if choice.get("index"):  # the `n` hint: only the first answer is read
            return ""
        self._answered = True
        if reason := choice.get("finish_reason"):
            if reason == "error":
                raise from_payload(choice.get("error"), self._endpoint)
            self._finish = reason
        delta = choice.get("delta")
        message = delta or choice.get("message") or {}
        if not message.keys() <= _PLAIN:
            self._read_extras(message, whole=not delta)
        text = message.get("content") or ""
        if not isinstance(text, str):
            self._thoughts += [part for part in text if part.get("type") == "thinking"]
            text = "".join(part["text"] for part in text if part.get("type") == "text")
        self._text.append(text)
        return text

    def response(self) -> RuntimeResponse:
        if not (self._answered and (self._ended or self._finish)):
            raise DriverError(f"The reply from {self._endpoint} ended unfinished.", retryable=True)
        text = "".join(self._text)
        calls = [ToolCall(id=c.id, name=c.name, arguments=c.arguments()) for c in self._calls]
        stop = _STOPS.get(self._finish or "", "tool_calls" if calls else "stop")
        return RuntimeResponse(
            text="".join(self._refusal) or text,
            tool_calls=calls,
            token_usage=read_usage(self._usage, "prompt_tokens", "completion_tokens"),
            stop_reason="refusal" if self._refusal else stop,
            provider_data=self._provider_data(text),
        )

    def _provider_data(self, text: str) -> Json | None:
        message = self._kept | {name: "".join(parts) for name, parts in self._reasoning.items()}
        if self._thoughts:
            message["content"] = self._thoughts + ([{"type": "text", "text": text}] if text else [])
        calls = [call.extras for call in self._calls]
        if not message and not any(calls):
            return None
        return {self._origin: {"message": message, "calls": calls}}

    def _read_extras(self, message: Json, *, whole: bool) -> None:
        if message.get("refusal"):
            self._refusal.append(message["refusal"])
        for name in _REASONING:
            if isinstance(message.get(name), str):
                self._reasoning.setdefault(name, []).append(message[name])
        self._kept.update({name: message[name] for name in _SIGNATURES if message.get(name)})
        for detail in message.get("reasoning_details") or ():
            details = self._kept.setdefault("reasoning_details", [])
            if whole or not details or not _extend_detail(details[-1], detail):
                details.append(detail)
        for piece in message.get("tool_calls") or ():
            function = piece.get("function") or {}
            call = self._begin_call() if whole else self._call_for(piece, function)
            call.id = call.id or str(piece.get("id") or "")
            call.name = call.name or function.get("name") or ""
            if function.get("arguments") not in (None, ""):
                call.pieces.append(function["arguments"])
            call.extras.update({name: piece[name] for name in _SIGNATURES if piece.get(name)})

    def _call_for(self, piece: Json, function: Json) -> _Call:
        index, call_id = piece.get("index"), piece.get("id")
        call = self._latest.get(index)
        if call_id:
            if call is None or call.id or (call.name and function.get("name")):
                call = self._by_id.get((index, call_id)) or self._begin_call()
            self._by_id[index, call_id] = call
        elif call is None or call.is_followed_by_another(function):
            call = self._begin_call()
        self._latest[index] = self._latest[None] = call
        return call

    def _begin_call(self) -> _Call:
        self._calls.append(_Call())
        return self._calls[-1]


def _extend_detail(last: Json, piece: Json) -> bool:
    """Join a streamed piece of reasoning to the block that it continues, if it does."""
    key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    if key is None or any(last.get(name) != piece.get(name) for name in ("type", "index")):
        return False
    joined = (last.get(key) or "") + (piece.get(key) or "")
    last.update({name: value for name, value in piece.items() if value}, **{key: joined})
    return True
