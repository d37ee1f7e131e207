"""Writes a value as the text of a cell, or as JSON."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from crewmaster.plugins import plain
from crewmaster_tables.cells import NumberLiteral

_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_SIGNED_NUMBER = re.compile(r"[-+][0-9]+([.,][0-9]+)*([eE][-+]?[0-9]+)?")
_dumps = json.JSONEncoder(ensure_ascii=False).encode


def as_text(value: Any) -> str:
    """Return a cell's text: nothing for None, and JSON for a list or a mapping."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if type(value) in (int, float) or isinstance(value, NumberLiteral):
        return str(value)
    data = value if isinstance(value, bool | dict | list) else _plain(value)
    return data if isinstance(data, str) else as_json(data)


def as_json(value: Any) -> str:
    """Return JSON in which each number has the digits that it was read with."""
    if isinstance(value, str):
        return _dumps(value)
    if value is None or isinstance(value, bool):
        return "null" if value is None else "true" if value else "false"
    if isinstance(value, NumberLiteral) and _JSON_NUMBER.fullmatch(value.spelling):
        return value.spelling
    if isinstance(value, int | float):
        is_finite = isinstance(value, int) or math.isfinite(value)
        return repr(value) if is_finite else _dumps(repr(value))
    if isinstance(value, Mapping):
        members = [f"{_dumps(str(key))}: {as_json(item)}" for key, item in value.items()]
        return f"{{{', '.join(members)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_json, value))}]"
    return as_json(_plain(value))


def as_csv_cell(value: Any) -> str:
    """Return a cell's text, with ``'`` before what a spreadsheet would run as a formula."""
    text = as_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def encodable(text: str) -> str:
    """Write half of a character as ``\\ud83d``, since UTF-8 has no bytes for it."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _plain(value: Any) -> Any:
    return value.hex() if isinstance(value, bytes) else plain(value)
