"""One model call to the server inside this process."""

from __future__ import annotations

import json
import logging
import threading
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, cast

from pydantic import PositiveInt

from crewmaster.errors import DriverError
from crewmaster.execution.runtime import (
    RuntimeRequest,
    RuntimeResponse,
    RuntimeStreamChunk,
    TokenUsage,
)
from crewmaster.plugins import Definition, PerLoop, in_thread
from crewmaster_driver_local.chat import chat_body, response_from
from crewmaster_driver_local.models import model_name, model_path
from crewmaster_driver_local.server import Server

if TYPE_CHECKING:
    import httpx2

__all__ = ["LocalDriver"]

logger = logging.getLogger("crewmaster")

_HINTS = frozenset(
    {"temperature", "top_p", "max_tokens", "stop", "seed"}
    | {"top_k", "min_p", "repeat_penalty", "presence_penalty", "frequency_penalty"}
)


class LocalOptions(Definition):
    context_size: PositiveInt
    max_tokens: PositiveInt
    threads: PositiveInt | None


class LocalDriver:
    """Runs a GGUF model on this machine. The first call fetches and loads it; calls take turns."""

    endpoint = "local"

    def __init__(
        self,
        model: str | None = None,
        *,
        context_size: int = 8192,
        max_tokens: int = 2048,
        threads: int | None = None,
    ) -> None:
        self.model = model_name(model)
        self._options = LocalOptions(
            context_size=context_size, max_tokens=max_tokens, threads=threads
        )
        self._server: Server | None = None
        self._loading = threading.Lock()
        self._clients = PerLoop(_new_client, lambda client: client.aclose())
        self._dropped_hints: set[str] = set()

    async def execute(self, request: RuntimeRequest) -> RuntimeResponse:
        chunks = [chunk async for chunk in self.astream(request)]
        return cast("RuntimeResponse", chunks[-1].output)

    async def astream(self, request: RuntimeRequest) -> AsyncGenerator[RuntimeStreamChunk, None]:
        """With tools on offer the answer comes as one delta: until then it may be a call."""
        pieces: list[str] = []
        finish_reason, usage = None, TokenUsage()
        async with aclosing(self._events(chat_body(request) | self._sampling(request))) as events:
            async for event in events:
                usage = _usage(event["usage"]) if event.get("usage") else usage
                for choice in event.get("choices", ()):
                    finish_reason = choice.get("finish_reason") or finish_reason
                    if text := choice["delta"].get("content"):
                        pieces.append(text)
                        if not request.tools:
                            yield RuntimeStreamChunk(kind="text_delta", content=text)
        if finish_reason is None:
            raise DriverError("The local model's reply broke off.", retryable=True)
        response = response_from(request, "".join(pieces), finish_reason, usage)
        if request.tools and response.stop_reason == "stop":
            yield RuntimeStreamChunk(kind="text_delta", content=response.text)
        yield RuntimeStreamChunk(kind="final", output=response)

    async def aclose(self) -> None:
        """Unload the model and close its port. The next call loads it again."""
        await self._clients.aclose()
        self._server = None

    async def _events(self, body: dict[str, Any]) -> AsyncGenerator[dict[str, Any], None]:
        """Leaving early drops the connection, which is what stops llama.cpp's generation."""
        import httpx2

        server = self._server or await in_thread(self._load)
        client = await self._clients.get()
        body = body | {"stream": True, "stream_options": {"include_usage": True}}
        try:
            async with client.stream(
                "POST",
                f"{server.url}/v1/chat/completions",
                content=json.dumps(body),
                headers={"Authorization": f"Bearer {server.key}"},
            ) as reply:
                if reply.is_error:
                    raise _failure(json.loads(await reply.aread())["error"])
                async for event in httpx2.EventSource(reply):
                    if event.data != "[DONE]":
                        data = json.loads(event.data)
                        if "error" in data:
                            raise _failure(data["error"])
                        yield data
        except httpx2.HTTPError as error:
            raise DriverError(f"The local model stopped answering: {error!r}", True) from error

    def _load(self) -> Server:
        with self._loading:
            if self._server is None:
                file, options = model_path(self.model), self._options
                self._server = Server(file, options.context_size, options.threads)
            return self._server

    def _sampling(self, request: RuntimeRequest) -> dict[str, Any]:
        hints = {name: value for name, value in request.runtime_hints.items() if value is not None}
        for name in sorted(hints.keys() - _HINTS - self._dropped_hints):
            self._dropped_hints.add(name)
            logger.warning("The local driver has no use for the hint '%s', and drops it.", name)
        taken = {name: hints[name] for name in hints.keys() & _HINTS}
        return {"max_tokens": self._options.max_tokens, **taken}


def _new_client() -> httpx2.AsyncClient:
    import httpx2

    # No proxy may see the key, and a connection is not worth keeping beside a model's latency.
    limits = httpx2.Limits(max_keepalive_connections=0)
    return httpx2.AsyncClient(trust_env=False, timeout=None, limits=limits)


def _usage(counts: dict[str, Any]) -> TokenUsage:
    cached = counts.get("prompt_tokens_details", {}).get("cached_tokens")
    return TokenUsage(counts["prompt_tokens"], counts["completion_tokens"], cached_tokens=cached)


def _failure(error: dict[str, Any]) -> DriverError:
    if error.get("type") == "exceed_context_size_error":
        message = (
            f"The prompt has {error['n_prompt_tokens']:,} tokens, and the local model's context "
            f"holds {error['n_ctx']:,}. Shorten the prompt, raise the driver's context_size, or "
            "use a model with a longer context."
        )
    else:
        message = f"llama.cpp refused the call: {error.get('message')}"
    return DriverError(message, status=error.get("code"))
