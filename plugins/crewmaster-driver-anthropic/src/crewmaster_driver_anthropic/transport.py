"""Posts through the SDK, whose clients know each cloud's paths, signing and stream framing."""

import json
import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from crewmaster.errors import LimitExceededError
from crewmaster.execution.runtime import MAX_REPLY_BYTES

__all__ = ["connect", "events"]


def connect(base_url: str | None, key: str | None, headers: Mapping[str, str] | None) -> Any:
    from anthropic import AsyncAnthropic, DefaultAioHttpClient, Timeout
    from httpx2 import URL

    address = URL(base_url or os.environ.get("ANTHROPIC_BASE_URL", ""))
    login = (address.username, address.password) if address.userinfo else None
    if login:  # aiohttp refuses a login in the URL beside the header that is made from it
        base_url = str(address.copy_with(userinfo=b""))
    return AsyncAnthropic(
        api_key=key,
        base_url=base_url,
        http_client=DefaultAioHttpClient(auth=login),
        default_headers=headers,
        timeout=Timeout(None, connect=30),  # the kernel times the call
    )


async def events(client: Any, body: dict[str, Any]) -> AsyncGenerator[Any, None]:
    """The reply's events as plain JSON. A whole reply is one event."""
    from anthropic import AsyncStream
    from httpx2 import Response

    streamed = body.get("stream")
    raw = await client.post(
        "/v1/messages", body=body, cast_to=Response, stream=True, options={"max_retries": 0}
    )
    async with aclosing(raw), aclosing(_within_limit(raw)) as content:
        bounded = Response(raw.status_code, content=content, request=raw.request)
        if not streamed or "json" in raw.headers.get("content-type", ""):
            yield json.loads(await bounded.aread())
            return
        async with AsyncStream(cast_to=object, response=bounded, client=client) as stream:
            async for event in stream:
                yield event


async def _within_limit(response: Any) -> AsyncGenerator[bytes, None]:
    """Text is passed on in whole lines: the SDK takes quadratic time over a line in pieces."""
    binary = "amazon" in response.headers.get("content-type", "")
    allowed, held = MAX_REPLY_BYTES, bytearray()
    async for chunk in response.aiter_bytes():
        allowed -= len(chunk)
        if allowed < 0:
            raise LimitExceededError(
                f"The model's reply passed MAX_REPLY_BYTES, {MAX_REPLY_BYTES >> 20} MiB. "
                "Lower the max_tokens hint."
            )
        held += chunk
        if binary or b"\n" in chunk:
            yield bytes(held)
            held.clear()
    yield bytes(held)
