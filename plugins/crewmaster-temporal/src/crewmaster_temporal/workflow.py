"""Runs the kernel's `EngineScheduler` as a workflow, with each of its tasks as an activity."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, TypedDict

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError
from temporalio.exceptions import TimeoutError as ActivityTimeout

from crewmaster.errors import EngineError
from crewmaster.runner.remote import EngineScheduler, EngineWorker

Json = dict[str, Any]

WORKFLOW, LISTEN, SCHEDULER = "crewmaster.run", "listen", "crewmaster.course"
BRIEF, PERFORM, CONCLUDE = "crewmaster.brief", "crewmaster.perform", "crewmaster.conclude"

NO_CHUNKS, PLAIN_CHUNKS, ALL_CHUNKS = range(3)

_MOST_PENDING = 500  # Temporal allows 2,000
_MOST_EVENTS, _MOST_BYTES = 7_000, 7_000_000  # it warns at about 10,000 and 10 MB
_RECALLS_AT_ONCE = 1000  # a step of a workflow has a time limit, and holds up its worker
_NO_TIME_LIMIT = timedelta(days=365)  # a task's time limits are the kernel's


class WorkflowInput(TypedDict):
    run_id: str
    failover: float
    max_attempts: int
    listening: int
    """Which chunks some caller wants."""
    briefing: Json | None
    """Kept from the first workflow, so that a caller who attaches changes no setting."""
    outcomes: dict[str, Json]
    """By task id, from the workflows that this one continues."""


def queue_name(task_queue: str, queue: str | None) -> str:
    """Name an operation's queue within its pipeline's, so that no other pipeline serves it."""
    return f"{task_queue}/{queue}" if queue else task_queue


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    """Makes one pass over a plan. A pause ends it, and a call with answers starts another."""

    @workflow.init
    def __init__(self, run_input: WorkflowInput) -> None:
        self._input = run_input
        self._slots, self._recalling = asyncio.Semaphore(_MOST_PENDING), asyncio.Lock()
        self._pending = self._recalled = 0
        self._is_full = False

    @workflow.signal(name=LISTEN)
    def listen(self, listening: int) -> None:
        self._input["listening"] = max(self._input["listening"], listening)

    @workflow.run
    async def run(self, run_input: WorkflowInput) -> Json:
        verdict = None if run_input["briefing"] else await self._brief()
        if verdict is None:
            verdict = await self._follow()
        ending = self._start(CONCLUDE, [verdict])
        await _wait_despite_cancel(ending)
        if verdict["status"] == "cancelled":
            raise asyncio.CancelledError
        return dict(ending.result())

    async def _brief(self) -> Json | None:
        """Fetch the run's settings from a worker. Return a verdict if the run cannot begin."""
        activity = self._start(BRIEF, [self._input["run_id"]])
        cancelled = await _wait_despite_cancel(activity)
        try:
            briefing = activity.result()
        except ActivityError as error:
            return EngineWorker.refuse(self._input["run_id"], EngineError(explain(error)))
        if "refusal" in briefing:
            return dict(briefing["refusal"])
        self._input["briefing"] = briefing
        return self._scheduler().verdict("cancelled") if cancelled else None

    def _scheduler(self) -> EngineScheduler:
        scheduler: EngineScheduler = workflow.extern_functions()[SCHEDULER](
            self._input["briefing"], self._dispatch
        )
        return scheduler

    async def _follow(self) -> Json:
        scheduler, began = self._scheduler(), workflow.time()
        running = asyncio.create_task(scheduler.run())
        try:
            await workflow.wait_condition(
                lambda: running.done() or (self._is_full and not self._pending)
            )
        except asyncio.CancelledError:
            running.cancel()
            await _wait_despite_cancel(running)
            return scheduler.verdict("cancelled")
        if not running.done():
            if (briefing := self._input["briefing"]) and briefing["time_left"]:
                briefing["time_left"] = max(briefing["time_left"] + began - workflow.time(), 0.001)
            workflow.continue_as_new(self._input)
        return running.result()

    async def _dispatch(self, task: Json) -> Json:
        """Run a task once. Failures and pauses are kept too, so a long run repeats none."""
        outcomes = self._input["outcomes"]
        if task["id"] in outcomes:
            await self._pace_stored_outcomes()
        else:
            async with self._slots:
                await self._hold_if_full()
                outcomes[task["id"]] = await self._perform(task)
        if lost := outcomes[task["id"]].get("lost"):
            raise EngineError(lost)
        return outcomes[task["id"]]

    async def _hold_if_full(self) -> None:
        """Block once the history is long, and leave the task to the next workflow."""
        info = workflow.info()
        self._is_full = (
            info.get_current_history_length() > _MOST_EVENTS
            or info.get_current_history_size() > _MOST_BYTES
        )
        if self._is_full:
            await asyncio.Event().wait()

    async def _pace_stored_outcomes(self) -> None:
        async with self._recalling:
            self._recalled += 1
            if self._recalled % _RECALLS_AT_ONCE == 0:
                await workflow.sleep(0.001)

    async def _perform(self, task: Json) -> Json:
        about = {**task, "values": None, "listening": self._input["listening"]}
        activity = self._start(PERFORM, [about, *task["values"]], task["queue"], task["id"])
        self._pending += 1
        try:
            await workflow.wait([activity])
            return dict(activity.result())
        except ActivityError as error:
            return {"lost": explain(error)}
        except asyncio.CancelledError:
            activity.cancel()
            await _wait_despite_cancel(activity)
            raise
        finally:
            self._pending -= 1

    def _start(
        self, name: str, args: Sequence[Any], queue: str | None = None, summary: str = ""
    ) -> asyncio.Task[Any]:
        return workflow.start_activity(
            name,
            args=args,
            task_queue=queue_name(workflow.info().task_queue, queue),
            start_to_close_timeout=_NO_TIME_LIMIT,
            heartbeat_timeout=timedelta(seconds=self._input["failover"]),
            retry_policy=RetryPolicy(
                maximum_interval=timedelta(seconds=30),
                maximum_attempts=self._input["max_attempts"],
            ),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            summary=summary.encode("ascii", "replace").decode()[-150:] or None,
        )


def explain(error: ActivityError) -> str:
    lost = isinstance(error.cause, ActivityTimeout)
    cause = "its worker was lost" if lost else str(error.cause).rstrip(".")
    return (
        f"A task used up the engine's max_attempts; the last time, {cause}. "
        "The same run_id goes on from here."
    )


async def _wait_despite_cancel(task: asyncio.Task[Any]) -> bool:
    """Wait for a task's end whatever happens, and say whether a cancellation came meanwhile."""
    cancelled = False
    while not task.done():
        try:
            await workflow.wait([task])
        except asyncio.CancelledError:
            cancelled = True
    if not task.cancelled():
        task.exception()  # whoever cares reads it from the task; asyncio need not log it
    return cancelled
