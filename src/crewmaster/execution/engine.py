"""The engine contract: something other than this process runs the plan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

if TYPE_CHECKING:
    from crewmaster.runner.remote import Job
    from crewmaster.runner.results import RunResult

__all__ = ["Engine"]


@runtime_checkable
class Engine(Protocol):
    """Hosts the kernel's own scheduler and steps; see `crewmaster.runner.remote`."""

    async def run(self, job: Job) -> RunResult[Any]:
        """Start the run, or attach to it if it is under way, and wait for its end or its pause.

        The plan is checked, and its snapshot and answers are in the journal already. Raises
        `EngineError` if the engine cannot be reached or has no worker.
        """
        ...
