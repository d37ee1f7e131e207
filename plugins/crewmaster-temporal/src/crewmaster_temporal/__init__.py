"""Runs pipelines on Temporal. The plan's semantics stay in the kernel: this is only transport."""

from collections.abc import Callable, Mapping, Sequence

from crewmaster import hookimpl
from crewmaster_temporal.engine import TemporalEngine
from crewmaster_temporal.settings import Tls
from crewmaster_temporal.worker import create_worker

__all__ = ["TemporalEngine", "Tls", "create_worker"]


@hookimpl
def crewmaster_engines() -> Mapping[str, Callable[..., TemporalEngine]]:
    return {"temporal": TemporalEngine}


@hookimpl
def crewmaster_commands() -> Mapping[str, Callable[[Sequence[str]], int]]:
    from crewmaster_temporal.command import command

    return {"worker": command}
