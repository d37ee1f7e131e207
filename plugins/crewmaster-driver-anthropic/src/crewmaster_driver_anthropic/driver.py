"""One model call through the Anthropic SDK, which is imported when the first call is made."""

from __future__ import annotations

import logging
import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any, Literal
from urllib.parse import urlsplit

from crewmaster.errors import ConfigurationError
from crewmaster.execution.runtime import RuntimeRequest, RuntimeResponse, RuntimeStreamChunk
from crewmaster.plugins import PerLoop, remember_secret
from crewmaster_driver_anthropic.failures import classified
from crewmaster_driver_anthropic.reply import Reply
from crewmaster_driver_anthropic.request import Settings, request_body
from crewmaster_driver_anthropic.transport import connect, events

__all__ = ["AnthropicDriver"]

logger = logging.getLogger("crewmaster")

_ANTHROPIC_URL = "https://api.anthropic.com"
_LONGEST_UNSTREAMED = 16_000  # tokens; a connection that stays silent for longer may be dropped


class AnthropicDriver:
    """Calls the Messages API.

    `thinking` is True to let the model decide, or a budget of tokens. `cache` asks for prompt
    caching. `hosted` says that Anthropic's own service answers at a URL that does not show it.
    A ready `client`, such as `AsyncAnthropicBedrock`, stays the caller's to close.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        thinking: bool | int | None = None,
        cache: bool | Literal["5m", "1h"] = False,
        headers: Mapping[str, str] | None = None,
        hosted: bool | None = None,
        enforce_schemas: bool = True,
        client: Any = None,
    ) -> None:
        if cache not in (True, False, "5m", "1h"):
            raise ConfigurationError(f"cache is true, false, '5m' or '1h', not {cache!r}.")
        if not isinstance(thinking, int | None):
            raise ConfigurationError(f"thinking is true, false or a token budget: {thinking!r}.")
        if client is None:
            url = base_url or os.environ.get("ANTHROPIC_BASE_URL") or _ANTHROPIC_URL
            self.endpoint = _without_credentials(url)
            official = self.endpoint == _ANTHROPIC_URL
            key = _key_for_sdk(api_key, required=official)
            self._pool = PerLoop(
                lambda: connect(base_url, key, headers),
                lambda c: c.close(),
                imports=["anthropic", "aiohttp"],
            )
        else:
            cloud = _is_cloud_client(client, conflicts=bool(base_url or api_key or headers))
            self.endpoint = _without_credentials(str(client.base_url))
            official = cloud or self.endpoint == _ANTHROPIC_URL
        self.model = model
        self._client = client
        self._settings = Settings(
            official if hosted is None else hosted, enforce_schemas, thinking, cache
        )
        self._lacking = {"temperature", "top_p", "seed"}
        self._warned: set[str] = set()

    def __repr__(self) -> str:
        return f"AnthropicDriver({self.model!r}, base_url={self.endpoint!r})"

    async def execute(self, request: RuntimeRequest) -> RuntimeResponse:
        body, reply = self._body(request), Reply()
        if body["max_tokens"] > _LONGEST_UNSTREAMED:
            body["stream"] = True
        async for _ in self._texts(body, reply):
            pass
        return reply.result

    async def astream(self, request: RuntimeRequest) -> AsyncGenerator[RuntimeStreamChunk, None]:
        reply = Reply()
        async with aclosing(self._texts({**self._body(request), "stream": True}, reply)) as texts:
            async for text in texts:
                yield RuntimeStreamChunk(kind="text_delta", content=text)
        yield RuntimeStreamChunk(kind="final", output=reply.result)

    async def aclose(self) -> None:
        if self._client is None:
            await self._pool.aclose()

    async def _texts(self, body: dict[str, Any], reply: Reply) -> AsyncGenerator[str, None]:
        client = self._client or await self._pool.get()
        with classified(self.endpoint):
            async with aclosing(events(client, body)) as received:
                async for event in received:
                    if text := reply.read(event):
                        yield text
            reply.finish()

    def _body(self, request: RuntimeRequest) -> dict[str, Any]:
        given = {"model": self.model} | {
            name: value for name, value in request.runtime_hints.items() if value is not None
        }
        if not given["model"]:
            raise ConfigurationError("The anthropic driver needs a model: write 'anthropic:MODEL'.")
        for name in sorted(given.keys() & self._lacking - self._warned):
            self._warned.add(name)
            logger.warning("The Messages API has no '%s', so that hint is not sent.", name)
        hints = {name: value for name, value in given.items() if name not in self._lacking}
        return request_body(request, hints, self._settings)


def _is_cloud_client(client: Any, *, conflicts: bool) -> bool:
    """Whether a ready client is one of the SDK's variants for a cloud, such as Bedrock's."""
    import inspect

    from anthropic import AsyncAnthropic

    if not inspect.iscoroutinefunction(getattr(client, "request", None)):
        raise ConfigurationError(
            f"{type(client).__name__} is not an async client of the Anthropic SDK. Give the driver "
            "an AsyncAnthropic, AsyncAnthropicBedrock or AsyncAnthropicVertex."
        )
    if conflicts:
        raise ConfigurationError("base_url, api_key and headers belong on the client you give.")
    remember_secret(getattr(client, "api_key", None))
    return type(client) is not AsyncAnthropic


def _without_credentials(url: str) -> str:
    try:
        scheme, address, path, *_ = urlsplit(url)
    except ValueError:
        scheme = address = path = ""
    if scheme not in ("http", "https") or not address:
        raise ConfigurationError(
            f"{url!r} is no base_url (or ANTHROPIC_BASE_URL). Write it as http://localhost:8080."
        )
    return f"{scheme}://{address.split('@')[-1]}{path}".rstrip("/")


def _key_for_sdk(given: str | None, *, required: bool) -> str | None:
    """None leaves the SDK to its own sources: the environment, a profile or workload identity."""
    if key := str(given or "").strip():
        remember_secret(key)
        return key
    if os.environ.get("ANTHROPIC_API_KEY") or os.environ.get("ANTHROPIC_AUTH_TOKEN"):
        return None
    if not required:
        return "none"  # the SDK insists on one

    import anthropic

    try:
        found = anthropic.default_credentials()
    except anthropic.AnthropicError as error:
        raise ConfigurationError(f"Anthropic's credentials cannot be read: {error}") from error
    if found is None:
        raise ConfigurationError(
            "Anthropic needs an API key. Set ANTHROPIC_API_KEY, or give the driver api_key=. "
            "For Bedrock or Vertex, give it client=."
        )
    return None
