"""The caller's end of a run that an engine does."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from crewmaster._values import load
from crewmaster.collaboration.protocol import CollaborationResult
from crewmaster.errors import ConfigurationError, ExecutionError, JournalError
from crewmaster.execution import paths
from crewmaster.execution.config import ExecutionConfig
from crewmaster.execution.engine import Engine
from crewmaster.execution.interrupts import Interrupt
from crewmaster.execution.journal import Journal, Record, RunStatus
from crewmaster.execution.runtime import Citation, ReplyDetails, RuntimeStreamChunk, TokenUsage
from crewmaster.operations.plans import ExecutionPlan
from crewmaster.runner.remote.wire import Json, Wire, error_from
from crewmaster.runner.results import RunResult
from crewmaster.runner.state.claim import last_status
from crewmaster.runner.state.failures import describe_failure
from crewmaster.runner.state.run import Run
from crewmaster.runner.state.stored_values import restore
from crewmaster.runner.state.stream import ChunkQueue


class Job:
    """A checked run, whose snapshot and answers are in the journal."""

    def __init__(
        self,
        run_id: str,
        plan: ExecutionPlan[Any],
        config: ExecutionConfig,
        journal: Journal,
        channels: Sequence[ChunkQueue],
        earlier: Sequence[Record] = (),
    ) -> None:
        self.run_id, self.plan, self.config, self.journal = run_id, plan, config, journal
        self._channels, self._earlier = channels, [each for each in earlier if each.kind == "run"]
        self._wire = Wire({node.path: node for node in plan.walk()})

    @property
    def is_streamed(self) -> bool:
        """Whether anyone listens to `emit`."""
        return bool(self._channels)

    @property
    def wants_detail(self) -> bool:
        """The `detail` to give `EngineWorker.perform`."""
        return any(channel.detail for channel in self._channels)

    async def emit(self, data: Json) -> None:
        """Pass on a chunk that `EngineWorker.perform` gave out. It waits for a slow consumer."""
        chunk = RuntimeStreamChunk(**data)
        if chunk.artifact is not None and self._wire.node_at(chunk.path):
            artifact = self._wire.result(chunk.path, chunk.artifact)
            chunk = chunk.model_copy(update={"artifact": artifact})
        if chunk.kind == "citation":
            chunk = chunk.model_copy(update={"output": Citation(**chunk.output)})
        for channel in self._channels:
            await channel.put(chunk)

    async def result(self, ending: Json) -> RunResult[Any]:
        """Return the typed result of what `conclude` gave. An author's mistake is raised."""
        artifacts = {n: self._wire.result(path, data) for n, path, data in ending["artifacts"]}
        errors = [*map(error_from, ending["errors"])]
        for error in errors:
            if isinstance(error, ConfigurationError):
                raise error
            if isinstance(error, ExecutionError):
                error.run_id, error.artifacts = self.run_id, artifacts
        for path in ending["skipped"] if self._channels else ():
            if (node := self._wire.node_at(path)) and node.does_work:
                about = {"node_name": node.name, "path": path, "status": "skipped"}
                await self.emit({"kind": "node_complete", **about})
        interrupts = [Interrupt(**each) for each in ending["interrupts"]]
        return RunResult(
            ending["status"],
            self._wire.result(self.plan.root.path, ending["output"]),
            artifacts,
            TokenUsage(**ending["usage"]),
            self.run_id,
            sorted(interrupts, key=lambda each: each.path),
            errors,
            dict(map(self._collaboration, ending["collaborations"])),
            items={
                self._short(p): self._wire.items(p, data) for p, data in ending.get("items", ())
            },
            details={self._short(p): ReplyDetails(**data) for p, data in ending.get("details", ())},
            reused={self._short(path): reused for path, reused in ending.get("reused", ())},
            warnings=tuple(ending.get("warnings", ())),
        )

    async def stop(self, cause: BaseException, *, began: bool) -> None:
        """Store the run's end where no worker will.

        If nothing `began`, a run that was there before this call stays as it was.
        """
        name, now = self.plan.root.name, time.time()
        ended, details = describe_failure(cause)
        status: RunStatus = "failed" if ended == "failed" else "cancelled"
        data = {"errors": [details] if details else []}
        record = Record("run", "", ended, name=name, started=now, ended=now, data=data)
        if self._earlier and not began:
            status, record = last_status(self._earlier), self._earlier[-1]
        with suppress(JournalError):
            await self.journal.open_run(self.run_id, name, self.config.scope)
            await self.journal.close_run(self.run_id, status, [record])

    def _collaboration(self, entry: Json) -> tuple[str, CollaborationResult[Any]]:
        """Its transcript holds JSON: the types that a protocol asked for are its own."""
        result, path = load(entry["collaboration"], CollaborationResult), entry["path"]
        stored = {"value": entry["output"], **entry}
        output = restore(stored, self._wire.result_type(path))
        return self._short(path), replace(result, output=output)

    def _short(self, path: str) -> str:
        return paths.relative(path, self.plan.root.path, self.plan.root.name)


async def hand_over(engine: Engine, run: Run) -> RunResult[Any]:
    """Give a run whose start is in the journal to an engine, and wait for its result."""
    journal = run.recorder.journal
    assert journal is not None
    return await engine.run(
        Job(run.id, run.plan, run.config, journal, run.listeners, run.recorder.records)
    )
