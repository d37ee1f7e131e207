"""Tells a caller why a run has stalled. Temporal itself would wait for a worker without end."""

import asyncio
import logging
import time
from datetime import timedelta
from typing import NoReturn

from temporalio.api.enums.v1 import PendingActivityState, PendingWorkflowTaskState, TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import (
    DescribeTaskQueueRequest,
    DescribeWorkflowExecutionResponse,
    GetWorkflowExecutionHistoryReverseRequest,
)
from temporalio.client import Client
from temporalio.service import RPCError

from crewmaster.errors import EngineError
from crewmaster_temporal.settings import Settings, unreachable

logger = logging.getLogger("crewmaster")

_POLL_AGE = 120  # a live worker renews its poll about once a minute; a dead one stays listed


class StallDetector:
    """Polls a workflow for a missing worker, a failing one, or an unreachable server."""

    def __init__(self, client: Client, settings: Settings, workflow_id: str) -> None:
        self._client, self._settings, self._id = client, settings, workflow_id
        self._timeout = timedelta(seconds=min(max(settings.patience, 2), 10))
        self._seen_events = 0

    async def raise_when_stalled(self) -> NoReturn:
        """Warn of a problem that is seen twice, and raise it once it has lasted for `patience`."""
        patience, since, warned = self._settings.patience, None, False
        while True:
            await asyncio.sleep(min(patience / 4, 2))
            if (problem := await self._problem()) is None:
                since, warned = None, False
            elif since is None:
                since = time.monotonic()
            elif time.monotonic() - since >= patience:
                raise EngineError(problem)
            elif not warned:
                logger.warning("%s Waiting up to %g s.", problem, patience)
                warned = True

    async def _problem(self) -> str | None:
        try:
            handle = self._client.get_workflow_handle(self._id)
            state = (await handle.describe(rpc_timeout=self._timeout)).raw_description
            return await self._stalled_workflow(state) or await self._unserved_queue(state)
        except RPCError as error:
            return unreachable(self._settings, error).message

    async def _stalled_workflow(self, state: DescribeWorkflowExecutionResponse) -> str | None:
        task, events = state.pending_workflow_task, state.workflow_execution_info.history_length
        has_moved, self._seen_events = events != self._seen_events, events
        if task.attempt > 2:
            return f"The workers cannot go on with the run. {await self._last_failure(state)}"
        is_waiting = task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED
        if is_waiting and not has_moved:
            return self._no_worker(self._settings.task_queue)
        return None

    async def _unserved_queue(self, state: DescribeWorkflowExecutionResponse) -> str | None:
        waiting = {
            each.activity_options.task_queue.name or self._settings.task_queue
            for each in state.pending_activities
            if each.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
        }
        for queue in sorted(waiting):
            request = DescribeTaskQueueRequest(
                namespace=self._settings.namespace,
                task_queue=TaskQueue(name=queue),
                task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
            )
            service = self._client.workflow_service
            pollers = (await service.describe_task_queue(request, timeout=self._timeout)).pollers
            if all(each.last_access_time.seconds < time.time() - _POLL_AGE for each in pollers):
                return self._no_worker(queue)
        return None

    async def _last_failure(self, state: DescribeWorkflowExecutionResponse) -> str:
        request = GetWorkflowExecutionHistoryReverseRequest(
            namespace=self._settings.namespace,
            execution=state.workflow_execution_info.execution,
            maximum_page_size=100,
        )
        page = await self._client.workflow_service.get_workflow_execution_history_reverse(
            request, timeout=self._timeout
        )
        failures = (
            event.workflow_task_failed_event_attributes.failure.message
            for event in page.history.events
        )
        return next(filter(None, failures), "Their logs give the cause.")

    def _no_worker(self, queue: str) -> str:
        own = queue.removeprefix(self._settings.task_queue).removeprefix("/")
        command = f"crewmaster worker --queue {own}" if own else "crewmaster worker"
        return (
            f"No worker serves the queue '{queue}' in the namespace '{self._settings.namespace}'. "
            f"Start one with '{command}'."
        )
