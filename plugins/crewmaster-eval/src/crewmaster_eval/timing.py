"""Reads how long a case took from its run's records."""

from collections.abc import Iterable, Sequence

from crewmaster.execution.journal import Record
from crewmaster.execution.records import latest

WARM_UP = "eval_warm_up"
"""Labels a run that began before its variant had ended one. The journal keeps it for a resume."""


def time_taken(records: Sequence[Record]) -> tuple[float, bool]:
    """Return the seconds, and whether they may hold a driver's start-up.

    They are those of the attempt that settled the case, and of the earlier work that it replayed.
    """
    marks = [(n, each) for n, each in enumerate(records) if each.kind == "run"]
    last, end = next(((n, each) for n, each in marks if each.status == "done"), marks[-1])
    starts = [(n, each) for n, each in marks if n < last and each.status == "started"]
    earlier = latest(records[: starts[-1][0]]).values() if starts else ()
    replayed = [
        r for r in earlier if r.kind in ("model", "tool", "function") and r.status == "done"
    ]
    labels = [each.data.get("settings", {}).get("labels", {}) for _, each in starts]
    return _covered([*replayed, end]), any(WARM_UP in each for each in labels)


def _covered(records: Iterable[Record]) -> float:
    """Add up the records' time. Work that overlapped counts once."""
    total = reached = 0.0
    for start, end in sorted((each.started, each.ended or each.started) for each in records):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total
