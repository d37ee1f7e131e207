"""One session with one server, from its start to the end of its process."""

from __future__ import annotations

import asyncio
import math
import os
import tempfile
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

from crewmaster_tools_mcp.settings import McpServer

if TYPE_CHECKING:
    from mcp import Client

__all__ = ["Connection", "ConnectionLostError", "close_all"]

T = TypeVar("T")

_GOODBYE_SECONDS = 3
_LOG_TAIL_BYTES = 1000


class ConnectionLostError(Exception):
    """The server did not start, or is gone. The message is a clause that says why."""


class Connection:
    """A session on a thread and loop of its own.

    A loop that ends cancels all its tasks, which would cut short the SDK's shutdown and leave the
    server's process behind. On its own loop, nothing can.
    """

    def __init__(self, settings: McpServer) -> None:
        self._settings = settings
        self._ready: Future[tuple[asyncio.AbstractEventLoop, Client] | None] = Future()
        self._closing: Future[None] = Future()
        self.ended: Future[None] = Future()
        for future in (self._ready, self._closing, self.ended):
            future.set_running_or_notify_cancel()  # so that a cancelled waiter leaves it alone
        self._fault = "the connection closed"
        threading.Thread(target=self._run, name="crewmaster-mcp", daemon=True).start()

    @property
    def usable(self) -> bool:
        return not (self._closing.done() or self.ended.done())

    async def request(self, send: Callable[[Client], Coroutine[Any, Any, T]], timeout: float) -> T:
        """Raises `TimeoutError`, `ConnectionLostError`, or the server's own `MCPError`."""
        session = await asyncio.wrap_future(self._ready)
        if session and self.usable:
            from mcp import ConnectionClosedError, SessionNotFoundError

            loop, client = session
            reply = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(send(client), loop))
            ended = asyncio.wrap_future(self.ended)
            outcomes: list[asyncio.Future[Any]] = [reply, ended]
            try:
                async with asyncio.timeout(timeout):
                    await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
                if reply.done() and not reply.cancelled():
                    return reply.result()
            except (ConnectionClosedError, SessionNotFoundError):
                pass
            finally:
                reply.cancel()
                ended.cancel()
        await self.aclose()
        raise ConnectionLostError(self._fault)

    async def aclose(self) -> None:
        await close_all([self])

    def begin_closing(self) -> None:
        if not self._closing.done():
            self._closing.set_result(None)

    def _run(self) -> None:
        try:
            with tempfile.TemporaryFile("a+") as log:
                try:
                    asyncio.run(self._serve(log))
                except Exception as error:
                    self._fault = _root_cause(error)
                self._fault += _last_words(log)
        finally:
            self.ended.set_result(None)
            if not self._ready.done():
                self._ready.set_result(None)

    async def _serve(self, log: TextIO) -> None:
        import anyio

        def limit_the_goodbye(_: object) -> None:
            scope.deadline = loop.time() + (_GOODBYE_SECONDS if self._ready.done() else 0)

        loop, seconds = asyncio.get_running_loop(), self._settings.start_timeout
        closing = asyncio.wrap_future(self._closing)
        with anyio.move_on_after(seconds) as scope:
            closing.add_done_callback(limit_the_goodbye)
            try:
                async with _open_client(self._settings, log) as client:
                    if not closing.done():
                        scope.deadline = math.inf
                        self._ready.set_result((loop, client))
                        await closing
            finally:
                closing.remove_done_callback(limit_the_goodbye)
                closing.cancel()
        if not self._ready.done() and not self._closing.done():
            self._fault = f"it did not start within {seconds:g} s (start_timeout)"


async def close_all(connections: Sequence[Connection]) -> None:
    """Returns once their processes have ended. A cancellation takes effect only then."""
    for connection in connections:
        connection.begin_closing()
    interruption = None
    for connection in connections:
        while not connection.ended.done():
            try:
                await asyncio.wrap_future(connection.ended)
            except asyncio.CancelledError as error:
                interruption = error
    if interruption:
        raise interruption


@asynccontextmanager
async def _open_client(settings: McpServer, log: TextIO) -> AsyncIterator[Client]:
    import httpx2
    from mcp import Client, StdioServerParameters
    from mcp.client.stdio import stdio_client
    from mcp.client.streamable_http import streamable_http_client

    async def refuse_if_denied(reply: httpx2.Response) -> None:
        if reply.status_code in (401, 403) and reply.request.method == "POST":
            raise ConnectionLostError(f"it answered HTTP {reply.status_code}; check its headers")

    async with AsyncExitStack() as stack:
        if settings.url:
            http = httpx2.AsyncClient(
                headers=settings.headers, timeout=None, event_hooks={"response": [refuse_if_denied]}
            )
            await stack.enter_async_context(http)
            transport = streamable_http_client(settings.url, http_client=http)
        else:
            program = StdioServerParameters(
                command=str(settings.command),
                args=list(settings.args),
                env=settings.env,
                cwd=settings.cwd,
            )
            transport = stdio_client(program, log)
        yield await stack.enter_async_context(Client(transport, cache=None))


def _root_cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error).rstrip(".") or type(error).__name__


def _last_words(log: TextIO) -> str:
    """The end of what the process wrote to stderr."""
    with open(log.fileno(), "rb", closefd=False) as raw:
        raw.seek(max(0, raw.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        text = raw.read().decode(errors="replace").strip()
    return f". Its last output: {text}" if text else ""
