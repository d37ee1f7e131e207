"""The body of a Messages request."""

from dataclasses import dataclass
from typing import Any

from crewmaster.execution.runtime import RuntimeRequest
from crewmaster.execution.schemas import schema_instruction
from crewmaster_driver_anthropic.messages import conversation, text_block
from crewmaster_driver_anthropic.schemas import Allowance
from crewmaster_http import OptionalParts, merge_root_branches

__all__ = ["Settings", "request_body"]

Json = dict[str, Any]

_ANSWER_TOKENS = 8192  # the API demands a cap
_LACKING = ("temperature", "top_p", "seed", "logprobs")


@dataclass(frozen=True)
class Settings:
    hosted: bool
    enforce_schemas: bool
    thinking: bool | int | None
    cache: bool | str


def request_body(
    request: RuntimeRequest, hints: Json, settings: Settings, parts: OptionalParts
) -> Json:
    cite = bool(hints.pop("citations", False))
    body = _parameters(hints, settings.thinking, parts)
    system, body["messages"] = conversation(request.messages, parts, cite=cite)
    allowance = Allowance()
    if (schema := request.json_schema) is not None:
        # A grammar cannot go with citations, and a compatible server's would suppress tool calls.
        enforce = settings.enforce_schemas and not cite and (settings.hosted or not request.tools)
        strict = allowance.for_output(schema) if enforce else None
        enforced = strict and parts.keep("response_format", strict)
        if enforced:
            output_format = {"type": "json_schema", "schema": strict}
            body["output_config"] = {**body.get("output_config", {}), "format": output_format}
        if not (enforced and settings.hosted):
            system.append(schema_instruction(schema))
    is_strict = settings.hosted and settings.enforce_schemas
    _declare_tools(body, request, allowance if is_strict else None, parts)
    if system:
        body["system"] = [text_block("\n\n".join(system))]
    if settings.cache:
        _mark_for_cache(body, settings.cache)
    return body


def _parameters(hints: Json, thinking: bool | int | None, parts: OptionalParts) -> Json:
    for name in _LACKING:
        if hints.pop(name, False) is not False:
            parts.lack(name, f"The Messages API has no '{name}', so that hint is not sent.")
    body = parts.keep_hints(hints)
    if "thinking" not in body and (config := _thinking(thinking, parts)):
        body["thinking"] = config
    budget = body["thinking"].get("budget_tokens") if isinstance(body.get("thinking"), dict) else 0
    if "max_tokens" not in body:
        body["max_tokens"] = _ANSWER_TOKENS + (budget or 0)
    elif budget and body["max_tokens"] <= budget:  # the cap covers thinking too, and must exceed it
        body["max_tokens"] += budget
    if stop := body.pop("stop", None):
        body["stop_sequences"] = [stop] if isinstance(stop, str) else list(stop)
    if effort := body.pop("reasoning_effort", None):
        body["output_config"] = {**body.get("output_config", {}), "effort": effort}
    if isinstance(choice := body.get("tool_choice"), str):  # as the other drivers take it
        body["tool_choice"] = {"type": "any" if choice == "required" else choice}
    return body


def _thinking(thinking: bool | int | None, parts: OptionalParts) -> Json | None:
    if thinking is False and parts.keep("thinking_off"):
        return {"type": "disabled"}
    if not thinking:
        return None
    if thinking is not True:
        return {"type": "enabled", "budget_tokens": thinking}
    # Unless asked, newer models give their thinking's signature without its text.
    display = {"display": "summarized"} if parts.keep("reasoning_summary") else {}
    return {"type": "adaptive", **display}


def _declare_tools(
    body: Json, request: RuntimeRequest, allowance: Allowance | None, parts: OptionalParts
) -> None:
    # Thinking is bound to the tools as they were declared, so withheld ones stay in the list.
    tools = {tool.name: tool for tool in (*request.tools, *request.withheld_tools)}
    declared = []
    for tool in tools.values():
        schema = {"type": "object", **merge_root_branches(tool.input_schema)}
        entry: Json = {"name": tool.name, "description": tool.description, "input_schema": schema}
        if allowance and (strict := allowance.for_tool(schema)) and parts.keep("strict", strict):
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
