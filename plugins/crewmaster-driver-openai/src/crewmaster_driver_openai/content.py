"""The parts of a message that both APIs treat alike."""

from typing import Any

from pydantic_core import from_json, to_json

from crewmaster.errors import DriverError
from crewmaster.execution.runtime import Attachment, Message, RuntimeRequest, TokenUsage, ToolCall

__all__ = [
    "arguments_text",
    "attachment_text",
    "conversation",
    "inline_file",
    "parse_arguments",
    "read_usage",
]


def conversation(request: RuntimeRequest, instruction: str) -> list[Message]:
    """The request's messages, with `instruction` at the end of the system message."""
    messages = request.messages
    if not instruction:
        return messages
    if messages and messages[0].role == "system":
        instruction = f"{messages.pop(0).content}\n\n{instruction}"
    return [Message(role="system", content=instruction), *messages]


def attachment_text(attachment: Attachment) -> str | None:
    """A text file's name and contents. Every server takes these as text, and few as a file."""
    kind = attachment.media_type
    if attachment.data is None or not (kind.startswith("text/") or kind == "application/json"):
        return None
    from crewmaster.plugins import decode_text

    name = attachment.name or kind
    try:
        return f"{name}:\n{decode_text(attachment.data, name)}"
    except ValueError as error:
        raise DriverError(f"The attachment {name} cannot be sent as text: {error}") from error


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


def read_usage(usage: dict[str, Any], inputs: str, outputs: str) -> TokenUsage:
    """`inputs` and `outputs` are the API's names for the two totals."""
    input_details = usage.get(f"{inputs}_details")
    return TokenUsage(
        input_tokens=_count(usage, inputs),
        output_tokens=_count(usage, outputs),
        cached_tokens=_count(input_details, "cached_tokens"),
        cache_write_tokens=_count(input_details, "cache_write_tokens"),
        reasoning_tokens=_count(usage.get(f"{outputs}_details"), "reasoning_tokens"),
    )


def _count(counts: Any, name: str) -> int | None:
    value = counts.get(name) if isinstance(counts, dict) else None
    return int(value) if isinstance(value, int | float) else None
