"""A request's hints as Pydantic AI's model settings."""

import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from crewmaster_http import OptionalParts

__all__ = ["logprobs_setting", "to_settings"]

_RENAMED = {"stop": "stop_sequences", "reasoning_effort": "thinking"}


def to_settings(hints: Mapping[str, Any], model: Model, parts: OptionalParts) -> dict[str, Any]:
    """Rename the hints, and report those that the model has no use for."""
    given = {name: value for name, value in hints.items() if value is not None and name != "model"}
    names = {**_RENAMED, "logprobs": logprobs_setting(model) or "logprobs"}
    usable, settings = _usable_settings(model), {}
    for hint, value in parts.keep_hints(given).items():
        name = names.get(hint, hint)
        if name not in usable and (value or hint != "logprobs"):
            message = f"Pydantic AI does not pass the hint '{hint}' on to {model.model_name}."
            parts.lack(hint, message)
        settings[name] = value  # in any case, as a model of the user's own may read it
    if isinstance(settings.get("stop_sequences"), str):
        settings["stop_sequences"] = [settings["stop_sequences"]]
    if settings.get("thinking") == "none":
        settings["thinking"] = False
    return settings


def logprobs_setting(model: Model) -> str | None:
    """Name the setting that asks this model for log-probabilities, if it has one."""
    usable = _usable_settings(model)
    return next((name for name in ("openai_logprobs", "google_logprobs") if name in usable), None)


def _usable_settings(model: Model) -> frozenset[str]:
    """Collect the settings that a model sends, or that any model inside it does."""
    inner = [model.wrapped] if hasattr(model, "wrapped") else getattr(model, "models", None)
    if inner:
        return frozenset().union(*map(_usable_settings, inner))
    return _declared_beside(type(model)) - model.unsupported_settings


@cache
def _declared_beside(kind: type) -> frozenset[str]:
    """A provider's own settings are a `TypedDict` in the module of its model's class."""
    names = set(ModelSettings.__annotations__)
    for ancestor in kind.__mro__:
        for name, value in getattr(sys.modules.get(ancestor.__module__), "__dict__", {}).items():
            if name.endswith("ModelSettings"):
                names.update(getattr(value, "__annotations__", ()))
    return frozenset(names)
