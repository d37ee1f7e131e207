"""Reads JSON Lines and JSON files, a value at a time."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, TextIO

from crewmaster_tables.cells import MAX_DEPTH, is_too_deep, number_literal
from crewmaster_tables.headers import FENCE
from crewmaster_tables.sources import Contents, Record, Source, note_types

_CHUNK = 2**16
_MARGIN = 16
"""A value that ends or fails this near the end of the buffer may only be cut short."""
_SPACE = re.compile(r"[\s\ufeff]*")
_TOO_DEEP = f"The JSON is nested more than {MAX_DEPTH} levels deep."


def read_json(source: Source, takes_values: bool = False) -> Contents:
    """Collect the keys of all rows. With `takes_values`, a row need not be an object."""
    records = partial(_records, source, takes_values)
    count, columns = 0, dict[str, Any]()
    for _, cells, _ in records():
        count += 1
        note_types(columns, cells)
    return Contents(columns, count, records)


def _records(source: Source, takes_values: bool) -> Iterator[Record]:
    with source.text() as stream:
        for origin, value, fault in _Scanner(source, stream).values():
            if not (isinstance(value, dict) or fault or takes_values):
                fault = f"A row must map names to values, and this is: {str(value)[:200]}"
            if not isinstance(value, dict):
                value = {} if fault else {"input": value}
            yield origin, value, fault


class _Scanner:
    """Splits text into JSON values that follow one another, or that are the items of a list."""

    def __init__(self, source: Source, stream: TextIO) -> None:
        self._source, self._stream = source, stream
        self._text, self._at, self._line = "", 0, 1
        self._fault: str | None = None
        self._decode = json.JSONDecoder(
            object_pairs_hook=self._object, parse_float=number_literal
        ).raw_decode

    def values(self) -> Iterator[tuple[str, Any, str | None]]:
        has_rows = False
        while first := self._peek():
            line = self._line
            if first == "`" and (fence := FENCE.match(self._text, self._at)):
                self._advance(fence.end())
                continue
            if first == "[" and not (has_rows and self._source.format == "jsonl"):
                yield from self._items()
                continue
            try:
                value, fault = self._value()
            except ValueError as error:
                value, fault = None, self._skip_line(str(error))
            has_rows = True
            if isinstance(value, list) and value and all(isinstance(v, dict) for v in value):
                yield from ((f"{self._source.name}:{line}", item, fault) for item in value)
            else:
                yield f"{self._source.name}:{line}", value, fault

    def _items(self) -> Iterator[tuple[str, Any, str | None]]:
        self._at += 1
        position = 0
        while (mark := self._peek()) != "]":
            if position and mark != ",":
                raise self._source.error(self._line, "Invalid JSON: a ',' or ']' is missing.")
            self._at += bool(position)
            self._peek()
            position, line = position + 1, self._line
            try:
                value, fault = self._value()
            except ValueError as error:
                raise self._source.error(line, error) from None
            if value is not None or fault:
                yield f"{self._source.name}:{line}, item {position}", value, fault
        self._at += 1

    def _value(self) -> tuple[Any, str | None]:
        """Parse the next value. Raises `ValueError` if its end cannot be found."""
        while True:
            self._fault = None
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                is_cut = error.pos + _MARGIN > len(self._text) or "Unterminated" in error.msg
                near = error.doc[error.pos : error.pos + 20].partition("\n")[0]
                if is_cut and self._read_more():
                    continue
                raise ValueError(f"Invalid JSON: {error.msg} ({near!r}).") from None
            except RecursionError:
                raise ValueError(_TOO_DEEP) from None
            if end + _MARGIN > len(self._text) and self._read_more():
                continue
            is_deep = end - self._at > 2 * MAX_DEPTH and is_too_deep(value)
            self._advance(end)
            return (None, _TOO_DEEP) if is_deep else (value, self._fault)

    def _skip_line(self, fault: str) -> str:
        """Pass over a bad line of JSON Lines. Anywhere else, the next row cannot be found."""
        line = self._line
        while (end := self._text.find("\n", self._at)) < 0 and self._read_more():
            pass
        text = self._text[self._at : end] if end >= 0 else self._text[self._at :]
        self._advance(self._at + len(text))
        if self._source.format != "jsonl" or text.strip() == "{" or self._peek() in ('"', "}"):
            raise self._source.error(line, fault)
        return f"{fault} The line is: {text[:200]}"

    def _peek(self) -> str:
        """Skip space, and return the next character; nothing at the end of the file."""
        while True:
            gap = _SPACE.match(self._text, self._at)
            self._advance(gap.end() if gap else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        if more := self._stream.read(max(_CHUNK, len(self._text) - self._at)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(data := dict(pairs)) < len(pairs):
            repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
            self._fault = f"'{repeated}' is set twice. Keep one."
        return data
