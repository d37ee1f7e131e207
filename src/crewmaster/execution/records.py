"""Reads a run's records."""

from collections.abc import Iterable

from crewmaster.execution.interrupts import Interrupt
from crewmaster.execution.journal import Record
from crewmaster.execution.runtime import TokenUsage

__all__ = ["is_with_engine", "latest", "open_interrupts", "paid_calls", "usage_of"]


def latest(records: Iterable[Record]) -> dict[tuple[str, str], Record]:
    """The record that counts for each kind and path, in the order that those first appeared."""
    return {(record.kind, record.path): record for record in records}


def paid_calls(records: Iterable[Record]) -> list[Record]:
    """Every model call that was answered, withdrawn ones included."""
    return [record for record in records if record.kind == "model" and record.status == "done"]


def usage_of(records: Iterable[Record]) -> TokenUsage:
    usages = [TokenUsage(**call.data["value"]["token_usage"]) for call in paid_calls(records)]
    return TokenUsage.total(usages)


def open_interrupts(records: Iterable[Record]) -> list[Interrupt]:
    """The interrupts that have no answer yet."""
    known = latest(records)
    return [
        Interrupt(**record.data)
        for (kind, key), record in known.items()
        if kind == "interrupt" and ("answer", key) not in known
    ]


def is_with_engine(records: Iterable[Record]) -> bool:
    """Whether the run was handed to an engine, and has not ended. Its workers hold no claim."""
    last = latest(each for each in records if each.kind == "run").get(("run", ""))
    return last is not None and last.status == "started" and "engine" in last.data
