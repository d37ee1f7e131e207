"""Starts a run's workflow or attaches to it, waits for its end, and cancels it."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from datetime import timedelta
from typing import Any

from temporalio.client import Client, WorkflowFailureError
from temporalio.exceptions import ActivityError, CancelledError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from crewmaster.errors import EngineError, JournalError
from crewmaster.runner.remote import Job
from crewmaster_temporal.chunks import ChunkReader
from crewmaster_temporal.settings import Settings, may_pass, unreachable, workflow_id
from crewmaster_temporal.stall_detector import StallDetector
from crewmaster_temporal.workflow import (
    ALL_CHUNKS,
    LISTEN,
    NO_CHUNKS,
    PLAIN_CHUNKS,
    WORKFLOW,
    Json,
    WorkflowInput,
    explain,
)

logger = logging.getLogger("crewmaster")

_UNTOUCHED_EVENTS = 2  # the workflow's start, and its first task in the queue
_RPC_TIMEOUT = timedelta(seconds=5)


class RunClient:
    """Follows one run for one caller."""

    def __init__(self, client: Client, settings: Settings, job: Job) -> None:
        self._client, self._settings, self._job = client, settings, job
        self._handle = client.get_workflow_handle(workflow_id(settings, job.run_id))
        self._chunks = ChunkReader(job.journal, job.run_id)

    async def run(self) -> Json:
        """Return the run's ending. Only a cancellation of the caller can cancel the run."""
        while True:
            starting = asyncio.create_task(self._start())
            try:
                is_new = await asyncio.shield(starting)
                ending = await self._follow()
            except asyncio.CancelledError:
                await self._leave(starting)
                raise
            run = await self._job.journal.get_run(self._job.run_id)
            is_open = run is not None and run.status == "running"
            answered = any(each["id"] in self._job.config.answers for each in ending["interrupts"])
            if is_new or not (is_open or answered):
                return ending
            # The pass that this call attached to was ending, and did not hear of the call.

    async def _start(self) -> bool:
        """Start the workflow, or attach to it. Return whether it is new."""
        job, settings = self._job, self._settings
        listening = ALL_CHUNKS if job.wants_detail else PLAIN_CHUNKS
        run_input = WorkflowInput(
            run_id=job.run_id,
            failover=settings.failover,
            max_attempts=settings.max_attempts,
            listening=listening if job.is_streamed else NO_CHUNKS,
            briefing=None,
            outcomes={},
        )
        if job.is_streamed:
            await self._chunks.skip_to_end()
        try:
            await self._client.start_workflow(
                WORKFLOW,
                run_input,
                id=self._handle.id,
                task_queue=settings.task_queue,
                task_timeout=timedelta(seconds=min(max(settings.failover, 10), 120)),
            )
        except WorkflowAlreadyStartedError:
            if job.is_streamed:
                with contextlib.suppress(
                    RPCError
                ):  # it ended just now, or `StallDetector` will tell
                    await self._handle.signal(LISTEN, listening)
            return False
        except RPCError as error:
            failure = unreachable(settings, error)
            await job.stop(failure, began=False)
            raise failure from error
        return True

    async def _follow(self) -> Json:
        if not self._job.is_streamed:
            return await self._ending()
        ended = asyncio.Event()
        waiting = asyncio.create_task(self._ending())
        waiting.add_done_callback(lambda _: ended.set())
        try:
            await self._chunks.follow(self._job.emit, ended)
            return waiting.result()
        finally:
            waiting.cancel()
            await asyncio.gather(waiting, return_exceptions=True)

    async def _ending(self) -> Json:
        detector = StallDetector(self._client, self._settings, self._handle.id)
        try:
            return await _first(self._result(), detector.raise_when_stalled())
        except WorkflowFailureError as error:
            failure = EngineError(_explain_end(self._job.run_id, error))
            if not isinstance(error.cause, CancelledError):
                await self._job.stop(failure, began=True)
            raise failure from error
        except EngineError as error:
            if await self._terminate_if_unclaimed(error):
                raise
            raise EngineError(
                f"{error.message} Run {self._job.run_id} stays in Temporal, and goes on when it "
                "can. Attach to it again by its run_id."
            ) from None

    async def _result(self) -> Json:
        while True:
            try:
                return dict(await self._handle.result())
            except RPCError as error:
                if not may_pass(error):
                    raise unreachable(self._settings, error) from error
                await asyncio.sleep(1)  # `StallDetector` decides when it has been too long

    async def _leave(self, starting: asyncio.Task[bool]) -> None:
        """Cancel the run and wait for its tasks to stop, unless `on_leave` is ``detach``."""
        try:
            await starting
            if self._settings.on_leave == "detach" or await self._terminate_if_unclaimed(
                asyncio.CancelledError()
            ):
                return
            await self._handle.cancel()
            detector = StallDetector(self._client, self._settings, self._handle.id)
            with contextlib.suppress(WorkflowFailureError):
                await _first(self._result(), detector.raise_when_stalled())
        except (RPCError, EngineError, JournalError) as error:
            if getattr(error, "status", None) != RPCStatusCode.NOT_FOUND:
                logger.warning("Run %s may not have stopped. %s", self._job.run_id, error)

    async def _terminate_if_unclaimed(self, cause: BaseException) -> bool:
        """End a run that no worker has seen, so that it does not begin later with nobody there."""
        if self._settings.on_leave == "detach":
            return False
        try:
            state = await self._handle.describe(rpc_timeout=_RPC_TIMEOUT)
            info = state.raw_info
            if state.history_length > _UNTOUCHED_EVENTS or info.first_run_id != state.run_id:
                return False
            await self._handle.terminate(reason="No worker took it.", rpc_timeout=_RPC_TIMEOUT)
        except RPCError:
            return False
        await self._job.stop(cause, began=False)
        return True


async def _first(*work: Coroutine[Any, Any, Json]) -> Json:
    tasks = [asyncio.create_task(each) for each in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _explain_end(run_id: str, error: WorkflowFailureError) -> str:
    if isinstance(error.cause, ActivityError):
        return explain(error.cause)
    how = "was cancelled" if isinstance(error.cause, CancelledError) else f"ended ({error.cause})"
    return f"Run {run_id} {how} from elsewhere. The same run_id goes on from here."
