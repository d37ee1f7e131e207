"""Starts each operation the moment its inputs exist. It touches the world only through `Worker`."""

from __future__ import annotations

import asyncio
import enum
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from crewmaster._loops import together
from crewmaster._values import adapter, digest, plain
from crewmaster.agents.context.store import ContextStore
from crewmaster.errors import (
    BudgetExceededError,
    ConfigurationError,
    CrewMasterError,
    ExecutionError,
    RunPaused,
    RunTimeoutError,
)
from crewmaster.execution.config import ExecutionConfig
from crewmaster.execution.interrupts import Interrupt
from crewmaster.execution.journal import RecordStatus, RunStatus
from crewmaster.operations.nodes import Assembly, Binding, PlanNode


@dataclass(slots=True)
class Step:
    """One operation at one place in a run."""

    node: PlanNode
    path: str
    parent: str
    slot: str
    """The path with each item's index replaced by its count among equal items. Reuse goes by
    this, so that it survives a list's reordering and still keeps equal items apart."""
    values: dict[Binding, Any] = field(default_factory=dict)
    """What other operations gave it. The run's own inputs are not in here."""


class Worker(Protocol):
    """Does what the scheduler decides, in this process or through an engine."""

    async def applies(self, step: Step) -> bool:
        """The verdict of the operation's `when`."""

    async def produce(self, step: Step) -> Any:
        """Run the operation's agent, protocol or function."""

    async def verify(self, step: Step, value: Any) -> None:
        """Run a composite's checks on its assembled result."""

    async def report(self, step: Step, status: RecordStatus, outcome: Any = None) -> None:
        """Hear that a step started or ended, with its result or error."""


class _Absent(enum.Enum):
    SKIPPED = enum.auto()
    BLOCKED = enum.auto()  # by a failure or a pause


class _Abort(Exception):
    """Unwinds the run after a failure, which is in `Scheduler.errors` already."""


@dataclass(slots=True)
class _Frame:
    """One execution of a composite, or one item of a `for_each`."""

    outer: _Frame | None
    items: dict[PlanNode, Any] = field(default_factory=dict)
    composite: PlanNode | None = None
    results: dict[PlanNode, Any] = field(default_factory=dict)
    awaited: dict[PlanNode, asyncio.Event] = field(default_factory=dict)

    async def result(self, node: PlanNode) -> Any:
        frame = self
        while frame.composite is not node.parent and frame.outer:
            frame = frame.outer
        if node not in frame.results:
            await frame.awaited.setdefault(node, asyncio.Event()).wait()
        return frame.results[node]

    def finish(self, node: PlanNode, result: Any) -> None:
        self.results[node] = result
        if node in self.awaited:
            self.awaited.pop(node).set()


class Scheduler:
    """One pass over a plan."""

    def __init__(
        self, root: PlanNode, inputs: ContextStore, worker: Worker, config: ExecutionConfig
    ) -> None:
        self._root, self._inputs, self._worker, self._config = root, inputs, worker, config
        self._at_work = asyncio.Semaphore(config.max_concurrency)
        self._root_path = root.path
        self.output: Any = None
        self.artifacts: dict[str, Any] = {}
        self.errors: list[CrewMasterError] = []
        self.interrupts: dict[str, Interrupt] = {}

    async def run(self, root: Step | None = None) -> RunStatus:
        """`root` places the plan inside another run."""
        root = root or Step(self._root, self._root_path, "", self._root_path)
        self._root_path = root.path
        try:
            async with asyncio.timeout(self._config.run_timeout):
                outcome = await self._operation(root, _Frame(None))
        except TimeoutError:
            late = "The run did not end within run_timeout. With a journal, it can go on."
            self.errors.append(RunTimeoutError(late, operation=root.path))
            return "failed"
        except _Abort:
            return "failed"
        if outcome is _Absent.BLOCKED:
            return "failed" if self.errors else "paused"
        if outcome is _Absent.SKIPPED:
            return "skipped"
        self.output = outcome
        return "completed"

    def short(self, path: str) -> str:
        """A path below the root; the root itself goes by its name."""
        below = path.removeprefix(self._root_path)
        return below[1:] if below.startswith("/") else self._root.name + below

    async def _lane(self, nodes: Sequence[PlanNode], parent: Step, frame: _Frame) -> None:
        for node in nodes:
            name = node.name
            step = Step(node, f"{parent.path}/{name}", parent.path, f"{parent.slot}/{name}")
            frame.finish(node, await self._operation(step, frame))

    async def _operation(self, step: Step, frame: _Frame) -> Any:
        for earlier in step.node.after:
            if await frame.result(earlier) is _Absent.BLOCKED:
                return _Absent.BLOCKED
        return await self._attempt(step, frame, step.node.items)

    async def _attempt(self, step: Step, frame: _Frame, items: Binding | None) -> Any:
        """Run a step, and account for however it ends."""
        try:
            outcome = await (self._each(step, frame, items) if items else self._once(step, frame))
        except RunPaused as pause:
            self.interrupts.update((interrupt.id, interrupt) for interrupt in pause.interrupts)
            await self._worker.report(step, "paused")
            return _Absent.BLOCKED
        except _Abort:
            await self._worker.report(step, "failed")
            raise
        except (Exception, asyncio.CancelledError) as cause:
            if is_own_cancellation(cause):
                await self._worker.report(step, "cancelled")
                raise
            return await self._fail(step, cause)
        if outcome is _Absent.BLOCKED:
            await self._worker.report(step, "failed" if self.errors else "paused")
        elif outcome is _Absent.SKIPPED:
            await self._worker.report(step, "skipped")
        else:
            if step.node.operation.kind == "artifact":
                self.artifacts.setdefault(self.short(step.path), outcome)
            await self._worker.report(step, "done", outcome)
        return outcome

    async def _fail(self, step: Step, cause: BaseException) -> _Absent:
        error = as_run_error(cause, step.path)
        out_of_budget = isinstance(error, BudgetExceededError)
        if not (out_of_budget and any(type(each) is type(error) for each in self.errors)):
            self.errors.append(error)
        await self._worker.report(step, "failed", error)
        if self._config.keep_going or out_of_budget:  # calls in flight are paid for: let them land
            return _Absent.BLOCKED
        raise _Abort

    async def _once(self, step: Step, frame: _Frame) -> Any:
        node = step.node
        if node.gate and (absent := await self._collect(node.gate, step, frame)):
            return absent
        if node.when:
            async with self._at_work:
                if not await self._worker.applies(step):
                    return _Absent.SKIPPED
        if node.children:
            await self._worker.report(step, "started")
            frame = _Frame(frame, frame.items, node)
            await together(self._lane(lane, step, frame) for lane in node.lanes)
            if any(result is _Absent.BLOCKED for result in frame.results.values()):
                return _Absent.BLOCKED
        if absent := await self._collect(node.bindings, step, frame):
            return absent
        if node.assembly:
            value = _assemble(node, node.assembly, frame.results)
            if node.checks and value is not _Absent.SKIPPED:
                await self._worker.verify(step, value)
            return value
        async with self._at_work:
            await self._worker.report(step, "started")
            return await self._worker.produce(step)

    async def _each(self, step: Step, frame: _Frame, source: Binding) -> Any:
        node = step.node
        if absent := await self._collect([source], step, frame):
            return absent
        whole = self._inputs.get(source.type) if source.origin == "input" else step.values[source]
        items = _items_of(whole, node.items_field)
        await self._worker.report(step, "started")
        results: list[Any] = [None] * len(items)
        waiting = enumerate(zip(items, self._samples(items), strict=True))

        async def work_through() -> None:
            for index, (item, sample) in waiting:
                one = Step(node, f"{step.path}[{index}]", step.path, f"{step.slot}[{sample}]")
                inner = _Frame(frame, {**frame.items, node: item})
                results[index] = await self._attempt(one, inner, None)

        await together(work_through() for _ in items[: self._config.max_concurrency])
        if any(result is _Absent.BLOCKED for result in results):
            return _Absent.BLOCKED
        own = [each for each in node.inputs if each.origin == "operation" and not each.optional]
        outer = [each for each in own if each.sources[0].parent is not node]
        return await self._collect(outer, step, frame) or [
            result for result in results if result is not _Absent.SKIPPED
        ]

    def _samples(self, items: Sequence[Any]) -> list[int]:
        """For each item, how many equal ones came before it."""
        if self._config.journal is None:
            return [0] * len(items)
        seen: Counter[str] = Counter()
        samples = []
        for item in items:
            samples.append(seen[key := digest(plain(item))])
            seen[key] += 1
        return samples

    @staticmethod
    async def _collect(bindings: Sequence[Binding], step: Step, frame: _Frame) -> _Absent | None:
        """Wait for values and put them in the step, or say why one will never come."""
        for binding in bindings:
            if binding.origin == "item":
                step.values[binding] = frame.items[binding.sources[0]]
            elif binding.origin != "input":
                results = [await frame.result(source) for source in binding.sources]
                if any(result is _Absent.BLOCKED for result in results):
                    return _Absent.BLOCKED
                present = [result for result in results if result is not _Absent.SKIPPED]
                if binding.origin == "all":
                    step.values[binding] = present
                elif present or binding.optional:
                    step.values[binding] = present[0] if present else None
                else:
                    return _Absent.SKIPPED
        return None


def is_own_cancellation(cause: BaseException) -> bool:
    """A function that awaited some other, cancelled task has merely failed."""
    task = asyncio.current_task()
    return isinstance(cause, asyncio.CancelledError) and bool(task and task.cancelling())


def as_run_error(cause: BaseException, path: str) -> CrewMasterError:
    """Anything that went wrong in an operation, as an error that names the operation."""
    if isinstance(cause, ExecutionError):
        cause.operation = cause.operation or path
    if isinstance(cause, CrewMasterError) and cause.code == "contract_violation":
        return cause
    if isinstance(cause, ExecutionError):
        return cause
    ours = isinstance(cause, ConfigurationError)
    error = ExecutionError(
        str(cause) if ours else f"{type(cause).__name__}: {cause}", operation=path
    )
    error.__cause__ = cause
    return error


def _items_of(whole: Any, field: str | None) -> list[Any]:
    if field is not None and whole is not None:
        whole = whole.get(field) if isinstance(whole, Mapping) else getattr(whole, field)
    return list(whole or ())


def _assemble(node: PlanNode, assembly: Assembly, results: Mapping[PlanNode, Any]) -> Any:
    present = {
        name: results[child]
        for name, child in assembly.parts.items()
        if results[child] is not _Absent.SKIPPED
    }
    if assembly.form == "mapping":
        return present
    if assembly.form == "child":
        if len(present) > 1:
            raise ExecutionError(
                f"More than one route ran: {', '.join(present)}. Make their `when` exclusive."
            )
        return next(iter(present.values()), _Absent.SKIPPED)
    absent = assembly.parts.keys() - present.keys() - assembly.defaulted
    if absent - assembly.optional:
        return _Absent.SKIPPED
    fields = present | dict.fromkeys(absent)
    return adapter(node.operation.produces).validate_python(fields, by_name=True, by_alias=False)
