"""A conversation as the Messages API's system prompt and turns."""

import re
from functools import partial
from typing import Any

from crewmaster.errors import DriverError
from crewmaster.execution.runtime import Attachment, Message, ToolCall
from crewmaster_driver_anthropic.reply import DATA_KEY
from crewmaster_http import OptionalParts, attachment_text, tool_result

__all__ = ["conversation", "text_block"]

Json = dict[str, Any]

_THINKING = ("thinking", "redacted_thinking")


def conversation(
    messages: list[Message], parts: OptionalParts, *, cite: bool
) -> tuple[list[str], list[Json]]:
    """Return the system prompt's paragraphs, and the turns. `cite` asks to cite documents."""
    system: list[str] = []
    turns: list[Json] = []
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        if message.role == "system" and not turns:
            system.append(message.content)
        elif blocks := _blocks(message, parts, cite):
            if not turns or turns[-1]["role"] != role:  # a round's results share one message
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += blocks
    if not turns:  # the API needs a message, so a prompt that is all identity becomes one
        return [], [{"role": "user", "content": [text_block("\n\n".join(system))]}]
    return system, turns


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def _blocks(message: Message, parts: OptionalParts, cite: bool) -> list[Json]:
    if message.role == "tool":
        return [_result(message, parts, cite)]
    uses = [_tool_use(call) for call in message.tool_calls]
    kept = (message.provider_data or {}).get(DATA_KEY)
    if kept and [block.get("type") for block in kept].count("tool_use") == len(uses):
        return _earlier_reply(kept, uses, parts)
    files = [_attachment(each, cite) for each in message.attachments]
    return [*files, *_unless_blank(message.content), *uses]


def _unless_blank(text: str) -> list[Json]:
    return [text_block(text)] if text.strip() else []  # blank text is rejected


def _earlier_reply(kept: list[Json], uses: list[Json], parts: OptionalParts) -> list[Json]:
    blocks = [
        {**block, **uses.pop(0)} if block.get("type") == "tool_use" else block
        for block in kept
        if block.get("type") != "text" or block.get("text", "").strip()
    ]
    while blocks and blocks[-1].get("type") in _THINKING:  # a message cannot end in thinking
        blocks.pop()
    # Thinking is bound to all that came before it, so a trim or a new tool makes it stale.
    thinking = [block for block in blocks if block.get("type") in _THINKING]
    if thinking and not parts.keep("earlier_reasoning", thinking):
        return [block for block in blocks if block.get("type") not in _THINKING]
    return blocks


def _result(message: Message, parts: OptionalParts, cite: bool) -> Json:
    result: Json = {"type": "tool_result", "tool_use_id": _call_id(message.tool_call_id or "")}
    text, files = tool_result(message, parts, partial(_attachment, cite=cite))
    if text or files:
        result["content"] = [*_unless_blank(text), *files] if files else text
    return {**result, "is_error": True} if message.is_error else result


def _tool_use(call: ToolCall) -> Json:
    given = call.arguments if isinstance(call.arguments, dict) else {"malformed": call.arguments}
    return {"type": "tool_use", "id": _call_id(call.id), "name": call.name, "input": given}


def _call_id(given: str) -> str:
    """After a fallback, the history holds other providers' ids, which may have any character."""
    return re.sub(r"[^A-Za-z0-9_-]", lambda found: f"_{ord(found[0]):x}", given)


def _attachment(attachment: Attachment, cite: bool) -> Json:
    media_type = attachment.media_type
    is_image = media_type.startswith("image/")
    if attachment.data is None:
        source = {"type": "url", "url": attachment.url}
    elif is_image or media_type == "application/pdf":
        source = {"type": "base64", "media_type": media_type, "data": attachment.base64}
    elif (text := attachment_text(attachment)) is not None:
        source = {"type": "text", "media_type": "text/plain", "data": text}
    else:
        label = attachment.name or media_type
        message = f"Anthropic takes images, PDFs and text, but {label} is {media_type}."
        raise DriverError(message, reason="invalid_input")
    if is_image:
        return {"type": "image", "source": source}
    block: Json = {"type": "document", "source": source}
    if attachment.name:
        block["title"] = attachment.name
    return {**block, "citations": {"enabled": True}} if cite else block
