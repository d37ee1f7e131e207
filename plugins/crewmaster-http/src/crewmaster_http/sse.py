"""Reads server-sent events whose data is JSON."""

import json
from typing import Any

from pydantic_core import from_json

__all__ = ["END", "EventDecoder", "parse_json"]

END: dict[str, Any] = {}
"""The event, known by identity, that says that the server sent all it meant to."""


def parse_json(data: bytes) -> Any:
    """Parse a reply's JSON. Raises `ValueError` with the start of what is not JSON."""
    try:
        return from_json(data)
    except ValueError:
        try:
            return json.loads(data)  # slower, but it takes half of an emoji
        except (ValueError, RecursionError):
            raise ValueError(f"not JSON: {data[:200].decode(errors='replace')!r}") from None


class EventDecoder:
    """Turns a stream's bytes, split anywhere, into parsed events. ``[DONE]`` becomes `END`."""

    def __init__(self) -> None:
        self.done = False
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[Any]:
        """Take in the next bytes, and return the events that they complete."""
        self._unfinished.append(chunk)
        if b"\n" not in chunk:
            return []
        *lines, rest = b"".join(self._unfinished).split(b"\n")
        self._unfinished = [rest]
        events: list[Any] = []
        pending = self._data
        for line in lines:
            if line.startswith(b"data:"):
                pending.append(line[5:])
            elif pending and line in (b"", b"\r"):
                data = b"\n".join(pending).strip()
                pending.clear()
                if data == b"[DONE]":
                    self.done = True
                    return [*events, END]
                if data:
                    events.append(parse_json(data))
        return events
