"""The body of a Messages request."""

import re
from dataclasses import dataclass
from typing import Any

from crewmaster.errors import DriverError
from crewmaster.execution.runtime import Attachment, Message, RuntimeRequest, ToolCall
from crewmaster.execution.schemas import schema_instruction
from crewmaster_driver_anthropic.reply import DATA_KEY
from crewmaster_driver_anthropic.schemas import Allowance

__all__ = ["Settings", "request_body"]

Json = dict[str, Any]

_ANSWER_TOKENS = 8192  # the API demands a cap


@dataclass(frozen=True)
class Settings:
    hosted: bool
    enforce_schemas: bool
    thinking: bool | int | None
    cache: bool | str


def request_body(request: RuntimeRequest, hints: Json, settings: Settings) -> Json:
    body = _parameters(hints, settings.thinking)
    system, body["messages"] = _conversation(request.messages)
    allowance = Allowance()
    if (schema := request.json_schema) is not None:
        # A compatible server's grammar would suppress tool calls.
        enforce = settings.enforce_schemas and (settings.hosted or not request.tools)
        strict = allowance.for_output(schema) if enforce else None
        if strict:
            output_format = {"type": "json_schema", "schema": strict}
            body["output_config"] = {**body.get("output_config", {}), "format": output_format}
        if not (strict and settings.hosted):
            system.append(schema_instruction(schema))
    _declare_tools(body, request, settings, allowance)
    if system:
        body["system"] = [_text("\n\n".join(system))]
    if settings.cache:
        _mark_for_cache(body, settings.cache)
    return body


def _parameters(hints: Json, thinking: bool | int | None) -> Json:
    body = dict(hints)
    if isinstance(thinking, bool):
        body.setdefault("thinking", {"type": "adaptive" if thinking else "disabled"})
    elif thinking:
        body.setdefault("thinking", {"type": "enabled", "budget_tokens": thinking})
    budget = body["thinking"].get("budget_tokens") if isinstance(body.get("thinking"), dict) else 0
    body.setdefault("max_tokens", _ANSWER_TOKENS + (budget or 0))
    if stop := body.pop("stop", None):
        body["stop_sequences"] = [stop] if isinstance(stop, str) else list(stop)
    if effort := body.pop("reasoning_effort", None):
        body["output_config"] = {**body.get("output_config", {}), "effort": effort}
    return body


def _declare_tools(
    body: Json, request: RuntimeRequest, settings: Settings, allowance: Allowance
) -> None:
    # Thinking is bound to the tools as they were declared, so withheld ones stay in the list.
    tools = {tool.name: tool for tool in (*request.tools, *request.withheld_tools)}
    declared = []
    for tool in tools.values():
        schema = {"type": "object", **tool.input_schema}
        entry: Json = {"name": tool.name, "description": tool.description, "input_schema": schema}
        if settings.hosted and settings.enforce_schemas and (strict := allowance.for_tool(schema)):
            entry.update(input_schema=strict, strict=True)
        declared.append(entry)
    if declared:
        body["tools"] = [*body.get("tools", ()), *declared]
        if not request.tools:
            body["tool_choice"] = {"type": "none"}
    elif "tools" not in body:
        body.pop("tool_choice", None)


def _mark_for_cache(body: Json, cache: bool | str) -> None:
    """The system prompt is shared by an agent's turns, and the history by a turn's rounds."""
    control = {"type": "ephemeral"} if cache is True else {"type": "ephemeral", "ttl": cache}
    for blocks in (body.get("system"), body["messages"][-1]["content"]):
        if blocks and "thinking" not in blocks[-1]["type"]:
            blocks[-1] = {**blocks[-1], "cache_control": control}


def _conversation(messages: list[Message]) -> tuple[list[str], list[Json]]:
    system: list[str] = []
    turns: list[Json] = []
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        if message.role == "system" and not turns:
            system.append(message.content)
        elif blocks := _blocks(message):
            if not turns or turns[-1]["role"] != role:  # a round's results share one message
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += blocks
    if not turns:  # the API needs a message, so a prompt that is all identity becomes one
        return [], [{"role": "user", "content": [_text("\n\n".join(system))]}]
    return system, turns


def _blocks(message: Message) -> list[Json]:
    if message.role == "tool":
        result: Json = {"type": "tool_result", "tool_use_id": _call_id(message.tool_call_id or "")}
        if message.content:
            result["content"] = message.content
        return [{**result, "is_error": True} if message.is_error else result]
    uses = [_tool_use(call) for call in message.tool_calls]
    kept = (message.provider_data or {}).get(DATA_KEY)
    if kept and [block.get("type") for block in kept].count("tool_use") == len(uses):
        return [
            {**block, **uses.pop(0)} if block.get("type") == "tool_use" else block
            for block in kept
            if block.get("type") != "text" or block.get("text", "").strip()
        ]
    text = [_text(message.content)] if message.content.strip() else []  # blank text is rejected
    return [*map(_attachment, message.attachments), *text, *uses]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _tool_use(call: ToolCall) -> Json:
    given = call.arguments if isinstance(call.arguments, dict) else {"malformed": call.arguments}
    return {"type": "tool_use", "id": _call_id(call.id), "name": call.name, "input": given}


def _call_id(given: str) -> str:
    """After a fallback, the history holds other providers' ids, which may have any character."""
    return re.sub(r"[^A-Za-z0-9_-]", lambda found: f"_{ord(found[0]):x}", given)


def _attachment(attachment: Attachment) -> Json:
    media_type, label = attachment.media_type, attachment.name or attachment.media_type
    kind = "image" if media_type.startswith("image/") else "document"
    if attachment.data is None:
        source = {"type": "url", "url": attachment.url}
    elif kind == "image" or media_type == "application/pdf":
        source = {"type": "base64", "media_type": media_type, "data": attachment.base64}
    elif media_type.startswith("text/") or media_type == "application/json":
        from crewmaster.plugins import decode_text

        text = decode_text(attachment.data, label)
        source = {"type": "text", "media_type": "text/plain", "data": text}
    else:
        raise DriverError(f"Anthropic takes images, PDFs and text, but {label} is {media_type}.")
    title = {"title": attachment.name} if attachment.name and kind == "document" else {}
    return {"type": kind, "source": source, **title}
