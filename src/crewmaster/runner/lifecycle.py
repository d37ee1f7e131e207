"""A run from start to end: compile, claim, schedule, and store how it ended."""

from __future__ import annotations

import asyncio
import logging
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from crewmaster._loops import in_thread, settle
from crewmaster._names import did_you_mean
from crewmaster._secrets import redact_data
from crewmaster.errors import (
    ConfigurationError,
    ExecutionError,
    InvalidAnswerError,
    RunChangedError,
    RunLockedError,
)
from crewmaster.execution.config import ExecutionConfig
from crewmaster.execution.journal import Journal, Record, RunStatus
from crewmaster.execution.records import is_with_engine
from crewmaster.execution.runtime import TokenUsage
from crewmaster.operations.plans import ExecutionPlan, compile_plan, with_inputs
from crewmaster.operations.sources import Sources
from crewmaster.plugins.loading import as_plugin, is_loaded, verify
from crewmaster.runner.results import RunResult
from crewmaster.runner.runtimes import runtimes_of
from crewmaster.runner.scheduler import Scheduler, Step
from crewmaster.runner.seam import Seam, describe_failure
from crewmaster.runner.session import Session
from crewmaster.runner.stream import Channel

logger = logging.getLogger("crewmaster")

SNAPSHOT = "#snapshot"
"""The path of a run's snapshot; a run inside another has it behind its own path."""

RUN_SETTINGS = frozenset(
    {"runtime_hints", "scope", "labels", "reuse", "force", "budget", "prices", "keep_going"}
    | {"max_concurrency", "max_model_rounds", "max_retries", "max_reasks", "retry_delay", "timeout"}
    | {"run_timeout"}
)
"""The settings that are stored with a run. None of them can hold a live object or a key."""


@dataclass(frozen=True, slots=True)
class Order:
    """What a caller asked for. `plan` is there if it can serve as it is, given the inputs."""

    sources: Sources
    plan: ExecutionPlan[Any] | None = None
    channels: Sequence[Channel] = ()

    async def compiled(self, snapshot: Mapping[str, Any] | None) -> ExecutionPlan[Any]:
        if self.plan and snapshot is None:
            plan = with_inputs(self.plan, self.sources)
            if all(is_loaded("drivers", each) for each in self.plan.runtimes):
                _check_prices(plan, self.sources.config)
                return plan
            return await in_thread(_with_drivers, plan, self.sources.config)
        return await in_thread(self._compile, snapshot)

    def _compile(self, snapshot: Mapping[str, Any] | None) -> ExecutionPlan[Any]:
        plan = compile_plan(self.sources, to_run=True, snapshot=snapshot)
        for warning in () if self.sources.is_part else plan.warnings:
            logger.warning("%s", warning)
        return plan if self.sources.config.engine else _with_drivers(plan, self.sources.config)


async def conduct(order: Order) -> tuple[RunResult[Any], ExecutionPlan[Any]]:
    """Mistakes of the author are raised; how the run itself went is in the result."""
    config = order.sources.config
    run_id = config.run_id or new_run_id()
    journal, engine, *observers = await load_services(config)
    if journal is None:
        _refuse_without_journal(config)
        plan = await order.compiled(None)
        return await _in_process(plan, Seam(run_id, config, observers=observers), order), plan
    snapshot = await _stored_snapshot(journal, config)
    if config.answers and snapshot is None:
        raise InvalidAnswerError(f"The journal has no run {run_id}. Set the paused run's run_id.")
    plan = await order.compiled(snapshot)
    stored = await _claim(journal, run_id, plan.root.name, config)
    seam = Seam(run_id, config, journal, stored, () if engine else observers)
    status = last_status(stored)
    try:
        if is_with_engine(stored) and not (engine or config.take_over):
            raise RunLockedError(
                f"Run {run_id} is under way on an engine. Attach to it with the same 'engine'; "
                "or, if that has lost it for good, set take_over."
            )
        if snapshot_in(stored) != snapshot:  # another process began the run while this one planned
            plan = await order.compiled(snapshot_in(stored))
        await seam.accept(config.answers)
        if snapshot_in(stored) is None:
            seam.note(
                Record("snapshot", SNAPSHOT, "done", started=time.time(), data=plan.snapshot())
            )
        if engine is None:
            status = "cancelled"
            result = await _in_process(plan, seam, order)
            status = result.status
            return result, plan
        _mark_start(seam, plan, engine=type(engine).__name__)
        status = "running"
    except Exception:
        status = "failed" if status == "cancelled" else status
        raise
    finally:
        await _close(journal, seam, status)
    from crewmaster.runner.remote import Job

    job = Job(run_id, plan, config, journal, order.channels, stored)
    return await engine.run(job), plan


async def work_through(
    plan: ExecutionPlan[Any],
    config: ExecutionConfig,
    session: Session,
    seam: Seam,
    root: Step | None = None,
) -> RunResult[Any]:
    scheduler = Scheduler(plan.root, plan.store, session, config)
    try:
        await session.toolbox.open()
        status = await scheduler.run(root)
    except ExecutionError as error:
        status = "failed"
        scheduler.errors.append(error)
    for each in scheduler.errors:
        if isinstance(each.__cause__, RunChangedError):
            raise each.__cause__
        if isinstance(each, ExecutionError):
            each.run_id, each.artifacts = seam.run_id, scheduler.artifacts
    return RunResult(
        status,
        scheduler.output,
        scheduler.artifacts,
        run_id=seam.run_id,
        interrupts=sorted(scheduler.interrupts.values(), key=lambda each: each.path),
        errors=scheduler.errors,
        collaborations={scheduler.short(p): r for p, r in session.collaborations.items()},
        messages=session.messages,
    )


async def load_services(config: ExecutionConfig) -> list[Any]:
    """The journal, the engine and the observers."""
    settings = [("journals", config.journal), ("engines", config.engine)]
    settings += [("observers", observer) for observer in config.observers]

    def load() -> list[Any]:
        for kind, setting in settings:
            if setting is not None:
                verify(kind, setting)
        return [as_plugin(kind, setting) for kind, setting in settings]

    return load() if all(is_loaded(*each) for each in settings) else await in_thread(load)


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(5)}"


def snapshot_in(records: Sequence[Record], path: str = SNAPSHOT) -> Mapping[str, Any] | None:
    return next((r.data for r in records if r.kind == "snapshot" and r.path == path), None)


def mark_end(seam: Seam, name: str, result: RunResult[Any], began: float) -> None:
    statuses: dict[str, Any] = {"completed": "done"}
    data = {
        "usage": result.usage.model_dump(exclude_defaults=True),
        "errors": [
            {"operation": getattr(error, "operation", None), **describe_failure(error)[1]}
            for error in result.errors
        ],
    }
    seam.withdraw(result.errors)
    status = statuses.get(result.status, result.status)
    seam.note(Record("run", "", status, name=name, started=began, ended=time.time(), data=data))


async def _stored_snapshot(journal: Journal, config: ExecutionConfig) -> Mapping[str, Any] | None:
    """Another scope's run is not looked into. Claiming it will fail."""
    run = await journal.get_run(config.run_id) if config.run_id else None
    if run is None or run.scope != config.scope:
        return None
    return snapshot_in(await journal.records(run.run_id, SNAPSHOT))


async def _claim(journal: Journal, run_id: str, name: str, config: ExecutionConfig) -> list[Record]:
    """Under an engine every claim is brief, so one that is taken is worth waiting for."""
    for _ in range(50 if config.engine else 0):
        with suppress(RunLockedError):
            return await journal.open_run(run_id, name, config.scope)
        await asyncio.sleep(0.1)
    return await journal.open_run(run_id, name, config.scope)


async def _in_process(plan: ExecutionPlan[Any], seam: Seam, order: Order) -> RunResult[Any]:
    config, began = order.sources.config, time.time()
    logger.info("%s: running %s", seam.run_id, plan.root.name)
    if seam.recording:
        _mark_start(seam, plan)
    try:
        await seam.write()
        result = await work_through(plan, config, Session(plan, config, seam, order.channels), seam)
    except BaseException as error:
        status, details = describe_failure(error)
        seam.mark("run", "", status, name=plan.root.name, data=details and {"errors": [details]})
        raise
    result = replace(result, usage=TokenUsage.total(seam.ledger.usages))
    if seam.recording:
        mark_end(seam, plan.root.name, result, began)
    logger.info("%s: %s", seam.run_id, result.status)
    return result


def _mark_start(seam: Seam, plan: ExecutionPlan[Any], **about: str) -> None:
    settings = seam.config.model_dump(mode="json", include=set(RUN_SETTINGS), fallback=repr)
    hints, masked = settings["runtime_hints"], redact_data(settings["runtime_hints"])
    secret = [name for name in hints if hints[name] != masked[name]]
    settings |= {"runtime_hints": masked, "secret_hints": secret}
    seam.mark("run", "", "started", name=plan.root.name, data={"settings": settings, **about})


async def _close(journal: Journal, seam: Seam, status: RunStatus) -> None:
    """Give up the claim, even if the caller is cancelled meanwhile."""

    async def close() -> None:
        await journal.close_run(seam.run_id, status, await seam.drain())

    task = asyncio.create_task(close())
    await settle([task])
    if (error := task.exception()) and status in ("paused", "running"):
        raise error  # nobody could answer interrupts that were not stored
    if error:
        logger.warning("%s: the journal did not take the run's end: %s", seam.run_id, error)


def last_status(stored: Sequence[Record]) -> RunStatus:
    """What a run goes back to if this call turns out to be a mistake."""
    if is_with_engine(stored):
        return "running"
    last = next((record.status for record in reversed(stored) if record.kind == "run"), "failed")
    known: dict[str, RunStatus] = {"done": "completed", "paused": "paused", "skipped": "skipped"}
    return known.get(last, "failed")


def _refuse_without_journal(config: ExecutionConfig) -> None:
    for setting in ("answers", "reuse", "engine"):
        if getattr(config, setting):
            raise ConfigurationError(
                f"'{setting}' needs a journal. Set one, such as journal='sqlite:///runs.db'."
            )


def _with_drivers(plan: ExecutionPlan[Any], config: ExecutionConfig) -> ExecutionPlan[Any]:
    """Load every driver now, so that a missing key stops the run before its first call."""
    for setting in plan.runtimes:
        as_plugin("drivers", setting)
    _check_prices(plan, config)
    return plan


def _check_prices(plan: ExecutionPlan[Any], config: ExecutionConfig) -> None:
    if config.budget is None or config.budget.money is None:
        return
    for role in (role for node in plan.nodes for role in node.roles.values()):
        for runtime in runtimes_of(role):
            if runtime.entry(config.prices) is None:
                raise ConfigurationError(
                    f"budget.money is set, and the model '{runtime.label}' has no price. Add it "
                    f"to prices, or add '*'.{did_you_mean(runtime.label, config.prices)}"
                )
