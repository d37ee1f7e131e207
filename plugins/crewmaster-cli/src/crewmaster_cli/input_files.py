"""Reads a typed value from a JSON, YAML or text file, with the attachments that it names."""

import json
import mimetypes
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, to_json

from crewmaster import Attachment, ConfigurationError
from crewmaster.plugins import decode_text, read_yaml, type_name
from crewmaster_cli import terminal
from crewmaster_cli.settings import assigned

DATA_SUFFIXES = (".yaml", ".yml", ".json")
_SHOWN_ERRORS = 20
Place = tuple[Any, ...]


def read_value(kind: Any, file: str | None, fields: Mapping[str, Any]) -> Any:
    """`fields` are laid over the file, by dotted key; the empty key is the whole value."""
    data = spelling = None
    if file is not None:
        if kind is Attachment and not file.lower().endswith(DATA_SUFFIXES):
            return _attachment(file, Path(), "--input")
        data, spelling = _parse(file, as_text=kind is str)
    for key, value in fields.items():
        data = assigned(data, key, value) if key else value
    typed = {tuple(key.split(".")) if key else () for key in fields}
    return _Reading(kind, file, spelling, typed).validated(data)


class _Reading:
    """Validation says where the type wants text or an attachment, and the data is mended there."""

    def __init__(self, kind: Any, file: str | None, spelling: Any, typed: set[Place]) -> None:
        self._kind, self._spelling, self._typed = kind, spelling, typed
        self._label = file or "--set"
        self._folder = Path(file).parent if file else Path()
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
        except PydanticUserError:
            raise ConfigurationError(
                f"{type_name(kind)} cannot be read from a file. Make it a Pydantic model or a "
                "dataclass, or supply it through the 'context' setting."
            ) from None

    def validated(self, data: Any) -> Any:
        holder = [data]
        while True:
            text = to_json(holder[0], bytes_mode="base64")
            try:
                value = self._adapter.validate_json(text)
            except ValidationError as error:
                if not sum(self._mend(holder, each) for each in error.errors()):
                    raise self._rejection(holder[0], error.errors()) from None
            else:
                self._warn_of_unused_keys(text, value)
                return value

    def _mend(self, holder: list[Any], error: ErrorDetails) -> bool:
        place, found = _follow(holder[0], error["loc"])
        is_typed = any(place[:depth] in self._typed for depth in range(len(place) + 1))
        wanted = error.get("ctx", {}).get("class_name")
        if error["type"] == "model_type" and wanted == "Attachment" and isinstance(found, str):
            attachment = _attachment(found, Path() if is_typed else self._folder, self._label)
            mended: Any = attachment.model_dump(mode="json")
        elif error["type"] == "string_type" and isinstance(found, int | float):
            spelt = None if is_typed else _follow(self._spelling, place)[1]
            mended = spelt if isinstance(spelt, str) else json.dumps(found)
        else:
            return False
        *outer, last = (0, *place)
        _follow(holder, outer)[1][last] = mended
        return True

    def _warn_of_unused_keys(self, text: bytes, value: Any) -> None:
        """A misspelt optional field would otherwise take its default in silence."""
        try:
            self._adapter.validate_json(text, extra="forbid")
        except ValidationError as error:
            kept = self._adapter.dump_python(value, by_alias=True, warnings=False)
            for each in error.errors():
                is_extra = each["type"] in ("extra_forbidden", "unexpected_keyword_argument")
                if is_extra and _follow(kept, each["loc"])[0][-1:] != each["loc"][-1:]:
                    terminal.note(
                        f"warning: {self._label}: '{_dotted(each['loc'])}' is not a field of "
                        f"{type_name(self._kind)}, and is ignored."
                    )

    def _rejection(self, data: Any, errors: Sequence[ErrorDetails]) -> ConfigurationError:
        lines = [f"{self._label} does not hold a valid {type_name(self._kind)}:"]
        for each in errors[:_SHOWN_ERRORS]:
            found = _follow(data, each["loc"])[1]
            is_missing = each["type"] == "missing" and isinstance(found, dict)
            beside = f" (found: {', '.join(map(str, found)) or 'nothing'})" if is_missing else ""
            lines.append(f"{_dotted(each['loc']) or 'the whole value'}: {each['msg']}{beside}")
        if len(errors) > _SHOWN_ERRORS:
            lines.append(f"... and {len(errors) - _SHOWN_ERRORS} more")
        return ConfigurationError("\n  ".join(lines))


def _parse(file: str, *, as_text: bool) -> tuple[Any, Any]:
    """The data, and the same with every scalar as it is spelt: ``1.10`` may be meant as text."""
    try:
        content = sys.stdin.buffer.read() if file == "-" else Path(file).expanduser().read_bytes()
    except OSError as error:
        raise ConfigurationError(f"{file} cannot be read: {error.strerror}.") from None
    text, suffix = decode_text(content, file), Path(file).suffix.lower()
    if as_text and suffix not in DATA_SUFFIXES:
        return text, None
    if not text.strip():
        raise ConfigurationError(f"{file} is empty.")
    try:
        if suffix not in (".yaml", ".yml"):
            data = json.loads(text, object_pairs_hook=lambda pairs: _object(pairs, file))
            return data, json.loads(text, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        if suffix == ".json":
            raise ConfigurationError(
                f"{file}:{error.lineno}: Invalid JSON at {text[error.pos : error.pos + 20]!r}: "
                f"{error.msg}. JSON has no comments, trailing commas or code fences."
            ) from None
    except RecursionError:
        raise ConfigurationError(f"{file} is nested too deeply.") from None
    return read_yaml(text, file), yaml.load(text, yaml.BaseLoader)


def _object(pairs: list[tuple[str, Any]], file: str) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ConfigurationError(f"{file}: '{key}' is set twice. Keep one.")
        members[key] = value
    return members


def _attachment(name: str, folder: Path, label: str) -> Attachment:
    if name.startswith(("http://", "https://")):
        media_type = mimetypes.guess_type(urlsplit(name).path)[0]
        if media_type is None:
            raise ConfigurationError(
                f"{label}: The kind of file at {name} is unknown. Write "
                "{url: ..., media_type: image/png}."
            )
        return Attachment(media_type=media_type, url=name)
    path = folder / Path(name).expanduser()
    try:
        return Attachment.from_path(path)
    except OSError as error:
        raise ConfigurationError(
            f"{label}: The attachment {path} cannot be read: {error.strerror}."
        ) from None


def _follow(data: Any, location: Sequence[Any]) -> tuple[Place, Any]:
    """The steps that exist in the data, and where they end. Pydantic adds unions' tags."""
    place = []
    for step in location:
        if (isinstance(data, dict) and step in data) or (
            isinstance(data, list | tuple) and step in range(len(data))
        ):
            data = data[step]
            place.append(step)
    return tuple(place), data


def _dotted(location: Sequence[Any]) -> str:
    return ".".join(map(str, location))
