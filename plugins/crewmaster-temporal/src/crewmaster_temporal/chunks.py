"""A run's stream as numbered documents of the journal, which keeps it out of Temporal's history.

A writer takes the first free number, so there are no gaps. A task's chunks are written before it
ends, so they come before those of every task that waited for it.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from crewmaster.errors import JournalError
from crewmaster.execution.journal import Document, Journal

Json = dict[str, Any]

_GATHER_SECONDS = 0.05
_MOST_UNSENT = 1000
_QUICKEST_POLL, _SLOWEST_POLL = 0.02, 0.25


class _Pages:
    def __init__(self, journal: Journal, run_id: str) -> None:
        self._journal, self._scope, self._number = journal, f"run:{run_id}", 0

    async def skip_to_end(self) -> None:
        """Move past the last page, by binary search."""
        step = 1
        while await self._read(self._number + step - 1):
            self._number += step
            step *= 2
        while step := step // 2:
            if await self._read(self._number + step - 1):
                self._number += step

    async def _read(self, number: int) -> Document | None:
        return await self._journal.read(self._scope, f"chunks/{number}")


class ChunkWriter(_Pages):
    """Writes a run's chunks in batches. One worker's tasks of a run share it."""

    def __init__(self, journal: Journal, run_id: str) -> None:
        super().__init__(journal, run_id)
        self._unsent: list[Json] = []
        self._writing = asyncio.Lock()
        self._timer: asyncio.Task[None] | None = None

    async def put(self, chunk: Json) -> None:
        self._unsent.append(chunk)
        if len(self._unsent) >= _MOST_UNSENT:
            await self.flush()
        elif self._timer is None or self._timer.done():
            self._timer = asyncio.create_task(self._write_soon())

    async def flush(self) -> None:
        await asyncio.shield(self._write())  # a write cut short might be made twice

    async def _write_soon(self) -> None:
        with contextlib.suppress(JournalError):  # the chunks stay, and `flush` raises
            while self._unsent:
                await asyncio.sleep(_GATHER_SECONDS)
                await self._write()

    async def _write(self) -> None:
        async with self._writing:
            if page := self._unsent[:]:
                while not await self._journal.write(self._scope, f"chunks/{self._number}", page, 0):
                    self._number += 1
                    await self.skip_to_end()
                self._number += 1
                del self._unsent[: len(page)]


class ChunkReader(_Pages):
    async def follow(self, emit: Callable[[Json], Awaitable[None]], ended: asyncio.Event) -> None:
        """Pass on chunks as they come, up to the last one written before `ended` was set."""
        pause = _QUICKEST_POLL
        while True:
            had_ended = ended.is_set()
            while page := await self._read(self._number):
                self._number, pause = self._number + 1, _QUICKEST_POLL
                for chunk in page.value:
                    await emit(chunk)
            if had_ended:
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await ended.wait()
            pause = min(pause * 1.5, _SLOWEST_POLL)
