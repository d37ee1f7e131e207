"""Carries chunks from a run to its consumer. A slow consumer slows the run."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

from crewmaster._loops import stop
from crewmaster.execution.runtime import RuntimeStreamChunk

CAPACITY = 64
DETAIL = frozenset({"node_start", "partial", "turn"})


class Channel:
    def __init__(self, *, detail: bool) -> None:
        self.detail = detail
        self._chunks: deque[RuntimeStreamChunk] = deque()
        self._filled, self._emptied = asyncio.Event(), asyncio.Event()
        self._closed = False

    def offer(self, chunk: RuntimeStreamChunk) -> bool:
        """Take the chunk if that needs no waiting."""
        if self._closed or (chunk.kind in DETAIL and not self.detail):
            return True
        if len(self._chunks) >= CAPACITY:
            return False
        self._chunks.append(chunk)
        self._filled.set()
        return True

    async def put(self, chunk: RuntimeStreamChunk) -> None:
        while not self.offer(chunk):
            self._emptied.clear()
            await self._emptied.wait()

    async def relay(
        self, producer: Callable[[], Coroutine[Any, Any, None]]
    ) -> AsyncGenerator[RuntimeStreamChunk, None]:
        """Yield what the producer puts, then raise what it raises. Leaving early cancels it."""
        task = asyncio.create_task(producer())
        task.add_done_callback(lambda _: self._filled.set())
        try:
            while self._chunks or not task.done():
                while self._chunks:
                    yield self._chunks.popleft()
                self._emptied.set()
                if not task.done():
                    self._filled.clear()
                    await self._filled.wait()
            task.result()
        finally:
            self._closed = True
            self._chunks.clear()
            self._emptied.set()
            await stop([task])
            if not task.cancelled():
                task.exception()  # a consumer that has left does not want to hear of it
