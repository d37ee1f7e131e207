"""An MCP server that pages its tools as its argument says, and returns any result it is given."""

import sys

import anyio
from mcp import MCPError
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.types import CallToolResult, ListToolsResult, Tool


def page(name, cursor):
    tools = [Tool(name=name, input_schema={"type": "object"})]
    return ListToolsResult(tools=tools, next_cursor=cursor)


async def list_tools(context, params):
    if params is None or params.cursor is None or "restarts" in sys.argv:
        return page("give", "")
    if "refuses" in sys.argv:
        raise MCPError(-32602, "Invalid cursor")
    return page("second", None)


async def call_tool(context, params):
    return CallToolResult.model_validate(params.arguments)


async def main():
    server = Server("raw", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


anyio.run(main)
