"""One server's tools: listing and calling them, and reconnecting when it is lost."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from crewmaster.errors import ExecutionError, ToolError
from crewmaster.execution.middleware import ToolResult
from crewmaster.plugins import PerLoop, did_you_mean, plain
from crewmaster.tools.models import ToolSchema
from crewmaster_tools_mcp.connection import Connection, ConnectionLostError, close_all
from crewmaster_tools_mcp.results import read_result
from crewmaster_tools_mcp.settings import McpServer

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import Tool

__all__ = ["Server"]

_PROBE_SECONDS = 2
_INVALID_PARAMS = -32602


class Server:
    def __init__(self, name: str, settings: McpServer) -> None:
        self._label, self._settings = f"The MCP server '{name}'", settings
        self._connections: PerLoop[list[Connection]] = PerLoop(list, close_all)

    async def tools(self) -> list[ToolSchema]:
        try:
            listed = await self._list()
        except TimeoutError:
            raise ExecutionError(
                f"{self._label} did not list its tools within {self._settings.timeout:g} s."
            ) from None
        except Exception as error:
            raise ExecutionError(f"{self._label} cannot be reached: {error}") from error
        names = [each.name for each in listed]
        deferred = self._chosen("deferred", names)
        guarded = self._chosen("needs_approval", names)
        return [
            ToolSchema(
                name=each.name,
                description=each.description or each.title or "",
                input_schema=each.input_schema,
                handler=_handler(self, each.name),
                needs_approval=each.name in guarded,
                deferred=each.name in deferred,
                timeout=None,  # `call` keeps the time, so that it can replace a frozen server
            )
            for each in sorted(listed, key=lambda each: each.name)
        ]

    async def call(self, name: str, arguments: dict[str, Any]) -> str | ToolResult:
        """Never repeated: a call that got no answer may still have had its effect."""
        connection, seconds = await self._connection(), self._settings.timeout
        try:
            result = await connection.request(lambda c: c.call_tool(name, arguments), seconds)
        except TimeoutError:
            await _drop_if_frozen(connection)
            raise ToolError(
                f"{self._label} did not answer within {seconds:g} s. "
                "The call may have taken effect."
            ) from None
        except ConnectionLostError as error:
            raise ToolError(
                f"{self._label} was lost, and the call may have taken effect. The next call "
                f"reconnects. The cause: {error}"
            ) from error
        except Exception as error:
            raise ToolError(f"{self._label} failed the call: {error}") from error
        told = read_result(result)
        if told.attachments:
            return told
        if told.is_error:
            raise ToolError(told.text or f"{name} failed, and gave no reason.")
        return told.text

    async def aclose(self) -> None:
        await self._connections.aclose()

    async def _list(self) -> list[Tool]:
        earlier = list(await self._connections.get())
        connection = await self._connection()
        try:
            return await connection.request(_all_pages, self._settings.timeout)
        except TimeoutError:
            await connection.aclose()
            raise
        except ConnectionLostError:
            if connection not in earlier:
                raise
        # It died while idle. Listing has no effect, so it is safe to ask a new one.
        return await (await self._connection()).request(_all_pages, self._settings.timeout)

    async def _connection(self) -> Connection:
        connections = await self._connections.get()
        connections[:] = [each for each in connections if not each.ended.done()]
        if not connections or not connections[-1].usable:
            connections.append(Connection(self._settings))
        return connections[-1]

    def _chosen(self, setting: str, names: Sequence[str]) -> Sequence[str]:
        """The tools that a setting covers. A misspelt name must not leave a tool unguarded."""
        choice: bool | Sequence[str] = getattr(self._settings, setting)
        if isinstance(choice, bool):
            return names if choice else ()
        for name in choice:
            if name not in names:
                raise ExecutionError(
                    f"{self._label} has no tool '{name}', which its '{setting}' names."
                    f"{did_you_mean(name, names)}"
                )
        return choice


def _handler(server: Server, name: str) -> Callable[..., Awaitable[str | ToolResult]]:
    async def call(**arguments: Any) -> str | ToolResult:
        return await server.call(name, plain(arguments))

    return call


async def _drop_if_frozen(connection: Connection) -> None:
    """One slow tool leaves its server running. A server that answers nothing is replaced."""
    try:
        await connection.request(lambda client: client.list_tools(), _PROBE_SECONDS)
    except Exception:
        await connection.aclose()


async def _all_pages(client: Client) -> list[Tool]:
    """List every tool. An empty cursor is a cursor, though some servers mean the end by it."""
    from mcp import MCPError

    page, followed = await client.list_tools(), set()
    tools = {each.name: each for each in page.tools}
    while (cursor := page.next_cursor) is not None and cursor not in followed:
        followed.add(cursor)
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if cursor or error.code != _INVALID_PARAMS:
                raise
            break
        tools |= {each.name: each for each in page.tools}
    return list(tools.values())
