"""Builds an `Agent` from the settings that a legacy agent had."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from crewmaster._names import did_you_mean
from crewmaster.errors import ConfigurationError
from crewmaster.facade.agent import Agent

_HINTS = ("temperature", "top_p", "max_tokens", "stop", "seed", "reasoning_effort")
_SPELLINGS = {
    "model_provider": ("model_provider", "provider", "runtime", "llm"),
    "instructions": ("instructions", "system_prompt"),
    "model": ("model", "llm_model_open_ai"),
    "api_key": ("api_key", "llm_api_key_open_ai"),
    "tools": ("tools", "skills"),
    "max_model_rounds": ("max_model_rounds", "max_iterations"),
    **{name: (name,) for name in ("capabilities", "name", "description", "base_url", *_HINTS)},
}
_MEANINGS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}


def agent_from_config(mapping: Mapping[str, Any]) -> Agent:
    """An `Agent` with these settings. Nothing that is switched on is dropped in silence.

    An option that is None, False or empty is off. Raises `ConfigurationError` with the name of
    every other option that has no translation.
    """
    if not isinstance(mapping, Mapping):
        raise ConfigurationError(f"The settings must be a mapping, not {type(mapping).__name__}.")
    settings = _translated(mapping)
    provider = settings.pop("model_provider", None)
    if provider is None and any(key.endswith("_open_ai") and mapping[key] for key in mapping):
        provider = "openai"
    if provider is None:
        raise ConfigurationError("The settings need 'model_provider', such as 'openai:MODEL'.")
    if access := {name: settings.pop(name) for name in ("api_key", "base_url") if name in settings}:
        if not isinstance(provider, str):
            raise ConfigurationError(
                f"{' and '.join(access)} cannot be applied: the provider is not given by name."
            )
        provider = {"use": provider, **access}
    hints = {name: settings.pop(name) for name in _HINTS if name in settings}
    return Agent(provider, runtime_hints=hints, **settings)


def _translated(mapping: Mapping[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    rejected: list[str] = []
    for key, value in mapping.items():
        active = list(_active(str(key), value))
        if key not in _MEANINGS:
            rejected += [f"'{path}'.{did_you_mean(path, _MEANINGS)}" for path in active]
        elif active and settings.setdefault(_MEANINGS[key], value) != value:
            raise ConfigurationError(f"{' and '.join(_SPELLINGS[_MEANINGS[key]])} disagree.")
    if rejected:
        raise ConfigurationError(
            "These options are on, and an Agent has nothing like them. Switch them off, or see "
            "docs/migration.md for what takes their place:\n  " + "\n  ".join(rejected)
        )
    return settings


def _active(path: str, value: Any) -> Iterator[str]:
    """The paths of whatever is switched on. A section with ``enabled: false`` is off as a whole."""
    if isinstance(value, Mapping):
        for key, inner in value.items() if value.get("enabled") is not False else ():
            yield from _active(f"{path}.{key}", inner)
    elif not (value is None or value is False or (isinstance(value, Collection) and not value)):
        yield path
