"""One model call through the OpenAI SDK, which is imported when the first call is made."""

from __future__ import annotations

import logging
import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

from crewmaster.errors import ConfigurationError
from crewmaster.execution.runtime import RuntimeRequest, RuntimeResponse, RuntimeStreamChunk
from crewmaster.plugins import PerLoop, remember_secret
from crewmaster_driver_openai import chat, responses
from crewmaster_driver_openai.failures import reading
from crewmaster_driver_openai.schemas import Dialect
from crewmaster_driver_openai.transport import connect, exchange

if TYPE_CHECKING:
    from openai import AsyncOpenAI

__all__ = ["OpenAIDriver"]

logger = logging.getLogger("crewmaster")

_OPENAI_URL = "https://api.openai.com/v1"
_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")


class OpenAIDriver:
    """Calls Responses on OpenAI and Azure, and Chat Completions on any other server.

    `hosted` says that OpenAI's own service answers at a URL that does not show it, such as a
    gateway. `enforce_schemas=False` only asks for the schema in the prompt, for models that reject
    structured output. A ready `client` is used as it is, and stays the caller's to close.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api: Literal["chat", "responses"] | None = None,
        headers: Mapping[str, str] | None = None,
        hosted: bool | None = None,
        enforce_schemas: bool = True,
        client: AsyncOpenAI | None = None,
    ) -> None:
        if api not in (None, "chat", "responses"):
            raise ConfigurationError(f"The openai driver's api is 'chat' or 'responses': {api!r}.")
        if client is not None:
            _check_client(client, base_url or api_key or headers)
            base_url = str(client.base_url)
        url = base_url or os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL
        self._host, self.endpoint = _locate(url)
        official = f".{self._host}".endswith((".api.openai.com", *_AZURE_HOSTS))
        hosted = official if hosted is None else hosted
        key = "" if client else _find_key(api_key, self._host, required=official)

        self.model = model
        self.api = api or ("responses" if hosted else "chat")
        self._dialect = Dialect(hosted, enforce_schemas)
        self._client = client
        self._pool = PerLoop(
            lambda: connect(url, key, headers),
            lambda made: made.close(),
            imports=["openai", "aiohttp"],
        )
        self._dropped: set[str] = set()

    def __repr__(self) -> str:
        return f"OpenAIDriver({self.model!r}, base_url={self.endpoint!r}, api={self.api!r})"

    async def execute(self, request: RuntimeRequest) -> RuntimeResponse:
        body, reply = self._prepare(request, stream=False)
        client = self._client or await self._pool.get()
        with reading(self.endpoint):
            async with aclosing(exchange(client, reply.path, body, self.endpoint)) as batches:
                async for events in batches:
                    for event in events:
                        reply.read(event)
            return reply.response()

    async def astream(self, request: RuntimeRequest) -> AsyncGenerator[RuntimeStreamChunk, None]:
        body, reply = self._prepare(request, stream=True)
        client = self._client or await self._pool.get()
        with reading(self.endpoint):
            async with aclosing(exchange(client, reply.path, body, self.endpoint)) as batches:
                async for events in batches:
                    for event in events:
                        if text := reply.read(event):
                            yield RuntimeStreamChunk(kind="text_delta", content=text)
            response = reply.response()
        yield RuntimeStreamChunk(kind="final", output=response)

    async def aclose(self) -> None:
        await self._pool.aclose()

    def _prepare(
        self, request: RuntimeRequest, *, stream: bool
    ) -> tuple[dict[str, Any], chat.Reply | responses.Reply]:
        hints = {name: value for name, value in request.runtime_hints.items() if value is not None}
        if not hints.setdefault("model", self.model):
            raise ConfigurationError("The openai driver needs a model: write 'openai:MODEL'.")
        if not (request.tools or hints.get("tools")):  # the API rejects these without tools
            hints.pop("tool_choice", None)
            hints.pop("parallel_tool_calls", None)
        # Reasoning is of use only to the model that wrote it; a fallback could reject it.
        origin = f"openai/{self.api}/{self._host}/{hints['model']}"
        if self.api == "chat":
            body = chat.request_body(request, hints, self._dialect, origin, stream=stream)
            return body, chat.Reply(origin, self.endpoint)
        for name in ("seed", "stop"):
            if hints.pop(name, None) is not None and name not in self._dropped:
                self._dropped.add(name)
                logger.warning("The Responses API has no '%s', so that hint is not sent.", name)
        body = responses.request_body(request, hints, self._dialect, origin, stream=stream)
        return body, responses.Reply(origin, self.endpoint)


def _check_client(client: object, other_settings: object) -> None:
    from openai import AsyncOpenAI

    if not isinstance(client, AsyncOpenAI):
        raise ConfigurationError(
            "The openai driver's client must be an AsyncOpenAI or AsyncAzureOpenAI, "
            f"not {type(client).__name__}."
        )
    if other_settings:
        raise ConfigurationError("With client=, set base_url, api_key and headers on that client.")
    remember_secret(client.api_key)


def _locate(url: str) -> tuple[str, str]:
    """The URL's host, and the URL without credentials."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            address = parts.netloc.rpartition("@")[2]
            return parts.hostname, f"{parts.scheme}://{address}{parts.path.rstrip('/')}"
    except ValueError:
        pass
    raise ConfigurationError(
        f"base_url (or OPENAI_BASE_URL) must look like http://localhost:8080/v1, not {url!r}."
    )


def _find_key(given: str | None, host: str, *, required: bool) -> str:
    names = ["OPENAI_API_KEY"]
    if host.endswith(_AZURE_HOSTS):
        names.insert(0, "AZURE_OPENAI_API_KEY")
    if given is None:
        given = next(filter(None, map(os.environ.get, names)), "")
    key = str(given).strip()
    if required and not key:
        raise ConfigurationError(
            f"{host} needs an API key. Set {names[0]}, or give the driver api_key=. "
            "For a compatible server that needs none, give base_url=."
        )
    remember_secret(key)
    return key
