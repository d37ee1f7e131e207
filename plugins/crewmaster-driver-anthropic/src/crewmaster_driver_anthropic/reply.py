"""Reads a message, whole or as a stream of events."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json

from crewmaster.errors import DriverError
from crewmaster.execution.runtime import Citation, RuntimeResponse, StopReason, TokenUsage, ToolCall
from crewmaster_http import Delta, provider_error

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
    """Collects one reply. A whole message is read as a stream of one event."""

    def __init__(self, endpoint: str) -> None:
        self._endpoint = endpoint
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
        self._usage: Json = {}
        self._stop: str | None = None
        self._thinking_in: int | None = None
        self._ended = False

    @property
    def did_work(self) -> bool:
        return any(block.get("type") != "text" for block in self._blocks.values())

    def read(self, event: Json) -> Sequence[Delta]:
        """Take in one event, and return the text and reasoning that it adds."""
        kind = event.get("type")
        if kind == "content_block_delta":
            return self._grow(event.get("index", 0), event["delta"])
        if kind == "error" or event.get("error"):
            raise provider_error(event, self._endpoint)
        if kind == "content_block_start":
            index = event.get("index", 0)
            self._blocks[index] = event["content_block"]
            return self._deltas(index, event["content_block"])
        if kind == "message_delta":
            self._note(event.get("delta") or {}, event.get("usage"))
        elif kind == "message_stop":
            self._ended = True
        elif kind == "message_start" or "content" in event:
            message = event.get("message", event)
            self._ended = message is event
            self._note(message, message.get("usage"))
            self._blocks = dict(enumerate(message.get("content") or ()))
            return [delta for each in self._blocks.items() for delta in self._deltas(*each)]
        return ()

    def response(self) -> RuntimeResponse:
        if not (self._ended or self._stop):
            raise DriverError(f"The reply from {self._endpoint} ended unfinished.", retryable=True)
        if self._stop == "schema_enforcement_failed":
            message = f"{self._endpoint} could not hold its reply to the schema."
            raise DriverError(message, retryable=True, reason="invalid_input")
        blocks = self._finished_blocks()
        calls = [_call(block) for block in blocks if block.get("type") == "tool_use"]
        texts = [block for block in blocks if block.get("type") == "text"]
        ordinary = len(calls) + len(texts) == len(blocks)
        return RuntimeResponse(
            text="".join(block.get("text") or "" for block in texts),
            tool_calls=calls,
            token_usage=self._token_usage(),
            stop_reason=_STOPS.get(self._stop or "", "tool_calls" if calls else "stop"),
            provider_data=None if ordinary else {DATA_KEY: blocks},
            reasoning="\n\n".join(block["thinking"] for block in blocks if block.get("thinking")),
            citations=_citations(texts),
        )

    def _finished_blocks(self) -> list[Json]:
        for (index, key), pieces in self._pieces.items():
            block, joined = self._blocks.setdefault(index, {"type": "text"}), "".join(pieces)
            if key != "partial_json":
                block[key] = (block.get(key) or "") + joined
            elif joined.strip():
                block["input"] = _object_or_text(joined)
        return list(self._blocks.values())

    def _grow(self, index: int, delta: Json) -> Sequence[Delta]:
        for key in _GROWING:
            if piece := delta.get(key):
                self._pieces[index, key].append(piece)
        if citation := delta.get("citation"):
            block = self._blocks[index]
            block["citations"] = [*(block.get("citations") or ()), citation]
        return self._deltas(index, delta)

    def _deltas(self, index: int, content: Json) -> Sequence[Delta]:
        if text := content.get("text"):
            return (("text_delta", text),)
        if thinking := content.get("thinking"):
            gap, self._thinking_in = "" if self._thinking_in in (None, index) else "\n\n", index
            return (("reasoning_delta", gap + thinking),)
        return ()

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


def _citations(texts: list[Json]) -> list[Citation]:
    """A citation belongs to a whole block of text."""
    found, end = [], 0
    for block in texts:
        start, end = end, end + len(block.get("text") or "")
        found += [
            Citation(
                url=source.get("url") or source.get("source"),
                title=source.get("title") or source.get("document_title"),
                quote=source.get("cited_text"),
                start=start,
                end=end,
            )
            for source in block.get("citations") or ()
        ]
    return found


def _call(block: Json) -> ToolCall:
    given = block.get("input") or {}
    arguments = given if isinstance(given, dict) else str(given)
    return ToolCall(id=block.get("id") or "", name=block.get("name") or "", arguments=arguments)


def _object_or_text(text: str) -> Any:
    try:
        return value if isinstance(value := from_json(text), dict) else text
    except ValueError:
        return text
