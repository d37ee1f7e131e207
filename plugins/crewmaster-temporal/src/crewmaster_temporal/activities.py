"""Runs an `EngineWorker`'s three methods as activities, with heartbeats."""

import asyncio
import contextlib
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from temporalio import activity

from crewmaster.errors import ConfigurationError
from crewmaster.execution.journal import Journal
from crewmaster.runner.remote import EngineWorker
from crewmaster_temporal.chunks import ChunkWriter
from crewmaster_temporal.workflow import ALL_CHUNKS, BRIEF, CONCLUDE, NO_CHUNKS, PERFORM, Json


class Activities:
    def __init__(self, worker: EngineWorker, journal: Journal, heartbeat: float) -> None:
        self._worker, self._journal, self._heartbeat = worker, journal, heartbeat
        self._writer = lru_cache(maxsize=256)(self._new_writer)

    @activity.defn(name=BRIEF)
    async def brief(self, run_id: str) -> Json:
        with self._heartbeats():
            try:
                return await self._worker.brief(run_id)
            except ConfigurationError as error:
                activity.logger.warning("Refusing run %s. %s", run_id, error)
                return {"refusal": EngineWorker.refuse(run_id, error)}

    @activity.defn(name=PERFORM)
    async def perform(self, task: Json, *values: Any) -> Json:
        """Run one task. Its values come apart, so that the journal keeps each large one once."""
        task = {**task, "values": values}
        with self._heartbeats():
            info = activity.info()
            if task["listening"] == NO_CHUNKS:
                return await self._worker.perform(task, again=info.attempt > 1)
            writer = self._writer(task["run_id"], info.workflow_run_id)
            outcome = await self._worker.perform(
                task, writer.put, detail=task["listening"] == ALL_CHUNKS, again=info.attempt > 1
            )
            await writer.flush()
            return outcome

    @activity.defn(name=CONCLUDE)
    async def conclude(self, verdict: Json) -> Json:
        with self._heartbeats():
            ending = await self._worker.conclude(verdict)
            return {**ending, "is_stored": bool(await self._journal.get_run(verdict["run_id"]))}

    def _new_writer(self, run_id: str, execution: str | None) -> ChunkWriter:
        """Make a writer for one execution, since a deleted run's id may be used again."""
        return ChunkWriter(self._journal, run_id)

    @contextlib.contextmanager
    def _heartbeats(self) -> Iterator[None]:
        failover = activity.info().heartbeat_timeout  # the caller's, which may be the shorter
        interval = min(self._heartbeat, failover.total_seconds() / 2) if failover else 1

        async def beat() -> None:
            while True:
                await asyncio.sleep(interval)
                activity.heartbeat()

        beating = asyncio.create_task(beat())
        try:
            yield
        finally:
            beating.cancel()
