"""The in-process tool registry."""

from collections.abc import Callable, Mapping

from crewmaster.plugins import hookimpl
from crewmaster.tools.registry import ToolProvider
from crewmaster_tools_local.registry import ToolRegistry

__all__ = ["ToolRegistry"]


@hookimpl
def crewmaster_tool_registries() -> Mapping[str, Callable[..., ToolProvider]]:
    return {"local": ToolRegistry}
