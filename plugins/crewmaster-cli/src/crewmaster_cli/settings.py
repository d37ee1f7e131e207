"""Settings from the command line, laid over those of the configuration file."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from crewmaster import ConfigurationError, ExecutionConfig
from crewmaster.plugins import did_you_mean, read_yaml

SETTINGS = frozenset(ExecutionConfig.model_fields) - {"source"}
_PLUGIN_SETTINGS = ("runtime", "journal", "blocks", "engine")


def read_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """``KEY=VALUE`` arguments, by dotted key."""
    changes = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        steps = key.strip().split(".")
        if not equals or "" in steps:
            raise ConfigurationError(
                f"--set takes KEY=VALUE, as in --set cfg.language=es, not '{key}'."
            )
        steps[0] = "mcp_servers" if steps[0] == "mcpServers" else steps[0]
        changes[".".join(steps)] = _value(text)
    return changes


def is_setting(key: str) -> bool:
    return key.partition(".")[0] in SETTINGS


def unknown_key(key: str, inputs: Iterable[str] = ()) -> ConfigurationError:
    name = key.partition(".")[0]
    hint = did_you_mean(name, [*sorted(SETTINGS), *inputs])
    return ConfigurationError(
        f"--set {key}: '{name}' is neither a setting nor an input.{hint} "
        f"For a value that templates read, write --set cfg.{key}=..."
    )


def applied(config: ExecutionConfig, changes: Mapping[str, Any]) -> ExecutionConfig:
    names = {key.partition(".")[0] for key in changes}
    data = config.model_dump(include=names, exclude_unset=True)
    for key, value in changes.items():
        data = assigned(
            data, key, value, plugin_names=() if key[:4] == "cfg." else _PLUGIN_SETTINGS
        )
    return config.overlaid(data)


def assigned(data: Any, key: str, value: Any, plugin_names: Iterable[str] = ()) -> dict[str, Any]:
    """A copy of a mapping with a value at a dotted key."""
    name, _, rest = key.partition(".")
    if not isinstance(data, dict | None):
        raise ConfigurationError(f"--set cannot reach '{key}' inside a {type(data).__name__}.")
    data = data or {}
    if rest:
        inner = data.get(name)
        if name in plugin_names and isinstance(inner, str):
            inner = {"use": inner}
        value = assigned(inner, rest, value, plugin_names)
    return {**data, name: value}


def _value(text: str) -> Any:
    """Data where it is written as data. Anything else, ``1.10`` or ``a: b # c``, stays text."""
    with suppress(ValueError):
        if text[:1] + text[-1:] in ("[]", "{}", '""') and not text.startswith("{{"):
            return read_yaml(text, "--set")
        if json.dumps(value := json.loads(text), allow_nan=False) == text:
            return value
    return text
