"""Tools from MCP servers."""

from collections.abc import Callable, Mapping

from crewmaster.plugins import hookimpl
from crewmaster.tools.registry import ToolProvider
from crewmaster_tools_mcp.registry import McpRegistry

__all__ = ["McpRegistry"]


@hookimpl
def crewmaster_tool_registries() -> Mapping[str, Callable[..., ToolProvider]]:
    return {"mcp": McpRegistry}
