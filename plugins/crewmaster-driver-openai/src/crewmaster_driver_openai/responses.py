"""The body of a Responses request. The server keeps no state: each carries the whole history."""

from typing import Any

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
    body = _parameters(hints, parts, hosted=dialect.hosted)
    output_format, instruction = dialect.output(request, parts)
    forgets = dialect.hosted and not body["store"]
    body["input"] = [
        item
        for message in conversation(request, instruction)
        for item in _items(message, _kept(message, origin, parts, server_forgets=forgets), parts)
    ]
    if request.tools:
        functions = [dialect.function(tool, parts) for tool in request.tools]
        own = [{"type": "function", "strict": False, **function} for function in functions]
        body["tools"] = [*hints.get("tools", ()), *own]
    if output_format:
        body["text"] = {**hints.get("text", {}), "format": {"type": "json_schema", **output_format}}
    if stream:
        body["stream"] = True
    return body


def _parameters(hints: Json, parts: OptionalParts, *, hosted: bool) -> Json:
    for name in ("seed", "stop"):
        if hints.pop(name, None) is not None:
            parts.lack(name, f"The Responses API has no '{name}', so that hint is not sent.")
    body = {"store": False, **parts.keep_hints(hints)}
    if "max_tokens" in body:
        body["max_output_tokens"] = body.pop("max_tokens")
    if effort := body.pop("reasoning_effort", None):
        # Only a model that reasons takes `reasoning`, and the hint shows that this one does.
        wanted = hosted and effort != "none" and "summary" not in hints.get("reasoning", {})
        summary = {"summary": "auto"} if wanted and parts.keep("reasoning_summary") else {}
        body["reasoning"] = {**summary, **hints.get("reasoning", {}), "effort": effort}
    include = list(body.pop("include", ()))
    wanted = hosted and not body["store"] and hints.get("include") != []
    if wanted and parts.keep("encrypted_reasoning"):
        include.append("reasoning.encrypted_content")
    if body.pop("logprobs", False):
        include.append("message.output_text.logprobs")
    elif hints.get("logprobs"):
        body.pop("top_logprobs", None)
    return {**body, "include": list(dict.fromkeys(include))} if include else body


def _kept(
    message: Message, origin: str, parts: OptionalParts, *, server_forgets: bool
) -> list[Json]:
    """Return the items of an earlier reply, without reasoning that the server could not use."""
    items: list[Json] = (message.provider_data or {}).get(origin) or []
    reasoning = [item for item in items if item["type"] == "reasoning"]
    is_bare = any(not (item.get("encrypted_content") or item.get("content")) for item in reasoning)
    if not reasoning or (
        not (server_forgets and is_bare) and parts.keep("earlier_reasoning", reasoning)
    ):
        return items
    # An item that has its id is refused without the reasoning that led to it.
    return [
        {name: value for name, value in item.items() if name != "id"}
        for item in items
        if item["type"] in ("message", "function_call")
    ]


def _items(message: Message, kept: list[Json], parts: OptionalParts) -> list[Json]:
    if message.role == "tool":
        output = _content(*tool_result(message, parts, _part))
        return [{"type": "function_call_output", "call_id": message.tool_call_id, "output": output}]
    calls = [_call(call) for call in message.tool_calls]
    if kept and sum(item["type"] == "function_call" for item in kept) == len(calls):
        # The kernel may have given a call its id, so the calls come from the message.
        rebuilt = iter(calls)
        return [item | next(rebuilt) if item["type"] == "function_call" else item for item in kept]
    content = _content(message.content, [*map(_part, message.attachments)])
    said = {"type": "message", "role": message.role, "content": content}
    return [said, *calls] if content or not calls else calls


def _content(text: str, files: list[Json]) -> str | list[Json]:
    if not files:
        return text
    return [{"type": "input_text", "text": text}, *files] if text else files


def _call(call: ToolCall) -> Json:
    arguments = arguments_text(call)
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}


def _part(attachment: Attachment) -> Json:
    if attachment.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": attachment.as_url(), "detail": "auto"}
    if (text := named_text(attachment)) is not None:
        return {"type": "input_text", "text": text}
    source = {"file_url": attachment.url} if attachment.url else inline_file(attachment)
    return {"type": "input_file", **source}
