"""Reads llama.cpp's streamed reply, and the choice between calls and an answer within it."""

import json
import re
from collections.abc import Sequence
from typing import Any

from crewmaster.errors import DriverError
from crewmaster.execution.runtime import (
    RuntimeRequest,
    RuntimeResponse,
    TokenLogprob,
    TokenUsage,
    ToolCall,
)
from crewmaster.plugins import readable
from crewmaster_http import Delta, provider_error, token_logprobs

__all__ = ["Reply", "response_from"]

_BEFORE_ANSWER = re.compile(r'\s*\{\s*"answer"\s*:\s*"?')


class Reply:
    """Collects the reply to one request."""

    did_work = False

    def __init__(self, request: RuntimeRequest) -> None:
        self._request = request
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._logprobs: list[dict[str, Any]] = []
        self._finish: str | None = None
        self._usage = TokenUsage()

    def read(self, event: dict[str, Any]) -> Sequence[Delta]:
        """Take in one event, and return the text and reasoning that it adds."""
        if "error" in event:
            raise provider_error(event, "llama.cpp")
        if counts := event.get("usage"):
            cached = counts.get("prompt_tokens_details", {}).get("cached_tokens")
            read, written = counts["prompt_tokens"], counts["completion_tokens"]
            self._usage = TokenUsage(read, written, cached_tokens=cached)
        deltas: list[Delta] = []
        for choice in event.get("choices", ()):
            self._finish = choice.get("finish_reason") or self._finish
            if thought := choice["delta"].get("reasoning_content"):
                self._reasoning.append(thought)
                deltas.append(("reasoning_delta", thought))
            if text := choice["delta"].get("content"):
                self._text.append(text)
                self._logprobs += (choice.get("logprobs") or {}).get("content") or ()
                if not self._request.tools:
                    deltas.append(("text_delta", text))
        return deltas

    def response(self) -> RuntimeResponse:
        if self._finish is None:
            raise DriverError("The local model's reply broke off.", retryable=True)
        response = response_from(self._request, "".join(self._text), self._finish, self._usage)
        logprobs = token_logprobs(self._logprobs)
        if self._request.tools and response.stop_reason != "length":
            logprobs = _of_the_answer(logprobs)
        changes = {"reasoning": "".join(self._reasoning), "logprobs": logprobs}
        return response.model_copy(update=changes)


def response_from(
    request: RuntimeRequest, text: str, finish_reason: str, usage: TokenUsage
) -> RuntimeResponse:
    if finish_reason == "length":
        return RuntimeResponse(text=text, token_usage=usage, stop_reason="length")
    if not request.tools:
        return RuntimeResponse(text=text, token_usage=usage)
    try:
        choice = json.loads(text, strict=False)
    except ValueError as error:
        raise DriverError(
            f"The local model ended in the middle of its reply ({error}). A 'stop' hint can "
            "cause that.",
            retryable=True,
        ) from None
    if "tool_calls" in choice:
        calls = [ToolCall("", each["name"], each["arguments"]) for each in choice["tool_calls"]]
        return RuntimeResponse(tool_calls=calls, token_usage=usage, stop_reason="tool_calls")
    answer = choice["answer"]
    return RuntimeResponse(
        text=answer if isinstance(answer, str) else readable(answer, None), token_usage=usage
    )


def _of_the_answer(tokens: list[TokenLogprob]) -> list[TokenLogprob]:
    """Keep the tokens that write the answer inside ``{"answer": ...}``. Calls have none."""
    whole = "".join(each.token for each in tokens)
    if not (before := _BEFORE_ANSWER.match(whole)):
        return []
    last = len(whole.rstrip().removesuffix("}").rstrip().removesuffix('"'))
    kept, end = [], 0
    for each in tokens:
        start, end = end, end + len(each.token)
        if start < last and end > before.end():
            kept.append(each)
    return kept
