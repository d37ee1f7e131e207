"""CrewMaster's driver for OpenAI, Azure OpenAI and compatible servers."""

from collections.abc import Callable

from crewmaster.execution.runtime import RuntimeDriver
from crewmaster.plugins import hookimpl
from crewmaster_driver_openai.driver import OpenAIDriver

__all__ = ["OpenAIDriver"]


@hookimpl
def crewmaster_drivers() -> dict[str, Callable[..., RuntimeDriver]]:
    return {"openai": OpenAIDriver}
