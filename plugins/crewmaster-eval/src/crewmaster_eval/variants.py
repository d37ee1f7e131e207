"""Lays a variant's settings over the shared ones."""

from collections.abc import Mapping
from typing import Any

from crewmaster import ExecutionConfig
from crewmaster.plugins import Definition

_WHOLE = {"runtime", "blocks", "journal"}
"""Settings whose keys belong together: one provider's key must not go to another's address."""


def overlaid(
    config: ExecutionConfig, changes: ExecutionConfig | Mapping[str, Any]
) -> ExecutionConfig:
    top = changes if isinstance(changes, ExecutionConfig) else ExecutionConfig(**changes)
    own = {n: v for n, v in _given(top).items() if n in ExecutionConfig.model_fields}
    return ExecutionConfig(**_merged(_given(config), own))


def _given(settings: Definition) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in settings.model_fields_set}


def _merged(under: Any, over: Any) -> Any:
    if isinstance(over, Definition) and type(under) is type(over):
        return type(over)(**_merged(_given(under), _given(over)))
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {k: v if k in _WHOLE else _merged(under.get(k), v) for k, v in over.items()}
