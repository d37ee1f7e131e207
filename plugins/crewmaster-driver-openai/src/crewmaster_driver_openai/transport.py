"""The SDK's cheap path: its auth and transport, with replies read as plain JSON."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from crewmaster.errors import DriverError, LimitExceededError
from crewmaster.execution.runtime import MAX_REPLY_BYTES
from crewmaster_driver_openai.failures import from_exception

if TYPE_CHECKING:
    from openai import AsyncOpenAI, RequestOptions

__all__ = ["END", "connect", "exchange"]

END: dict[str, Any] = {}
"""The event, known by identity, that says that the server sent all it meant to."""

_OPTIONS: RequestOptions = {"max_retries": 0, "security": {"bearer_auth": True}}
_DRAIN_SECONDS = 0.25


def connect(url: str, key: str, headers: Mapping[str, str] | None) -> AsyncOpenAI:
    import httpx2
    import openai

    address = httpx2.URL(url)
    login = (address.username, address.password) if address.userinfo else None
    return openai.AsyncOpenAI(
        base_url=address.copy_with(userinfo=b""),  # aiohttp refuses a login there beside a header
        api_key=key or "none",  # the SDK insists on one
        default_headers=headers,
        max_retries=0,
        timeout=openai.Timeout(None, connect=30),  # the kernel times the call
        http_client=openai.DefaultAioHttpClient(auth=login),
    )


async def exchange(
    client: AsyncOpenAI, path: str, body: dict[str, Any], endpoint: str
) -> AsyncGenerator[list[Any], None]:
    """Post a request, and yield the events of each network read. A whole reply is one event."""
    import httpx2

    try:
        response = await client.post(
            path, cast_to=httpx2.Response, body=body, options=_OPTIONS, stream=True
        )
    except Exception as error:
        raise from_exception(error, endpoint) from error
    chunks = _bounded(response.aiter_bytes(), endpoint)
    try:
        kind = response.headers.get("content-type", "")
        if "event-stream" not in kind and ("json" in kind or not body.get("stream")):
            yield [_parse(b"".join([chunk async for chunk in chunks]), endpoint), END]
            return
        decoder = _EventDecoder(endpoint)
        async for chunk in chunks:
            yield decoder.feed(chunk)
            if decoder.done:
                await _drain(chunks)
                return
        yield decoder.feed(b"\n\n")
    finally:
        await chunks.aclose()
        await response.aclose()


async def _bounded(chunks: AsyncIterator[bytes], endpoint: str) -> AsyncGenerator[bytes, None]:
    size = 0
    try:
        async for chunk in chunks:
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                break
            yield chunk
    except Exception as error:
        raise DriverError(f"The reply from {endpoint} broke off: {error!r}", True) from error
    if size > MAX_REPLY_BYTES:
        raise LimitExceededError(
            f"The reply from {endpoint} is over the limit of {MAX_REPLY_BYTES >> 20} MiB "
            "(MAX_REPLY_BYTES). Set the max_tokens hint."
        )


async def _drain(chunks: AsyncIterator[bytes]) -> None:
    """A connection is reused only if it was read to its end, which a server may never send."""
    with suppress(TimeoutError, DriverError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            async for _ in chunks:
                pass


def _parse(data: bytes, endpoint: str) -> Any:
    try:
        return from_json(data)
    except ValueError:
        with suppress(ValueError):
            return json.loads(data)  # slower, but it takes half of an emoji
        start = data[:200].decode(errors="replace")
        raise DriverError(f"The reply from {endpoint} is not JSON: {start!r}", True) from None


class _EventDecoder:
    """Server-sent events. The SDK's decoder awaits each line, which costs more than the parsing."""

    def __init__(self, endpoint: str) -> None:
        self.done = False
        self._endpoint = endpoint
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[Any]:
        self._unfinished.append(chunk)
        if b"\n" not in chunk:
            return []
        *lines, rest = b"".join(self._unfinished).split(b"\n")
        self._unfinished = [rest]
        events: list[Any] = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif self._data and line in (b"", b"\r"):
                data, self._data = b"\n".join(self._data).strip(), []
                if data == b"[DONE]":
                    self.done = True
                    return [*events, END]
                if data:
                    events.append(_parse(data, self._endpoint))
        return events
