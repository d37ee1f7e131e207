"""`execute` inside a function or a tool: the inner plan becomes part of the caller's run."""

import asyncio
import time
from dataclasses import replace
from typing import Any

from crewmaster._values import digest, plain
from crewmaster.execution.config import ExecutionConfig
from crewmaster.execution.journal import Record
from crewmaster.execution.runtime import TokenUsage
from crewmaster.operations.operation import Operation
from crewmaster.operations.plans import ExecutionPlan
from crewmaster.operations.sources import Sources
from crewmaster.runner.ledger import InnerLedger
from crewmaster.runner.lifecycle import SNAPSHOT, Order, work_through
from crewmaster.runner.results import RunResult
from crewmaster.runner.scheduler import Step
from crewmaster.runner.session import Session
from crewmaster.runner.site import Caller

_NOT_INHERITED: dict[str, Any] = {"operations": {}, "run_timeout": None, "mcp_servers": {}}


def joins(caller: Caller, config: ExecutionConfig) -> bool:
    """A call that names another run is that other run."""
    return caller.is_active and config.run_id in (None, caller.site.seam.run_id)


async def join(caller: Caller, order: Order) -> tuple[RunResult[Any], ExecutionPlan[Any]]:
    """Runs on the caller's loop, in a task that ends no later than the caller does."""
    if asyncio.get_running_loop() is not caller.loop:
        inner = asyncio.run_coroutine_threadsafe(join(caller, order), caller.loop)
        return await asyncio.wrap_future(inner)
    if not caller.is_active:
        raise asyncio.CancelledError
    # The path rests on what is asked, not on who asks first, so concurrent calls replay alike.
    sources = order.sources
    own = [*(sources.context.data.values() if sources.context else ()), *sources.config.cfg.items()]
    fingerprint = digest(_outline(sources.operation), plain([*sources.inputs.values(), *own]))[:8]
    caller.calls[fingerprint] += 1
    name, count = sources.operation.name, caller.calls[fingerprint]
    path = f"{caller.path}/{name}~{fingerprint}{f'.{count}' if count > 1 else ''}"
    task = asyncio.create_task(_run_inside(caller, order, path, f"{caller.slot}/{name}~{count}"))
    caller.runs.add(task)
    task.add_done_callback(caller.runs.discard)
    return await task


async def _run_inside(
    caller: Caller, order: Order, path: str, slot: str
) -> tuple[RunResult[Any], ExecutionPlan[Any]]:
    site, seam = caller.site, caller.site.seam
    sources = _inherit(order.sources, caller)
    stored = seam.stored("snapshot", path + SNAPSHOT)
    plan = await Order(sources).compiled(stored.data if stored else None)
    if seam.journal is not None and not stored:
        snapshot = plan.snapshot()
        seam.note(
            Record("snapshot", path + SNAPSHOT, "done", path, started=time.time(), data=snapshot)
        )
    usages: list[TokenUsage] = []
    channels = [*site.channels, *order.channels]
    ledger, budget = site.ledger, order.sources.config.budget
    if budget is not None:
        ledger = InnerLedger(budget, seam.stored_under(path), ledger)
    session = Session(plan, sources.config, seam, channels, [*site.tallies, usages], ledger)
    root = Step(plan.root, path, caller.path, slot)
    result = await work_through(plan, sources.config, session, seam, root)
    return replace(result, usage=TokenUsage.total(usages)), plan


def _inherit(own: Sources, caller: Caller) -> Sources:
    """Whatever the inner call leaves out is the caller's."""
    outer, config = caller.site.plan, caller.site.config
    changes = {name: getattr(own.config, name) for name in own.config.model_fields_set}
    changes |= {"cfg": {**outer.cfg, **own.config.cfg}, "journal": config.journal, "engine": None}
    changes["prices"] = {**config.prices, **own.config.prices}
    runtime = own.config.runtime if own.runtime is None else own.runtime
    has_blocks = own.blocks is not None or own.config.blocks is not None
    has_tools = own.tools is not None or own.config.tools
    inputs = {
        kind: outer.store.get(kind) for kind in outer.given if kind not in (own.context or ())
    }
    return replace(
        own,
        inputs={**inputs, **own.inputs},
        context=outer.store if own.context is None else outer.store | own.context,
        blocks=own.blocks if has_blocks else outer.library,
        runtime=outer.sources.runtime if runtime is None else runtime,
        model=outer.sources.model if runtime is None else own.model,
        tools=own.tools if has_tools else list(outer.providers),
        config=config.model_copy(update=_NOT_INHERITED | changes),
        is_part=True,
    )


def _outline(root: Operation[Any]) -> list[Any]:
    operations = [root]
    for operation in operations:
        operations += operation.sub_operations
    return [(each.name, each.task, each.task_blocks) for each in operations]
