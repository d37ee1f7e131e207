"""Reads a message, whole or as a stream of events."""

from collections import defaultdict
from typing import Any

from pydantic_core import from_json

from crewmaster.execution.runtime import RuntimeResponse, StopReason, TokenUsage, ToolCall
from crewmaster_driver_anthropic.failures import BadReply

__all__ = ["DATA_KEY", "Reply"]

DATA_KEY = "anthropic"
Json = dict[str, Any]

_GROWING = ("text", "thinking", "signature", "partial_json")
_STOPS: dict[str, StopReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "pause_turn": "pause",
}


class Reply:
    """`read` each event, then `finish`, which sets `result`."""

    result: RuntimeResponse

    def __init__(self) -> None:
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
        self._usage: Json = {}
        self._stop: str | None = None
        self._ended = False

    def read(self, event: Json) -> str:
        """The text that this event adds."""
        kind = event.get("type")
        if kind == "content_block_delta":
            return self._grow(event.get("index", 0), event["delta"])
        if kind == "error" or event.get("error"):
            raise BadReply(event)
        if kind == "content_block_start":
            block = self._blocks[event.get("index", 0)] = event["content_block"]
            return _text_of([block])
        if kind == "message_delta":
            self._note(event.get("delta") or {}, event.get("usage"))
        elif kind == "message_stop":
            self._ended = True
        elif kind == "message_start" or "content" in event:
            message = event.get("message", event)
            self._ended = message is event
            self._note(message, message.get("usage"))
            self._blocks = dict(enumerate(message.get("content") or ()))
            return _text_of(list(self._blocks.values()))
        return ""

    def finish(self) -> None:
        if not (self._ended or self._stop):
            raise BadReply("its reply ended unfinished")
        if self._stop == "schema_enforcement_failed":
            raise BadReply("it could not hold its reply to the schema")
        for (index, key), pieces in self._pieces.items():
            block, joined = self._blocks.setdefault(index, {"type": "text"}), "".join(pieces)
            if key != "partial_json":
                block[key] = (block.get(key) or "") + joined
            elif joined.strip():
                block["input"] = _object_or_text(joined)
        blocks = list(self._blocks.values())
        calls = [_call(block) for block in blocks if block.get("type") == "tool_use"]
        ordinary = all(block.get("type") in ("text", "tool_use") for block in blocks)
        self.result = RuntimeResponse(
            text=_text_of(blocks),
            tool_calls=calls,
            token_usage=self._token_usage(),
            stop_reason=_STOPS.get(self._stop or "", "tool_calls" if calls else "stop"),
            provider_data=None if ordinary else {DATA_KEY: blocks},
        )

    def _grow(self, index: int, delta: Json) -> str:
        for key in _GROWING:
            if piece := delta.get(key):
                self._pieces[index, key].append(piece)
        if citation := delta.get("citation"):
            block = self._blocks[index]
            block["citations"] = [*(block.get("citations") or ()), citation]
        return delta.get("text") or ""

    def _note(self, message: Json, usage: Json | None) -> None:
        self._stop = message.get("stop_reason") or self._stop
        for name, count in (usage or {}).items():
            if count is not None:  # counts are cumulative, so the latest one stands
                self._usage[name] = count

    def _token_usage(self) -> TokenUsage:
        fresh = self._usage.get("input_tokens")
        read = self._usage.get("cache_read_input_tokens")
        written = self._usage.get("cache_creation_input_tokens")
        return TokenUsage(
            input_tokens=None if fresh is None else fresh + (read or 0) + (written or 0),
            output_tokens=self._usage.get("output_tokens"),
            cached_tokens=read,
            cache_write_tokens=written,
            reasoning_tokens=self._usage.get("output_tokens_details", {}).get("thinking_tokens"),
        )


def _text_of(blocks: list[Json]) -> str:
    return "".join(block.get("text") or "" for block in blocks if block.get("type") == "text")


def _call(block: Json) -> ToolCall:
    given = block.get("input") or {}
    arguments = given if isinstance(given, dict) else str(given)
    return ToolCall(id=block.get("id") or "", name=block.get("name") or "", arguments=arguments)


def _object_or_text(text: str) -> Any:
    try:
        return value if isinstance(value := from_json(text), dict) else text
    except ValueError:
        return text
