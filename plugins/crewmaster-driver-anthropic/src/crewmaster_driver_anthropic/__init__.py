"""CrewMaster's driver for Anthropic's Messages API, also on Bedrock and Vertex."""

from collections.abc import Callable

from crewmaster.execution.runtime import RuntimeDriver
from crewmaster.plugins import hookimpl
from crewmaster_driver_anthropic.driver import AnthropicDriver

__all__ = ["AnthropicDriver"]


@hookimpl
def crewmaster_drivers() -> dict[str, Callable[..., RuntimeDriver]]:
    return {"anthropic": AnthropicDriver}
