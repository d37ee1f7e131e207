"""CrewMaster's driver for the models of Pydantic AI: Gemini, Bedrock, Mistral and more."""

from collections.abc import Callable

from crewmaster.execution.runtime import RuntimeDriver
from crewmaster.plugins import hookimpl
from crewmaster_driver_pydantic_ai.driver import PydanticAIDriver

__all__ = ["PydanticAIDriver"]


@hookimpl
def crewmaster_drivers() -> dict[str, Callable[..., RuntimeDriver]]:
    return {"pydantic-ai": PydanticAIDriver}
