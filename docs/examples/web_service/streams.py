"""CrewMaster's streams as server-sent events."""

import contextlib
import json
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Annotated

from failures import describe
from fastapi import Depends
from sse_starlette import EventSourceResponse

from crewmaster import AgentEvent, CrewMasterError, RunPaused, RuntimeStreamChunk

Event = AgentEvent | RuntimeStreamChunk


class Streams:
    """Closes a request's stream when its response ends, so a client that leaves stops the run."""

    def __init__(self, stack: contextlib.AsyncExitStack) -> None:
        self._stack = stack

    async def send(self, events: AsyncGenerator[Event, None]) -> EventSourceResponse:
        """A failure before the first event is raised, while it can still set the status."""
        self._stack.push_async_callback(events.aclose)
        first = _encoded(await anext(events))

        async def body() -> AsyncIterator[dict[str, str]]:
            yield first
            try:
                async for event in events:
                    yield _encoded(event)
            except RunPaused as pause:
                yield {"event": "paused", "data": json.dumps({"run_id": pause.run_id})}
            except CrewMasterError as error:
                yield {"event": "error", "data": json.dumps(describe(error))}

        return EventSourceResponse(body(), send_timeout=30)


def _encoded(event: Event) -> dict[str, str]:
    if isinstance(event, AgentEvent) and event.kind == "error" and event.error:
        raise event.error
    data = event.model_dump_json(exclude_none=True, exclude={"result": {"messages"}})
    return {"event": event.kind, "data": data}


async def _for_request() -> AsyncIterator[Streams]:
    async with contextlib.AsyncExitStack() as stack:
        yield Streams(stack)


Streaming = Annotated[Streams, Depends(_for_request)]
