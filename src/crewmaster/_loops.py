"""Event loops and threads: where blocking code runs, and when connections close."""

import asyncio
import atexit
import contextlib
import contextvars
import importlib
import inspect
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, TypeVar

from crewmaster.errors import ConfigurationError

T = TypeVar("T")


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Run blocking code off the loop.

    Each call has a daemon thread of its own, so one that hangs starves no pool and delays no exit.
    """
    return await asyncio.wrap_future(_start_thread(partial(function, *args, **kwargs)))


def _start_thread(function: Callable[[], T]) -> Future[T]:
    outcome: Future[T] = Future()
    context = contextvars.copy_context()

    def work() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(context.run(function))
            except (StopIteration, SystemExit) as error:  # these would hang or end the loop
                outcome.set_exception(RuntimeError(f"it raised {error!r}"))
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=work, name="crewmaster-call", daemon=True).start()
    return outcome


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, sync or async, without blocking the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    result = await in_thread(function, *args, **kwargs)
    return await result if inspect.isawaitable(result) else result


async def together(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run coroutines concurrently. On a failure or cancellation, cancel and await the rest."""
    coroutines = list(work)
    if not coroutines:
        return []
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    ended: list[asyncio.Task[T]] = []
    decided = asyncio.Event()

    def on_end(task: asyncio.Task[T]) -> None:
        ended.append(task)
        if task.cancelled() or task.exception() or len(ended) == len(tasks):
            decided.set()

    for task in tasks:
        task.add_done_callback(on_end)
    try:
        await decided.wait()
        for task in ended:
            task.result()
        return [task.result() for task in tasks]
    finally:
        await stop(tasks)


async def stop(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel tasks and wait for their clean-up, even if the caller is cancelled meanwhile."""
    running = [task for task in tasks if not task.done()]
    for task in running:
        task.cancel()
    await settle(running)


async def settle(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Wait until the tasks end. A cancellation of the caller takes effect only then."""
    interruption = None
    for task in tasks:
        if not task.done():
            ended = asyncio.Event()
            task.add_done_callback(lambda _, ended=ended: ended.set())  # type: ignore[misc]
            while not task.done():
                try:
                    await ended.wait()
                except asyncio.CancelledError as error:
                    interruption = error
        if not task.cancelled():
            task.exception()  # whoever cares reads it from the task; asyncio need not log it
    if interruption:
        raise interruption


class PerLoop(Generic[T]):
    """One connection for each event loop, made on first use and closed with that loop.

    The modules in `imports` are imported off the loop first: an SDK can take a second.
    """

    def __init__(
        self,
        create: Callable[[], T],
        close: Callable[[T], Awaitable[object]],
        imports: Sequence[str] = (),
    ) -> None:
        self._create, self._close, self._imports = create, close, imports
        self._imported: Future[object] | None = None
        self._open: dict[asyncio.AbstractEventLoop, tuple[T, AsyncGenerator[None, None]]] = {}

    async def get(self) -> T:
        loop = asyncio.get_running_loop()
        if self._imports and self._imported is None:
            self._imported = _start_thread(lambda: [*map(importlib.import_module, self._imports)])
        if self._imported and not self._imported.done():
            await asyncio.shield(asyncio.wrap_future(self._imported))
        if loop not in self._open:
            for closed in [each for each in list(self._open) if each.is_closed()]:
                self._open.pop(closed, None)
            value = self._create()
            guard = self._guard(loop, value)
            self._open[loop] = value, guard
            await anext(guard)
        return self._open[loop][0]

    async def aclose(self) -> None:
        """Close the running loop's connection. The next `get` makes another."""
        if entry := self._open.get(asyncio.get_running_loop()):
            await entry[1].aclose()

    async def _guard(self, loop: asyncio.AbstractEventLoop, value: T) -> AsyncGenerator[None, None]:
        # A loop that shuts down closes its unfinished async generators: its only closing hook.
        try:
            yield
        finally:
            self._open.pop(loop, None)
            await self._close(value)


class _BackgroundLoop:
    """The loop on which synchronous callers' work runs."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stop: Future[None] = Future()
        self._loop: Future[asyncio.AbstractEventLoop] = Future()
        atexit.register(self._shut_down)

    def get(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._thread is None or not self._thread.is_alive():  # also true after a fork
                self._stop, self._loop = Future(), Future()
                self._thread = threading.Thread(
                    target=lambda: asyncio.run(self._serve()), name="crewmaster-loop", daemon=True
                )
                self._thread.start()
            return self._loop.result()

    async def _serve(self) -> None:
        self._loop.set_result(asyncio.get_running_loop())
        await asyncio.wrap_future(self._stop)

    def _shut_down(self) -> None:
        if self._thread is not None and self._thread.is_alive():
            self._stop.set_result(None)
            self._thread.join(timeout=10)


_background = _BackgroundLoop()


def wait_for(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None) -> T:
    """Block until `work` has run on `loop`, by default the background loop. Ctrl-C cancels it."""
    loop = loop or _background.get()
    with contextlib.suppress(RuntimeError):
        if asyncio.get_running_loop() is loop:
            work.close()
            raise ConfigurationError(
                "A synchronous call cannot be made from async code inside a run: it would wait "
                "for itself. Await the async form."
            )
    ended = threading.Event()

    async def tracked() -> T:
        try:
            return await work
        finally:
            ended.set()

    future = asyncio.run_coroutine_threadsafe(tracked(), loop)
    try:
        return future.result()
    except KeyboardInterrupt:
        future.cancel()
        ended.wait(timeout=10)
        raise
