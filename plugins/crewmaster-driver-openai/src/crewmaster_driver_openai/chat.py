"""The body of a Chat Completions request."""

from itertools import groupby, zip_longest
from typing import Any

from crewmaster.errors import DriverError
from crewmaster.execution.runtime import Attachment, Message, RuntimeRequest, ToolCall
from crewmaster_driver_openai.content import arguments_text, conversation, inline_file, named_text
from crewmaster_driver_openai.schemas import Dialect
from crewmaster_http import OptionalParts, tool_result

__all__ = ["request_body"]

Json = dict[str, Any]


def request_body(
    request: RuntimeRequest,
    hints: Json,
    dialect: Dialect,
    parts: OptionalParts,
    origin: str,
    *,
    stream: bool,
) -> Json:
    options = hints.pop("stream_options", {"include_usage": True})
    body = parts.keep_hints(hints)
    if "logprobs" in hints and "logprobs" not in body:
        body.pop("top_logprobs", None)
    output_format, instruction = dialect.output(request, parts)
    body["messages"] = _messages(conversation(request, instruction), parts, origin)
    if request.tools:
        own = [{"type": "function", "function": dialect.function(t, parts)} for t in request.tools]
        body["tools"] = [*hints.get("tools", ()), *own]
    if output_format:
        body["response_format"] = {"type": "json_schema", "json_schema": output_format}
    if "max_tokens" in body and (dialect.hosted or not parts.keep("max_tokens_name")):
        body["max_completion_tokens"] = body.pop("max_tokens")
    if stream:
        body["stream"] = True
        if options and parts.keep("stream_options", options):
            body["stream_options"] = options
    return body


def _messages(messages: list[Message], parts: OptionalParts, origin: str) -> list[Json]:
    sent: list[Json] = []
    for is_result, run in groupby(messages, lambda message: message.role == "tool"):
        if is_result:
            following = _results(list(run), parts)
        else:
            following = [_message(message, parts, origin) for message in run]
        for message in following:
            after_tool = message["role"] == "user" and sent and sent[-1]["role"] == "tool"
            if after_tool and not parts.keep("user_after_tool"):
                sent.append({"role": "assistant", "content": "I have the results."})
            sent.append(message)
    return sent


def _results(results: list[Message], parts: OptionalParts) -> list[Json]:
    """A tool's message holds only text, so a round's files follow its results as the user's."""
    sent: list[Json] = []
    files: list[Json] = []
    for message in results:
        text, attached = tool_result(message, parts, _part)
        if attached:
            label = f"From the tool {message.name or ''} (call {message.tool_call_id}):"
            files += [{"type": "text", "text": label}, *attached]
            text = text or "The result is attached to the next message."
        sent.append({"role": "tool", "content": text, "tool_call_id": message.tool_call_id})
    return [*sent, {"role": "user", "content": files}] if files else sent


def _message(message: Message, parts: OptionalParts, origin: str) -> Json:
    sent: Json = {"role": message.role, "content": message.content}
    if message.attachments:
        text = [{"type": "text", "text": message.content}] if message.content else []
        sent["content"] = [*text, *map(_part, message.attachments)]
    kept = (message.provider_data or {}).get(origin)
    if not (kept and parts.keep("earlier_reasoning", kept)):
        kept = {}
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
    if (text := named_text(attachment)) is not None:
        return {"type": "text", "text": text}
    if attachment.data is None:
        raise DriverError(
            f"Chat Completions takes no document by URL ({attachment.url}). "
            "Attach its bytes, or use api='responses'.",
            reason="invalid_input",
        )
    return {"type": "file", "file": inline_file(attachment)}
