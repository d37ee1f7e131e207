"""The parts of a request and a reply that both APIs treat alike."""

from typing import Any

from pydantic_core import from_json, to_json

from crewmaster.execution.runtime import (
    Attachment,
    Citation,
    Message,
    RuntimeRequest,
    TokenUsage,
    ToolCall,
)
from crewmaster_http import attachment_text

__all__ = [
    "arguments_text",
    "conversation",
    "inline_file",
    "named_text",
    "parse_arguments",
    "read_citation",
    "read_usage",
]

_CACHED = ("num_cached_tokens", "prompt_cache_hit_tokens", "cached_tokens")


def conversation(request: RuntimeRequest, instruction: str) -> list[Message]:
    """Return the request's messages, with `instruction` at the end of the system message.

    A reply that said nothing is left out, as servers refuse it.
    """
    messages = request.messages
    if request.conversation_history:
        messages = _without_empty_replies(messages)
    if not instruction:
        return messages
    if messages and messages[0].role == "system":
        instruction = f"{messages.pop(0).content}\n\n{instruction}"
    return [Message(role="system", content=instruction), *messages]


def _without_empty_replies(messages: list[Message]) -> list[Message]:
    """The user's messages around one are joined, since many templates want roles to alternate."""
    kept: list[Message] = []
    after_gap = False
    for message in messages:
        if message.role == "assistant" and not (message.content.strip() or message.tool_calls):
            after_gap = True
            continue
        if after_gap and kept and kept[-1].role == message.role == "user":
            before = kept.pop()
            files = before.attachments + message.attachments
            message = Message("user", f"{before.content}\n\n{message.content}", attachments=files)
        kept.append(message)
        after_gap = False
    return kept


def named_text(attachment: Attachment) -> str | None:
    """A text file's name and contents. Every server takes these as text, and few as a file."""
    text = attachment_text(attachment)
    return None if text is None else f"{attachment.name or attachment.media_type}:\n{text}"


def inline_file(attachment: Attachment) -> dict[str, str]:
    return {"filename": attachment.name or "document.pdf", "file_data": attachment.as_url()}


def parse_arguments(raw: Any) -> dict[str, Any] | str:
    if isinstance(raw, dict):
        return raw
    if not isinstance(raw, str):
        return {} if raw is None else to_json(raw).decode()
    try:
        parsed = from_json(raw.strip() or "{}")
    except ValueError:
        return raw
    return parsed if isinstance(parsed, dict) else raw


def arguments_text(call: ToolCall) -> str:
    """Always a JSON object: servers reject a history that holds malformed arguments."""
    arguments = call.arguments
    return to_json(arguments if isinstance(arguments, dict) else {"malformed": arguments}).decode()


def read_citation(annotation: dict[str, Any], offset: int = 0) -> Citation | None:
    """Read an annotation of text that starts at `offset` in the reply, if it cites a source."""
    if not str(annotation.get("type")).endswith("citation"):
        return None
    source = annotation.get("url_citation") or annotation
    start, end = (source.get(name, source.get("index")) for name in ("start_index", "end_index"))
    span = {}
    if isinstance(start, int) and isinstance(end, int) and end > 0:
        span = {"start": offset + start, "end": offset + end}
    return Citation(
        url=source.get("url"),
        title=source.get("title") or source.get("filename"),
        quote=source.get("content") or None,
        start=span.get("start"),
        end=span.get("end"),
    )


def read_usage(usage: dict[str, Any], inputs: str, outputs: str) -> TokenUsage:
    """`inputs` and `outputs` are the API's names for the two totals."""
    input_details = usage.get(f"{inputs}_details")
    read, written = _count(usage, inputs), _count(usage, outputs)
    reasoning = _count(usage.get(f"{outputs}_details"), "reasoning_tokens")
    if read and written is not None:
        # Some servers count thinking only in the total, and bill it as output.
        unlisted = (_count(usage, "total_tokens") or 0) - read - written
        if unlisted > 0:
            written, reasoning = written + unlisted, reasoning or unlisted
    cached = _count(input_details, "cached_tokens")
    return TokenUsage(
        input_tokens=read,
        output_tokens=written,
        cached_tokens=cached or next((_count(usage, x) for x in _CACHED if x in usage), cached),
        cache_write_tokens=_count(input_details, "cache_write_tokens"),
        reasoning_tokens=reasoning,
    )


def _count(counts: Any, name: str) -> int | None:
    value = counts.get(name) if isinstance(counts, dict) else None
    return int(value) if isinstance(value, int | float) else None
