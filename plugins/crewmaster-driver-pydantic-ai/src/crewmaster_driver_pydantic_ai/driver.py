"""One model call through `pydantic_ai.direct`: no agent, no loop and no retries."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from typing import Any, cast
from urllib.parse import urlsplit

from pydantic_ai import direct
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import infer_provider, infer_provider_class

from crewmaster.errors import ConfigurationError
from crewmaster.execution.runtime import RuntimeRequest, RuntimeResponse, RuntimeStreamChunk
from crewmaster.plugins import PerLoop, remember_secret
from crewmaster_driver_pydantic_ai.failures import response_to
from crewmaster_driver_pydantic_ai.reply import Meter, require_finished, to_response
from crewmaster_driver_pydantic_ai.request import to_messages, to_parameters

__all__ = ["PydanticAIDriver"]

_RENAMED = {"stop": "stop_sequences", "reasoning_effort": "thinking"}


class PydanticAIDriver:
    """Calls a Pydantic AI model, given as ``"PROVIDER:MODEL"`` or as a `Model`.

    `base_url` and `api_key` go to the provider of a named model. A `Model` is used as it is, and
    stays the caller's to close.
    """

    def __init__(
        self,
        model: str | Model | None = None,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
    ) -> None:
        options = {k: v for k, v in {"base_url": base_url, "api_key": api_key}.items() if v}
        remember_secret(api_key)
        if isinstance(model, str):
            first, self._given = _create(model, options), None
        elif isinstance(model, Model) and not options:
            first = self._given = model
        else:
            raise ConfigurationError(
                "The pydantic-ai driver needs a name, as in 'pydantic-ai:google:MODEL', or a "
                "Pydantic AI Model that already has its base_url and api_key."
            )
        unused = [first]
        self._pool = PerLoop(
            lambda: unused.pop() if unused else _create(str(model), options), _close
        )
        self._prefix = f"{model.partition(':')[0] if isinstance(model, str) else first.system}:"
        self.model = first.model_name
        url = urlsplit(first.base_url or "")
        address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"
        self.endpoint = address if url.netloc else first.system

    def __repr__(self) -> str:
        return f"PydanticAIDriver({self._prefix + self.model!r})"

    async def execute(self, request: RuntimeRequest) -> RuntimeResponse:
        call = await self._arguments(request)
        try:
            return to_response(await direct.model_request(**call))
        except Exception as error:
            return response_to(error, self.endpoint)

    async def astream(self, request: RuntimeRequest) -> AsyncGenerator[RuntimeStreamChunk, None]:
        call, meter = await self._arguments(request), Meter()
        try:
            async with direct.model_request_stream(**call) as stream:
                async for event in stream:
                    if text := meter.text_of(event):
                        yield RuntimeStreamChunk(kind="text_delta", content=text)
            require_finished(reply := stream.get(), call["model"])
            response = to_response(reply)
        except Exception as error:
            response = response_to(error, self.endpoint)
        yield RuntimeStreamChunk(kind="final", output=response)

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def _arguments(self, request: RuntimeRequest) -> dict[str, Any]:
        settings = {
            _RENAMED.get(name, name): value
            for name, value in request.runtime_hints.items()
            if value is not None
        }
        model = self._given or await self._pool.get()
        if (name := settings.pop("model", self.model)) != self.model:
            model = _sibling(model, str(name).removeprefix(self._prefix))
        if isinstance(settings.get("stop_sequences"), str):
            settings["stop_sequences"] = [settings["stop_sequences"]]
        if settings.get("thinking") == "none":
            settings["thinking"] = False
        parameters = to_parameters(request, model)
        if not request.tools:
            settings.pop("tool_choice", None)
            if parameters.function_tools:
                settings["tool_choice"] = "none"
        return {
            "model": model,
            "messages": to_messages(request),
            "model_settings": {**settings, "max_retries": 0},
            "model_request_parameters": parameters,
        }


def _create(name: str, options: dict[str, str]) -> Model:
    def provider(kind: str) -> Any:
        return infer_provider_class(kind)(**options)

    try:
        return infer_model(name, provider if options else infer_provider)
    except (UserError, ImportError, TypeError, ValueError) as error:
        raise ConfigurationError(f"The pydantic-ai driver cannot use '{name}': {error}") from error


def _sibling(model: Model, name: str) -> Model:
    """Another model of the same provider, on the same connections."""
    if model.provider is not None:
        try:
            create = cast("Callable[..., Model]", type(model))
            return create(name, provider=model.provider, settings=model.settings)
        except TypeError:
            pass
    raise ConfigurationError(
        f"The model hint '{name}' cannot apply to a {type(model).__name__}. "
        "Give that agent a runtime of its own."
    )


async def _close(model: Model) -> None:
    async with model:  # leaving a model closes the HTTP client that its provider made
        pass
