"""The ways to run an operation. All four are the same run."""

from collections.abc import AsyncGenerator, Coroutine
from dataclasses import replace
from typing import Any, TypeVar

from crewmaster._loops import wait_for
from crewmaster.agents.context.store import ContextStore
from crewmaster.errors import ConfigurationError, RunPaused
from crewmaster.execution.config import ExecutionConfig
from crewmaster.execution.runtime import RuntimeStreamChunk
from crewmaster.operations.operation import Operation
from crewmaster.operations.plans import ExecutionPlan
from crewmaster.operations.sources import (
    DEFAULT_CONFIG,
    Sources,
    by_type,
    check_argument_order,
    frozen_store,
    private_copy,
)
from crewmaster.runner.lifecycle import Order, conduct
from crewmaster.runner.nesting import join, joins
from crewmaster.runner.results import RunResult, output_of
from crewmaster.runner.site import current_caller
from crewmaster.runner.stream import Channel

__all__ = ["execute", "execute_stream", "execute_sync", "run"]

T = TypeVar("T")

_SHAPES_THE_PLAN = (
    *("cfg", "runtime_hints", "runtime", "blocks", "context"),
    *("tools", "mcp_servers", "agents", "operations", "force"),
)


async def run(
    operation: Operation[T] | ExecutionPlan[T],
    context_store: ContextStore | None = None,
    default_runtime: Any = None,
    block_store: Any = None,
    tool_registry: Any = None,
    *,
    inputs: Any = (),
    config: ExecutionConfig | None = None,
) -> RunResult[T]:
    """Like `execute`, but a failure or a pause is a result. A wrong plan is still raised."""
    order = order_for(
        operation, context_store, default_runtime, block_store, tool_registry, inputs, config
    )
    return (await carry_out(order))[0]


async def execute(
    operation: Operation[T] | ExecutionPlan[T],
    context_store: ContextStore | None = None,
    default_runtime: Any = None,
    block_store: Any = None,
    tool_registry: Any = None,
    *,
    inputs: Any = (),
    config: ExecutionConfig | None = None,
) -> T:
    """Check the plan, run it, and return its typed result.

    `inputs` is a list of values, or a mapping of types to values. Inside a function operation or
    a tool, the call joins that run. Raises `PlanBuildError` before any model call,
    `ExecutionError` if the run fails, and `RunPaused` if it waits for answers.
    """
    order = order_for(
        operation, context_store, default_runtime, block_store, tool_registry, inputs, config
    )
    result, plan = await carry_out(order)
    return output_of(result, plan.root)  # type: ignore[no-any-return]


def execute_sync(
    operation: Operation[T] | ExecutionPlan[T],
    context_store: ContextStore | None = None,
    default_runtime: Any = None,
    block_store: Any = None,
    tool_registry: Any = None,
    *,
    inputs: Any = (),
    config: ExecutionConfig | None = None,
) -> T:
    """`execute` for synchronous code. It works where a loop is running too, as in a notebook."""
    arguments = operation, context_store, default_runtime, block_store, tool_registry
    return block_on(execute(*arguments, inputs=inputs, config=config))


async def execute_stream(
    operation: Operation[T] | ExecutionPlan[T],
    context_store: ContextStore | None = None,
    default_runtime: Any = None,
    block_store: Any = None,
    tool_registry: Any = None,
    *,
    inputs: Any = (),
    config: ExecutionConfig | None = None,
) -> AsyncGenerator[RuntimeStreamChunk, None]:
    """`execute` as a stream that ends with one `final`, or raises. Leaving it cancels the run."""
    order = order_for(
        operation, context_store, default_runtime, block_store, tool_registry, inputs, config
    )
    channel = Channel(detail=order.sources.config.stream_detail)

    async def produce() -> None:
        result, plan = await carry_out(replace(order, channels=[channel]))
        about: dict[str, Any] = {"run_id": result.run_id, "usage": result.usage}
        try:
            output = output_of(result, plan.root)
        except RunPaused:
            for each in result.interrupts:
                about |= {"node_name": each.operation.rpartition("/")[2], "path": each.operation}
                about |= {"tool_name": each.tool_name, "tool_args": each.arguments}
                chunk = RuntimeStreamChunk("interrupt", content=each.question, output=each, **about)
                await channel.put(chunk)
            raise
        about |= {"node_name": plan.root.name, "path": plan.root.path}
        await channel.put(RuntimeStreamChunk("final", output=output, **about))

    chunks = channel.relay(produce)
    try:
        async for chunk in chunks:
            yield chunk
    finally:
        await chunks.aclose()


async def carry_out(order: Order) -> tuple[RunResult[Any], ExecutionPlan[Any]]:
    caller = current_caller()
    if caller and joins(caller, order.sources.config):
        return await join(caller, order)
    if caller and order.sources.config.run_id is None and caller.was_cancelled:
        raise ConfigurationError("The run that this call belongs to has ended.")
    return await conduct(order)


def block_on(work: Coroutine[Any, Any, T]) -> T:
    caller = current_caller()
    return wait_for(work, caller.loop if caller and caller.is_active else None)


def order_for(
    target: Operation[Any] | ExecutionPlan[Any],
    context: ContextStore | None,
    runtime: Any,
    blocks: Any,
    tools: Any,
    inputs: Any,
    config: ExecutionConfig | None,
) -> Order:
    """Takes the caller's data now, so that later changes to it cannot reach the run."""
    operation = target.sources.operation if isinstance(target, ExecutionPlan) else target
    check_argument_order(
        "execute", "default_runtime, block_store", operation, context, blocks, runtime
    )
    if not isinstance(config, ExecutionConfig | None):
        raise ConfigurationError(
            "config must be an ExecutionConfig; see ExecutionConfig.from_file."
        )
    given, context = private_copy(by_type(inputs)), context and frozen_store(context, ())
    sources = Sources(operation, context, given, blocks, runtime, tools, config or DEFAULT_CONFIG)
    return _over_plan(target, sources) if isinstance(target, ExecutionPlan) else Order(sources)


def _over_plan(plan: ExecutionPlan[Any], new: Sources) -> Order:
    """Arguments beat those that the plan was resolved with. If they reshape it, it is redone."""
    old, config = plan.sources, plan.sources.config.overlaid(new.config)
    names = ("context", "blocks", "runtime", "tools")
    changes = {name: getattr(new, name) for name in names if getattr(new, name) is not None}
    same_blocks = "blocks" not in changes and config.blocks == old.config.blocks
    known, inputs = plan.library.known if same_blocks else {}, {**old.inputs, **new.inputs}
    sources = replace(old, **changes, inputs=inputs, config=config, known_blocks=known)
    reshaped = any(getattr(config, name) != getattr(old.config, name) for name in _SHAPES_THE_PLAN)
    return Order(sources, None if changes or reshaped or plan.projections.used else plan)
