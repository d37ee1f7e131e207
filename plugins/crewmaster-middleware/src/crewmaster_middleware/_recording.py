"""The file of recorded calls: what is kept of each, and how it is written and read."""

import hashlib
import re
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from crewmaster import Attachment, ConfigurationError, Message, RuntimeRequest, RuntimeResponse
from crewmaster.plugins import plain, read_yaml, redact
from crewmaster_middleware._content import map_text

HEADER = "# Model calls, recorded by CrewMaster's replay middleware.\nformat: 1\ncalls:\n"
_CREDENTIAL = re.compile(
    r"(^|[_-])(headers|api_?key|key|token|secret|password|authorization)$", re.I
)


class Failure(BaseModel):
    code: Literal["model_call", "prompt_too_long", "input_rejected"]
    message: str


class Entry(BaseModel):
    """One recorded call, with its reply or its error."""

    model_config = ConfigDict(extra="forbid")

    path: str
    request: dict[str, Any]
    reply: dict[str, Any] | None = None
    error: Failure | None = None

    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        if (self.reply is None) == (self.error is None):
            raise ValueError("a call needs either 'reply' or 'error'")
        RuntimeResponse.model_validate(self.reply or {})
        return self


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal[1]
    calls: list[Entry] | None


def request_data(request: RuntimeRequest) -> dict[str, Any]:
    """Return what playback compares: all that shapes the answer, and no ids or secrets."""
    shown = {"name", "description", "input_schema"}
    data = {
        "messages": [_message_data(each) for each in request.messages],
        "tools": [each.model_dump(mode="json", include=shown) for each in request.tools],
        "schema": request.json_schema,
        "hints": _without_credentials(plain(request.runtime_hints)),
    }
    return masked({name: part for name, part in data.items() if part})


def reply_data(reply: RuntimeResponse) -> dict[str, Any]:
    unused = {"token_usage", "provider_data"}  # playback costs nothing, and reaches no provider
    return masked(reply.model_dump(mode="json", exclude=unused, exclude_defaults=True))


def masked(data: dict[str, Any]) -> dict[str, Any]:
    return dict(map_text(data, redact))


def in_order(data: Any, *, keep: bool = False) -> Any:
    """Sort every mapping's keys but a schema's fields, which a model writes in their order."""
    if isinstance(data, dict):
        keys = data if keep else sorted(data)
        return {key: in_order(data[key], keep=key == "properties" and not keep) for key in keys}
    return [*map(in_order, data)] if isinstance(data, list) else data


def _message_data(message: Message) -> dict[str, Any]:
    details = {
        "name": message.name,
        "is_error": message.is_error,
        "tool_calls": [{each.name: plain(each.arguments)} for each in message.tool_calls],
        "attachments": [_attachment_text(each) for each in message.attachments],
    }
    return {message.role: message.content} | {k: v for k, v in details.items() if v}


def _attachment_text(file: Attachment) -> str:
    source = file.url or f"sha256:{hashlib.sha256(file.data or b'').hexdigest()[:16]}"
    return f"{file.name} {file.media_type} {source}".strip()


def _without_credentials(hints: Any) -> Any:
    if isinstance(hints, dict):
        return {k: _without_credentials(v) for k, v in hints.items() if not _CREDENTIAL.search(k)}
    return [*map(_without_credentials, hints)] if isinstance(hints, list) else hints


def read_entries(file: Path) -> list[Entry]:
    """Raises `ConfigurationError` with the place and the cause, if the file is damaged."""
    data = read_yaml(file.read_bytes(), str(file))
    try:
        return _File.model_validate(data).calls or []
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the top"
        raise ConfigurationError(
            f"{file} is no recording that this release can play. At {place}: {problem['msg']}."
        ) from None


class _Dumper(yaml.SafeDumper):
    """Writes prompts as blocks of lines, and never an alias."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None
        if not text.replace("\n", "").isprintable():
            style = '"'
        elif "\n" in text:
            style = '"' if text.endswith("\n\n") or not text.strip() else "|"
        elif re.match(r"[-+.\d]", text):  # YAML versions differ on what is a number
            style = "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=100)
