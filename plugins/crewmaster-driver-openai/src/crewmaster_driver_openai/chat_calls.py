"""Assembles tool calls from streamed pieces, whose indexes and ids may be missing or repeated."""

from dataclasses import dataclass, field
from typing import Any

from crewmaster.execution.runtime import ToolCall
from crewmaster_driver_openai.content import parse_arguments

__all__ = ["SIGNATURES", "ToolCalls"]

Json = dict[str, Any]

SIGNATURES = ("extra_content", "thought_signature")
"""Fields of a message or a call that go back to the model as they came."""


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    pieces: list[Any] = field(default_factory=list)
    extras: Json = field(default_factory=dict)
    may_be_an_echo: bool = False
    """It has the id and name of the call before it, which some servers repeat to end that call."""

    def arguments(self) -> Json | str:
        if all(isinstance(piece, str) for piece in self.pieces):
            return parse_arguments("".join(self.pieces))
        return parse_arguments(self.pieces[-1])

    def is_followed_by_another(self, function: Json) -> bool:
        """Without a new id, only a name after finished arguments marks the next call's start."""
        name = function.get("name")
        if not (name and self.name):
            return False
        if name != self.name:
            return True
        opens = str(function.get("arguments") or "{").lstrip().startswith("{")
        return opens and bool(self.pieces) and isinstance(self.arguments(), dict)


class ToolCalls:
    """The calls of one reply."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._latest: dict[int | None, _Call] = {}
        self._by_id: dict[tuple[int | None, str], _Call] = {}

    def read(self, piece: Json, *, whole: bool) -> None:
        """Take in a whole call, or a streamed piece of one."""
        function = piece.get("function") or {}
        call = self._begin() if whole else self._call_for(piece, function)
        call.id = call.id or str(piece.get("id") or "")
        call.name = call.name or function.get("name") or ""
        if function.get("arguments") not in (None, ""):
            call.pieces.append(function["arguments"])
        call.extras.update({name: piece[name] for name in SIGNATURES if piece.get(name)})

    def finish(self) -> tuple[list[ToolCall], list[Json]]:
        """Return the calls, and the signatures of each."""
        calls = [call for call in self._calls if call.pieces or not call.may_be_an_echo]
        return (
            [ToolCall(id=call.id, name=call.name, arguments=call.arguments()) for call in calls],
            [call.extras for call in calls],
        )

    def _call_for(self, piece: Json, function: Json) -> _Call:
        index, call_id = piece.get("index"), piece.get("id")
        call = self._latest.get(index)
        if call_id:
            if call is None or call.id or (call.name and function.get("name")):
                call = self._by_id.get((index, call_id)) or self._begin()
                if call.is_followed_by_another(function):
                    call = self._begin(may_be_an_echo=function["name"] == call.name)
            self._by_id[index, call_id] = call
        elif call is None or call.is_followed_by_another(function):
            call = self._begin()
        self._latest[index] = self._latest[None] = call
        return call

    def _begin(self, *, may_be_an_echo: bool = False) -> _Call:
        self._calls.append(_Call(may_be_an_echo=may_be_an_echo))
        return self._calls[-1]
