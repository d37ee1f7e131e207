"""Lets a package export names without importing them until they are used."""

import importlib.util
from collections.abc import Callable
from typing import Any


def lazy_exports(
    namespace: dict[str, Any], origins: dict[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A module's `__getattr__` and `__dir__`. `origins` maps each module to the names it has."""
    homes = {name: module for module, names in origins.items() for name in names.split()}

    def resolve(name: str) -> Any:
        submodule = f"{namespace['__name__']}.{name}"
        if name not in homes and name.isidentifier() and importlib.util.find_spec(submodule):
            return importlib.import_module(submodule)
        if name not in homes:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        namespace[name] = getattr(importlib.import_module(f"crewmaster.{homes[name]}"), name)
        return namespace[name]

    return resolve, lambda: sorted({*namespace, *homes})
