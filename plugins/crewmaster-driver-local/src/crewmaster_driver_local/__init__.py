"""A model inside the process, through llama.cpp."""

from collections.abc import Callable, Mapping

from crewmaster.execution.runtime import RuntimeDriver
from crewmaster.plugins import hookimpl
from crewmaster_driver_local.driver import LocalDriver
from crewmaster_driver_local.models import model_path

__all__ = ["LocalDriver", "model_path"]


@hookimpl
def crewmaster_drivers() -> Mapping[str, Callable[..., RuntimeDriver]]:
    return {"local": LocalDriver}
