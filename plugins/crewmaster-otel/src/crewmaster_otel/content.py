"""The attributes that hold prompts and answers, which are sent only on opt-in."""

import json
import os
from collections.abc import Mapping
from typing import Any

from crewmaster import ConfigurationError
from crewmaster.execution.journal import Record
from crewmaster_otel.attributes import Attributes, encodable

SWITCH = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_FINISH_REASONS = {"tool_calls": "tool_call", "refusal": "content_filter"}


def is_wanted(setting: bool | str | None) -> bool:
    """Say whether to send content. A setting from ``${NAME}`` is text, and "false" means no."""
    if setting is None:
        return os.environ.get(SWITCH, "").strip().lower() in ("true", "span_only", "span_and_event")
    if (word := str(setting).lower()) not in ("true", "false"):
        raise ConfigurationError(f"capture_content must be true or false, not {setting!r}.")
    return word == "true"


def content_of(record: Record) -> Attributes:
    data, found = record.data, dict[str, Any]()
    if record.kind == "turn" and "prompt" in data:
        found = _prompt(data)
    elif record.kind == "turn" and "output" in data:
        found["gen_ai.output.messages"] = _answer([_text(data["output"])], "stop")
    elif record.kind == "model" and "value" in data:
        found["gen_ai.output.messages"] = _reply(data["value"])
    elif record.kind == "tool":
        found["gen_ai.tool.call.arguments"] = data.get("arguments")
        found["gen_ai.tool.call.result"] = data.get("value", {}).get("text")
    return {name: _as_text(value) for name, value in found.items() if value}


def _prompt(data: Mapping[str, Any]) -> Attributes:
    identity, task = (
        "\n\n".join(part["text"] for part in data["prompt"] if part["section"] == section)
        for section in ("identity", "task")
    )
    messages = [{"role": "user", "content": task}] if task else []
    return {
        "gen_ai.system_instructions": [_text(identity)] if identity else [],
        "gen_ai.input.messages": [
            {"role": each["role"], "parts": [_text(each["content"])]}
            for each in (*messages, *data["history"])
        ],
    }


def _reply(reply: Mapping[str, Any]) -> list[Attributes]:
    """Describe a reply. `provider_data`, which holds reasoning and signatures, is never sent."""
    said = reply["text"] or reply["output"]
    parts = [] if said is None else [_text(said)]
    for call in reply["tool_calls"]:
        parts.append({"type": "tool_call", **{k: call[k] for k in ("id", "name", "arguments")}})
    return _answer(parts, _FINISH_REASONS.get(reply["stop_reason"], reply["stop_reason"]))


def _answer(parts: list[Attributes], reason: str) -> list[Attributes]:
    return [{"role": "assistant", "parts": parts, "finish_reason": reason}]


def _text(value: Any) -> Attributes:
    return {"type": "text", "content": _as_text(value)}


def _as_text(value: Any) -> str:
    return encodable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
