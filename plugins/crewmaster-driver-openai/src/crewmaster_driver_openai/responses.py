"""The Responses API, used without state on the server: each request carries the whole history."""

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

__all__ = ["Reply", "request_body"]

Json = dict[str, Any]

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def request_body(
    request: RuntimeRequest, hints: Json, dialect: Dialect, origin: str, *, stream: bool
) -> Json:
    output_format, instruction = dialect.output(request)
    messages = conversation(request, instruction)
    body: Json = {"input": [item for message in messages for item in _items(message, origin)]}
    if request.tools:
        own = [{"type": "function", "strict": False, **dialect.function(t)} for t in request.tools]
        body["tools"] = [*hints.get("tools", ()), *own]
    if output_format:
        body["text"] = {**hints.get("text", {}), "format": {"type": "json_schema", **output_format}}
    if "max_tokens" in hints:
        body["max_output_tokens"] = hints.pop("max_tokens")
    if "reasoning_effort" in hints:
        body["reasoning"] = {**hints.get("reasoning", {}), "effort": hints.pop("reasoning_effort")}
    if stream:
        body["stream"] = True
    return {"store": False, **hints, **body}


def _items(message: Message, origin: str) -> list[Json]:
    if message.role == "tool":
        result = {"call_id": message.tool_call_id, "output": message.content}
        return [{"type": "function_call_output", **result}]
    calls = [_call(call) for call in message.tool_calls]
    kept = (message.provider_data or {}).get(origin)
    if kept and sum(item["type"] == "function_call" for item in kept) == len(calls):
        # The kernel may have given a call its id, so the calls come from the message.
        rebuilt = iter(calls)
        return [item | next(rebuilt) if item["type"] == "function_call" else item for item in kept]
    content: str | list[Json] = message.content
    if message.attachments:
        text = [{"type": "input_text", "text": message.content}] if message.content else []
        content = [*text, *map(_part, message.attachments)]
    said = {"type": "message", "role": message.role, "content": content}
    return [said, *calls] if content or not calls else calls


def _call(call: ToolCall) -> Json:
    arguments = arguments_text(call)
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}


def _part(attachment: Attachment) -> Json:
    if attachment.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": attachment.as_url(), "detail": "auto"}
    if (text := attachment_text(attachment)) is not None:
        return {"type": "input_text", "text": text}
    source = {"file_url": attachment.url} if attachment.url else inline_file(attachment)
    return {"type": "input_file", **source}


class Reply:
    """Collects one reply, whole or streamed."""

    path = "/responses"

    def __init__(self, origin: str, endpoint: str) -> None:
        self._origin, self._endpoint = origin, endpoint
        self._items: list[Json] = []
        self._final: Json | None = None
        self._streamed: list[str] = []

    def read(self, event: Json) -> str:
        """Take in one event, and return the text that it adds."""
        kind = event.get("type")
        if kind == "response.output_text.delta":
            self._streamed.append(event.get("delta") or "")
            return self._streamed[-1]
        if kind == "error" or event.get("error"):
            raise from_payload(event.get("error") or event, self._endpoint)
        if kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in _LAST_EVENTS:
            return self._end({"status": kind.removeprefix("response."), **event["response"]})
        elif kind is None and "output" in event:
            return self._end(event)
        return ""

    def response(self) -> RuntimeResponse:
        if self._final is None:
            raise DriverError(f"The reply from {self._endpoint} ended unfinished.", retryable=True)
        calls = [
            ToolCall(
                id=item.get("call_id") or "",
                name=item.get("name") or "",
                arguments=parse_arguments(item.get("arguments")),
            )
            for item in self._items
            if item.get("type") == "function_call"
        ]
        refusal = self._joined("refusal", "refusal")
        stop: StopReason = "refusal" if refusal else "tool_calls" if calls else "stop"
        if self._final.get("status") == "incomplete":
            reason = (self._final.get("incomplete_details") or {}).get("reason")
            stop = "refusal" if reason == "content_filter" else "length"
        kept = [item for item in self._items if "type" in item]
        while kept and kept[-1]["type"] == "reasoning":  # rejected unless something follows it
            kept.pop()
        return RuntimeResponse(
            text=refusal or self._joined("output_text", "text") or "".join(self._streamed),
            tool_calls=calls,
            token_usage=read_usage(self._final.get("usage") or {}, "input_tokens", "output_tokens"),
            stop_reason=stop,
            provider_data={self._origin: kept} if kept else None,
        )

    def _end(self, final: Json) -> str:
        status = final.get("status")
        if final.get("error") or status in ("failed", "cancelled", "queued", "in_progress"):
            raise from_payload(final.get("error") or f"the response is {status}", self._endpoint)
        self._final = final
        # A stream's own items come first: only they are sure to hold the whole reasoning.
        self._items += (final.get("output") or [])[len(self._items) :]
        return "" if self._streamed else self._joined("output_text", "text")

    def _joined(self, kind: str, key: str) -> str:
        return "".join(
            part.get(key) or ""
            for item in self._items
            if item.get("type") == "message"
            for part in item.get("content") or ()
            if part.get("type") == kind
        )
