"""An agent's drivers, with what is looked up by their model's name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from crewmaster._secrets import is_secret_name
from crewmaster.execution.runtime import RuntimeDriver
from crewmaster.operations.nodes import Role
from crewmaster.plugins.loading import as_plugin

T = TypeVar("T")


@dataclass(slots=True)
class Runtime:
    driver: RuntimeDriver
    model: str
    is_fallback: bool
    setting: Any

    @property
    def label(self) -> str:
        return self.model or type(self.driver).__name__

    @property
    def endpoint(self) -> str:
        return str(getattr(self.driver, "endpoint", None) or type(self.driver).__qualname__)

    def details(self) -> dict[str, str]:
        return {
            "model": self.label,
            "endpoint": self.endpoint,
            "driver": type(self.driver).__name__,
        }

    def options(self) -> list[tuple[str, Any]]:
        """Those of its settings that may change an answer."""
        options = self.setting.items() if isinstance(self.setting, Mapping) else ()
        return sorted(
            (name, value)
            for name, value in options
            if name not in ("use", "base_url", "headers", "client") and not is_secret_name(name)
        )

    def entry(self, table: Mapping[str, T]) -> T | None:
        """Its price or rate limit. A key may also be written ``driver:model``."""
        if not table:
            return None
        by_model = {key.partition(":")[2]: value for key, value in table.items() if ":" in key}
        return table.get(self.model) or by_model.get(self.model) or table.get("*")


def runtimes_of(role: Role) -> list[Runtime]:
    runtimes = []
    for index, setting in enumerate(role.runtimes):
        driver = setting if hasattr(setting, "execute") else as_plugin("drivers", setting)
        model = (index == 0 and role.hints.get("model")) or getattr(driver, "model", None) or ""
        runtimes.append(Runtime(driver, str(model), index > 0, setting))
    return runtimes
