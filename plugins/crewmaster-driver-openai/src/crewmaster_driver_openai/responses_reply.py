"""Reads a reply of the Responses API, whole or streamed."""

from collections.abc import Sequence
from typing import Any

from crewmaster.errors import DriverError
from crewmaster.execution.runtime import Citation, RuntimeResponse, StopReason, ToolCall
from crewmaster_driver_openai.content import parse_arguments, read_citation, read_usage
from crewmaster_http import Delta, provider_error, token_logprobs

__all__ = ["ResponsesReply"]

Json = dict[str, Any]

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_REASONING_EVENTS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")


class ResponsesReply:
    """Collects one reply.

    A message in the `commentary` phase is reasoning if an answer follows it, and otherwise the
    reply's text, as it is before a tool call. So it is held back until that is known.
    """

    def __init__(self, origin: str, endpoint: str) -> None:
        self._origin, self._endpoint = origin, endpoint
        self._items: list[Json] = []
        self._final: Json | None = None
        self._streamed: list[str] = []
        self._logprobs: list[Json] = []
        self._commentary: list[str] = []
        self._in_commentary = False
        self._thought: tuple[Any, ...] | None = None

    @property
    def did_work(self) -> bool:
        return any(item.get("type") != "message" for item in self._items)

    def read(self, event: Json) -> Sequence[Delta]:
        """Take in one event, and return the text and reasoning that it adds."""
        kind = event.get("type")
        if kind == "response.output_text.delta":
            return self._add_text(event.get("delta") or "", event.get("logprobs"))
        if kind in _REASONING_EVENTS:
            place = (event.get("item_id"), event.get("summary_index"), event.get("content_index"))
            return self._add_reasoning(event.get("delta") or "", place)
        if kind == "error" or event.get("error"):
            raise provider_error(event, self._endpoint)
        if kind == "response.output_item.added":
            self._in_commentary = (event.get("item") or {}).get("phase") == "commentary"
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in _LAST_EVENTS:
            return self._end({"status": kind.removeprefix("response."), **event["response"]})
        elif kind is None and "output" in event:
            return self._end(event)
        return ()

    def response(self) -> RuntimeResponse:
        if self._final is None:
            raise DriverError(f"The reply from {self._endpoint} ended unfinished.", retryable=True)
        calls = [_call(item) for item in self._items if item.get("type") == "function_call"]
        answer, reasoning = self._answer_and_reasoning()
        said = _parts(answer, "output_text")
        refusal = "".join(part.get("refusal") or "" for part in _parts(self._items, "refusal"))
        stop: StopReason = "refusal" if refusal else "tool_calls" if calls else "stop"
        if self._final.get("status") == "incomplete":
            reason = (self._final.get("incomplete_details") or {}).get("reason")
            stop = "refusal" if reason == "content_filter" else "length"
        kept = [item for item in self._items if "type" in item]
        while kept and kept[-1]["type"] == "reasoning":  # rejected unless something follows it
            kept.pop()
        logprobs = [entry for part in said for entry in part.get("logprobs") or ()]
        return RuntimeResponse(
            text=refusal or _text(said) or "".join(self._streamed or self._commentary),
            tool_calls=calls,
            token_usage=read_usage(self._final.get("usage") or {}, "input_tokens", "output_tokens"),
            stop_reason=stop,
            provider_data={self._origin: kept} if kept else None,
            reasoning=reasoning,
            citations=_citations(said),
            logprobs=token_logprobs(logprobs or self._logprobs),
        )

    def _add_text(self, text: str, logprobs: list[Json] | None) -> Sequence[Delta]:
        if not text:
            return ()
        if self._in_commentary:
            self._commentary.append(text)
            return ()
        self._streamed.append(text)
        self._logprobs += logprobs or ()
        if not self._commentary:
            return (("text_delta", text),)
        held, self._commentary = "".join(self._commentary), []
        return (*self._add_reasoning(held, ("commentary",)), ("text_delta", text))

    def _add_reasoning(self, text: str, place: tuple[Any, ...]) -> Sequence[Delta]:
        if not text:
            return ()
        gap, self._thought = "" if self._thought in (None, place) else "\n\n", place
        return (("reasoning_delta", gap + text),)

    def _end(self, final: Json) -> Sequence[Delta]:
        status = final.get("status")
        if final.get("error") or status in ("failed", "cancelled", "queued", "in_progress"):
            raise provider_error(final.get("error") or f"the response is {status}", self._endpoint)
        self._final, output = final, final.get("output") or []
        # A stream's own items come first, but Azure may give their reasoning only at the end.
        encrypted = {item.get("id"): item.get("encrypted_content") for item in output}
        for item in self._items:
            if not item.get("encrypted_content") and (content := encrypted.get(item.get("id"))):
                item["encrypted_content"] = content
        self._items += output[len(self._items) :]
        if self._thought is None and not self._streamed:  # the server did not stream
            return self._add_reasoning(self._answer_and_reasoning()[1], ())
        return ()

    def _answer_and_reasoning(self) -> tuple[list[Json], str]:
        messages = [item for item in self._items if item.get("type") == "message"]
        answer = [item for item in messages if item.get("phase") != "commentary"]
        thoughts: list[Json] = []
        for item in self._items:
            if item.get("type") == "reasoning":
                thoughts += item.get("summary") or item.get("content") or ()
            elif answer and item.get("phase") == "commentary":
                thoughts += _parts([item], "output_text")
        return answer or messages, "\n\n".join(filter(None, (x.get("text") for x in thoughts)))


def _call(item: Json) -> ToolCall:
    arguments = parse_arguments(item.get("arguments"))
    return ToolCall(id=item.get("call_id") or "", name=item.get("name") or "", arguments=arguments)


def _parts(items: list[Json], kind: str) -> list[Json]:
    messages = (item for item in items if item.get("type") == "message")
    return [x for item in messages for x in item.get("content") or () if x.get("type") == kind]


def _text(parts: list[Json]) -> str:
    return "".join(part.get("text") or "" for part in parts)


def _citations(parts: list[Json]) -> list[Citation]:
    found, offset = [], 0
    for part in parts:
        found += [read_citation(each, offset) for each in part.get("annotations") or ()]
        offset += len(part.get("text") or "")
    return [*filter(None, found)]
