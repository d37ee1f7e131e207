"""Where in a run some work is happening, and the calling of users' functions there."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from crewmaster._loops import call, stop
from crewmaster._values import digest, plain
from crewmaster.errors import BudgetExceededError, CrewMasterError, RunPaused
from crewmaster.execution.config import ExecutionConfig
from crewmaster.execution.runtime import ChunkKind, RuntimeStreamChunk, TokenUsage
from crewmaster.operations.nodes import Binding, Call
from crewmaster.operations.plans import ExecutionPlan
from crewmaster.operations.sources import private_copy
from crewmaster.runner.ledger import Ledger
from crewmaster.runner.scheduler import Step
from crewmaster.runner.seam import Effect, Seam
from crewmaster.runner.stream import Channel
from crewmaster.tools.models import ToolContext
from crewmaster.tools.signature import function_name, split_arguments


@dataclass(slots=True)
class Site:
    """A step of a plan, with the run's seam and whoever is listening."""

    plan: ExecutionPlan[Any]
    config: ExecutionConfig
    seam: Seam
    ledger: Ledger
    channels: Sequence[Channel]
    tallies: Sequence[list[TokenUsage]]
    """Every account that model calls made here are entered in, besides the run's."""
    step: Step

    async def emit(self, kind: ChunkKind, **fields: Any) -> None:
        if self.channels:
            step = self.step
            chunk = RuntimeStreamChunk(
                kind=kind, node_name=step.node.name, path=step.path, **fields
            )
            for channel in self.channels:
                await channel.put(chunk)

    @property
    def wants_detail(self) -> bool:
        return any(channel.detail for channel in self.channels)

    def value(self, binding: Binding) -> Any:
        if binding.origin == "input":
            is_none = binding.optional and binding.type not in self.plan.store
            return None if is_none else self.plan.store.get(binding.type)
        return self.step.values[binding]

    def lend(self, kind: Any) -> Any:
        """A value of the store for a user's function: a resource itself, or a copy of data."""
        value = self.plan.store.get(kind)
        return value if kind in self.plan.store.resources else private_copy(value)

    def tool_context(self, path: str) -> ToolContext:
        run_id = self.seam.run_id
        return ToolContext(run_id, path, digest(run_id, path), dict(self.config.labels))

    async def invoke(self, bound: Call, path: str, *leading: Any) -> Any:
        """Call a function, a `when` or a check with its own copies of what it asks for."""
        values: dict[str, Any] = {}
        for name, binding in bound.arguments.items():
            if binding is None:
                values[name] = self.tool_context(path)
            elif binding.origin != "input":
                values[name] = private_copy(self.step.values[binding])
            elif binding.type in self.plan.store:
                values[name] = self.lend(binding.type)
            elif not binding.has_default:
                values[name] = None
        args, kwargs = split_arguments(bound.parameters, values)
        return await self.call(path, bound.function, [*map(private_copy, leading), *args], kwargs)

    async def broken_rules(
        self, output: Any, path: str, parent: str, text: str | None = None
    ) -> list[str]:
        """What the operation's checks have against an output, which was read from `text`."""
        problems: list[str] = []
        for check, own_path in zip(self.step.node.checks, self.check_paths(path), strict=True):
            effect = Effect("check", own_path, parent, function_name(check.function))
            effect.asked = lambda: plain(output) if text is None else text
            problems += await self.seam.perform(effect, self._checking(check, effect, output))
        return problems

    def check_paths(self, path: str) -> list[str]:
        return [f"{path}.{index}" for index in range(len(self.step.node.checks))]

    def _checking(self, check: Call, effect: Effect, output: Any) -> Callable[[], Any]:
        async def action() -> list[str]:
            try:
                verdict = await self.invoke(check, effect.path, output)
            except (ValueError, AssertionError) as objection:
                if isinstance(objection, CrewMasterError):  # from a run inside the check
                    raise
                verdict = str(objection) or False
            if verdict is False:
                doc = (check.function.__doc__ or "").strip().partition("\n")[0]
                return [f"It fails the check {effect.name}. {doc}".strip()]
            if verdict is True or verdict is None or verdict == "":
                return []
            if not isinstance(verdict, str | list | tuple):
                raise TypeError(
                    f"The check {effect.name} returned {type(verdict).__name__}. Return None or "
                    "True to pass; False, a message or a list of messages to fail."
                )
            return [verdict] if isinstance(verdict, str) else [*map(str, verdict)]

        return action

    async def call(
        self, path: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Call a user's function. While it runs, `execute` joins this run under `path`."""
        slot = self.step.slot + path.removeprefix(self.step.path)
        caller = Caller(self, path, slot, asyncio.get_running_loop())
        token = _caller.set(caller)
        try:
            return await call(function, *args, **kwargs)
        except (RunPaused, BudgetExceededError):
            if caller.runs:  # its other runs may be independent, and their calls are paid for
                await asyncio.wait(caller.runs)
            raise
        except asyncio.CancelledError:
            caller.was_cancelled = True
            raise
        except SystemExit as error:
            raise RuntimeError(f"it raised {error!r}") from error
        finally:
            caller.is_active = False
            _caller.reset(token)
            await stop(caller.runs)


@dataclass(slots=True)
class Caller:
    """A function or tool in progress, whose own calls of `execute` are part of the run."""

    site: Site
    path: str
    slot: str
    loop: asyncio.AbstractEventLoop
    is_active: bool = True
    was_cancelled: bool = False
    """Its thread may live on, and must not go on spending."""
    calls: Counter[str] = field(default_factory=Counter)
    runs: set[asyncio.Task[Any]] = field(default_factory=set)


_caller: ContextVar[Caller | None] = ContextVar("crewmaster_caller", default=None)


def current_caller() -> Caller | None:
    return _caller.get()
