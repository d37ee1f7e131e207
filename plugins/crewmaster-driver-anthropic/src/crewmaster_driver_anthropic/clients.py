"""Chooses how requests travel: plain HTTP with a key, or the SDK for any other credential."""

import inspect
import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from pydantic_core import to_json

from crewmaster.errors import ConfigurationError
from crewmaster.plugins import PerLoop, remember_secret
from crewmaster_http import (
    Client,
    HttpClient,
    Method,
    Response,
    SdkClient,
    endpoint_of,
    request_headers,
)

__all__ = ["ANTHROPIC_URL", "connect", "through_sdk"]

ANTHROPIC_URL = "https://api.anthropic.com"

_API_VERSION = "2026-10-21"
_BEDROCK_VERSION = "bedrock-2023-05-31"  # Bedrock refuses the SDK's default for some models
_ADVICE = {401: "Check ANTHROPIC_API_KEY, or api_key=."}


def connect(base_url: str | None, api_key: str | None, headers: Mapping[str, str] | None) -> Client:
    """Make the client for a driver's options and the environment."""
    url = base_url or os.environ.get("ANTHROPIC_BASE_URL") or ANTHROPIC_URL
    endpoint = endpoint_of(url, "base_url (or ANTHROPIC_BASE_URL)")
    keys = (api_key, os.environ.get("ANTHROPIC_API_KEY"), os.environ.get("ANTHROPIC_AUTH_TOKEN"))
    key = next(filter(None, (str(each or "").strip() for each in keys)), "")
    if not key and endpoint == ANTHROPIC_URL:
        return _ProfileClient(base_url, headers)
    remember_secret(key)
    defaults = {"Authorization": f"Bearer {key or 'none'}", "anthropic-version": _API_VERSION}
    sent = request_headers(defaults, "ANTHROPIC_CUSTOM_HEADERS", headers)
    return HttpClient(url, sent, advice=_ADVICE)


def through_sdk(client: Any) -> tuple[Client, bool]:
    """Wrap a ready client, and say whether it is one of the SDK's variants for a cloud."""
    from anthropic import AsyncAnthropic, AsyncAnthropicBedrock

    if not inspect.iscoroutinefunction(getattr(client, "request", None)):
        raise ConfigurationError(
            f"{type(client).__name__} is not an async client of the Anthropic SDK. Give the driver "
            "an AsyncAnthropic, AsyncAnthropicBedrock or AsyncAnthropicVertex."
        )
    remember_secret(getattr(client, "api_key", None))
    if isinstance(client, AsyncAnthropicBedrock):
        return _BedrockClient(client), True
    return SdkClient(client, advice=_ADVICE), type(client) is not AsyncAnthropic


class _ProfileClient:
    """Uses the credentials that only the SDK can obtain: a profile's, or a workload identity's."""

    endpoint = ANTHROPIC_URL

    def __init__(self, base_url: str | None, headers: Mapping[str, str] | None) -> None:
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
        self._pool = PerLoop(
            lambda: anthropic.AsyncAnthropic(
                base_url=base_url,
                http_client=anthropic.DefaultAioHttpClient(),
                default_headers=headers,
                timeout=anthropic.Timeout(None, connect=30),  # the kernel times the call
            ),
            lambda client: client.close(),
        )

    async def request(
        self, method: Method, path: str, body: Any = None, params: Mapping[str, str] | None = None
    ) -> Response:
        client = SdkClient(await self._pool.get(), advice=_ADVICE)
        return await client.request(method, path, body, params)

    async def aclose(self) -> None:
        await self._pool.aclose()


class _BedrockClient(SdkClient):
    """Sets Bedrock's API version, and turns its binary streams into server-sent events."""

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self._bedrock = client

    async def request(
        self, method: Method, path: str, body: Any = None, params: Mapping[str, str] | None = None
    ) -> Response:
        body = body and {"anthropic_version": _BEDROCK_VERSION, **body}
        response = await super().request(method, path, body, params)
        if "amazon" not in response.content_type:
            return response
        events = self._as_sse(response)

        async def close() -> None:
            async with response:
                await events.aclose()

        return Response(self.endpoint, "text/event-stream", lambda: anext(events, b""), close)

    async def _as_sse(self, response: Response) -> AsyncGenerator[bytes, None]:
        import anthropic
        import httpx2

        async def frames() -> AsyncGenerator[bytes, None]:
            while chunk := await response.read():
                yield chunk

        async with aclosing(frames()) as content:
            raw = httpx2.Response(200, content=content, request=httpx2.Request("POST", "/"))
            stream = anthropic.AsyncStream(cast_to=object, response=raw, client=self._bedrock)
            try:
                async with stream:
                    async for event in stream:
                        yield b"data: %b\n\n" % to_json(event)
            except anthropic.APIStatusError as error:
                yield b"data: %b\n\n" % to_json(error.body)
