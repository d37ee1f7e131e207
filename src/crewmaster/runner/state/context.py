"""What one step can reach: its run, its values and the run's listeners."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from crewmaster._compiler.sources import private_copy
from crewmaster._values import classes_in, digest
from crewmaster.execution.runtime import ChunkKind, RuntimeStreamChunk
from crewmaster.operations.nodes import Binding
from crewmaster.operations.plans import ExecutionPlan
from crewmaster.runner.state.ledger import Tally
from crewmaster.runner.state.run import Run
from crewmaster.runner.state.step import Step
from crewmaster.tools.models import ToolContext


@dataclass(slots=True)
class StepContext:
    run: Run
    step: Step
    tally: Tally | None = None
    """Where the usage of model calls made here is added up."""
    inner_plans: list[ExecutionPlan[Any] | None] = field(default_factory=list)
    """The plans that this step's function or tools ran. None is one that was replayed unseen."""

    async def emit(self, kind: ChunkKind, **fields: Any) -> None:
        if self.run.listeners:
            chunk = self.chunk(kind, **fields)
            for listener in self.run.listeners:
                await listener.put(chunk)

    def chunk(self, kind: ChunkKind, **fields: Any) -> RuntimeStreamChunk:
        step = self.step
        return RuntimeStreamChunk(kind=kind, node_name=step.node.name, path=step.path, **fields)

    def value(self, binding: Binding) -> Any:
        if binding.origin == "input":
            store = self.run.plan.store
            return (
                None if binding.optional and binding.type not in store else store.get(binding.type)
            )
        return self.step.values[binding]

    def is_shared(self, binding: Binding) -> bool:
        """Whether many steps may get this very value, so that work on it is worth keeping."""
        if binding.origin == "input":
            return True
        return binding.origin == "operation" and self.step.path != self.step.node.path

    def inject(self, kind: Any, function: Any) -> Any:
        """Return a value of the store for a user's function: a resource, or a copy of data."""
        value = (store := self.run.plan.store).get(kind)
        return value if kind in store.resources else self.shared_copy(value, kind, function)

    def shared_copy(self, value: Any, kind: Any, function: Any) -> Any:
        """Return a copy of a value that many items may get. Only mere readers share a large one."""
        shared, step = self.run.shared_values, self.step
        if step.path != step.node.path and shared.is_large(value):
            reads = partial(self.run.fingerprints.only_reads, classes_in(kind))
            if shared.once(function, ("reads", id(value)), reads):
                return shared.common_copy(value, step.node.path)
        return private_copy(value)

    def tool_context(self, path: str) -> ToolContext:
        run = self.run
        return ToolContext(run.id, path, digest(run.id, path), dict(run.config.labels))
