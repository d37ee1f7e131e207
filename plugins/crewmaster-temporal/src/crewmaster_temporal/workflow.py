"""The workflow: the kernel's `Course`, with each of its tasks as an activity."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, TypedDict

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError
from temporalio.exceptions import TimeoutError as ActivityTimeout

from crewmaster.errors import EngineError
from crewmaster.runner.remote import Course, Outpost

Json = dict[str, Any]

WORKFLOW, LISTEN, COURSE = "crewmaster.run", "listen", "crewmaster.course"
BRIEF, PERFORM, CONCLUDE = "crewmaster.brief", "crewmaster.perform", "crewmaster.conclude"

NO_CHUNKS, PLAIN_CHUNKS, ALL_CHUNKS = range(3)

_MOST_PENDING = 500  # Temporal allows 2,000
_MOST_EVENTS, _MOST_BYTES = 7_000, 7_000_000  # it warns at about 10,000 and 10 MB
_RECALLS_AT_ONCE = 1000  # a step of a workflow has a time limit, and holds up its worker
_FOR_EVER = timedelta(days=365)  # a task's time limits are the kernel's


class Order(TypedDict):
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
    """An operation's queue belongs to its pipeline: another pipeline's workers cannot serve it."""
    return f"{task_queue}/{queue}" if queue else task_queue


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    """One pass over a plan. A pause ends it, and the call that brings answers starts another."""

    @workflow.init
    def __init__(self, order: Order) -> None:
        self._order = order
        self._slots, self._recalling = asyncio.Semaphore(_MOST_PENDING), asyncio.Lock()
        self._pending = self._recalled = 0
        self._is_full = False

    @workflow.signal(name=LISTEN)
    def listen(self, listening: int) -> None:
        self._order["listening"] = max(self._order["listening"], listening)

    @workflow.run
    async def run(self, order: Order) -> Json:
        verdict = None if order["briefing"] else await self._brief()
        if verdict is None:
            verdict = await self._follow()
        ending = self._start(CONCLUDE, [verdict])
        await _outlast(ending)
        if verdict["status"] == "cancelled":
            raise asyncio.CancelledError
        return dict(ending.result())

    async def _brief(self) -> Json | None:
        """The verdict, if the run cannot begin."""
        activity = self._start(BRIEF, [self._order["run_id"]])
        cancelled = await _outlast(activity)
        try:
            briefing = activity.result()
        except ActivityError as error:
            return Outpost.refuse(self._order["run_id"], EngineError(explain(error)))
        if "refusal" in briefing:
            return dict(briefing["refusal"])
        self._order["briefing"] = briefing
        return self._course().verdict("cancelled") if cancelled else None

    def _course(self) -> Course:
        course: Course = workflow.extern_functions()[COURSE](
            self._order["briefing"], self._dispatch
        )
        return course

    async def _follow(self) -> Json:
        course, began = self._course(), workflow.time()
        running = asyncio.create_task(course.run())
        try:
            await workflow.wait_condition(
                lambda: running.done() or (self._is_full and not self._pending)
            )
        except asyncio.CancelledError:
            running.cancel()
            await _outlast(running)
            return course.verdict("cancelled")
        if not running.done():
            if (briefing := self._order["briefing"]) and briefing["time_left"]:
                briefing["time_left"] = max(briefing["time_left"] + began - workflow.time(), 0.001)
            workflow.continue_as_new(self._order)
        return running.result()

    async def _dispatch(self, task: Json) -> Json:
        """Failures and pauses are remembered too: a long run must not try them again."""
        outcomes = self._order["outcomes"]
        if task["id"] in outcomes:
            await self._pace_recall()
        else:
            async with self._slots:
                await self._hold_if_full()
                outcomes[task["id"]] = await self._perform(task)
        if lost := outcomes[task["id"]].get("lost"):
            raise EngineError(lost)
        return outcomes[task["id"]]

    async def _hold_if_full(self) -> None:
        """Once the history is long, new tasks are left to the workflow that continues this one."""
        info = workflow.info()
        self._is_full = (
            info.get_current_history_length() > _MOST_EVENTS
            or info.get_current_history_size() > _MOST_BYTES
        )
        if self._is_full:
            await asyncio.Event().wait()

    async def _pace_recall(self) -> None:
        async with self._recalling:
            self._recalled += 1
            if self._recalled % _RECALLS_AT_ONCE == 0:
                await workflow.sleep(0.001)

    async def _perform(self, task: Json) -> Json:
        about = {**task, "values": None, "listening": self._order["listening"]}
        activity = self._start(PERFORM, [about, *task["values"]], task["queue"], task["id"])
        self._pending += 1
        try:
            await workflow.wait([activity])
            return dict(activity.result())
        except ActivityError as error:
            return {"lost": explain(error)}
        except asyncio.CancelledError:
            activity.cancel()
            await _outlast(activity)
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
            start_to_close_timeout=_FOR_EVER,
            heartbeat_timeout=timedelta(seconds=self._order["failover"]),
            retry_policy=RetryPolicy(
                maximum_interval=timedelta(seconds=30),
                maximum_attempts=self._order["max_attempts"],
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


async def _outlast(task: asyncio.Task[Any]) -> bool:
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
