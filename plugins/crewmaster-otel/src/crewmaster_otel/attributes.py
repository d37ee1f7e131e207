"""Names and attributes by the GenAI conventions 1.41. Nothing here holds a prompt or an answer."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from crewmaster.execution.journal import Record

SCHEMA_URL = "https://opentelemetry.io/schemas/1.41.0"
Attributes = dict[str, Any]

_OPERATIONS = {
    "run": ("invoke_workflow", "gen_ai.workflow.name"),
    "turn": ("invoke_agent", "gen_ai.agent.name"),
    "model": ("chat", "gen_ai.request.model"),
    "tool": ("execute_tool", "gen_ai.tool.name"),
    "search": ("execute_tool", "gen_ai.tool.name"),
}
TRACED = frozenset({*_OPERATIONS, "operation", "function", "when", "check"})

_HINTS = {
    **dict.fromkeys(("temperature", "top_p", "top_k"), float),
    **dict.fromkeys(("frequency_penalty", "presence_penalty"), float),
    **dict.fromkeys(("max_tokens", "seed"), int),
}
_USAGE = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
    "cost": "crewmaster.usage.cost",
}


def span_name(record: Record) -> str:
    verb = _OPERATIONS[record.kind][0] if record.kind in _OPERATIONS else record.kind
    return encodable(f"{verb} {record.data.get('model', record.name)}".strip())


def describe(record: Record) -> Attributes:
    """Return the attributes of a record, whether it starts something or ends it."""
    data = record.data
    found: Attributes = {"crewmaster.path": record.path or None}
    if record.kind in _OPERATIONS:
        operation, subject = _OPERATIONS[record.kind]
        found |= {"gen_ai.operation.name": operation, subject: data.get("model", record.name)}
    if record.kind == "model":
        found |= _request(data) | _provider(data) | _response(data)
    elif record.kind == "tool":
        found |= {"gen_ai.tool.call.id": data.get("call_id"), "gen_ai.tool.type": "function"}
    elif "produces" in data:
        found["gen_ai.output.type"] = "text" if data["produces"] == "str" else "json"
    if record.status != "started":
        found |= _outcome(record)
    settings = data.get("settings", {})
    found["crewmaster.scope"] = settings.get("scope") or None
    found |= {f"crewmaster.label.{k}": v for k, v in settings.get("labels", {}).items()}
    return {
        name: encodable(value) if isinstance(value, str) else value
        for name, value in found.items()
        if value is not None
    }


def failure_of(record: Record) -> Mapping[str, Any]:
    """Return the `code` and `error` of what went wrong, or nothing. A pause is no failure."""
    data = record.data
    if record.status == "failed":
        return {"code": "execution", **next(iter(data.get("errors", ())), data)}
    if record.kind == "tool" and data.get("value", {}).get("is_error"):
        return {"code": "tool", "error": data["value"]["text"]}
    return {}


def encodable(text: str) -> str:
    """Replace lone surrogates: one would make a whole batch of spans fail to export."""
    return text.encode(errors="replace").decode()


def _request(data: Mapping[str, Any]) -> Attributes:
    hints = data.get("hints", {})
    found: Attributes = {"gen_ai.agent.name": data.get("agent")}
    for hint in _HINTS.keys() & hints.keys():
        with suppress(TypeError, ValueError):
            found[f"gen_ai.request.{hint}"] = _HINTS[hint](hints[hint])
    if stop := hints.get("stop"):
        found["gen_ai.request.stop_sequences"] = stop if isinstance(stop, list) else [stop]
    return found


def _provider(data: Mapping[str, Any]) -> Attributes:
    driver = data.get("driver", "unknown").lower()
    found: Attributes = {"gen_ai.provider.name": driver.removesuffix("driver") or driver}
    with suppress(ValueError):
        url = urlsplit(data.get("endpoint", ""))
        if url.hostname:
            port = url.port or {"http": 80, "https": 443}.get(url.scheme)
            found |= {"server.address": url.hostname, "server.port": port}
    return found


def _response(data: Mapping[str, Any]) -> Attributes:
    """Describe a reply. One that middleware refused is not kept, but it was paid for."""
    reply = data.get("value")
    usage = reply["token_usage"] if reply else data.get("usage", {})
    found = {name: usage.get(field) for field, name in _USAGE.items()}
    return found | {"gen_ai.response.finish_reasons": [reply["stop_reason"]] if reply else None}


def _outcome(record: Record) -> Attributes:
    """Describe how work ended. Totals stay out of `gen_ai.usage`, which backends add up."""
    data = record.data
    usage = {} if record.kind == "model" else data.get("usage", {})
    collaboration = data.get("collaboration", {})
    return {
        "crewmaster.status": record.status,
        "crewmaster.reused": data.get("reused"),
        "crewmaster.retries": len(data.get("retries", ())) or None,
        "error.type": failure_of(record).get("code"),
        **{f"crewmaster.usage.{field}": amount for field, amount in usage.items()},
        **{
            f"crewmaster.protocol.{k}": collaboration.get(k)
            for k in ("stop_reason", "agreed", "rounds")
        },
    }
