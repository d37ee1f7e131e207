"""Counts the items of a run's `for_each` lists, from its records."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from crewmaster import ItemError
from crewmaster.execution import paths
from crewmaster.execution.journal import Record
from crewmaster.execution.records import usage_of
from crewmaster_cli.bar import Bar, outcomes
from crewmaster_cli.causes import Causes
from crewmaster_tables import JobProgress


@dataclass
class _List:
    bar: Bar = field(default_factory=Bar)
    progress: JobProgress = field(default_factory=JobProgress)
    causes: Causes = field(default_factory=Causes)
    seen: set[int] = field(default_factory=set)
    has_ended: bool = False


class ListCounts:
    """An observer. Lists inside an item count as part of that item."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._lists: dict[str, _List] = {}
        self._lock = threading.Lock()
        for record in records:
            self.observe("", record)

    def observe(self, run_id: str, record: Record) -> None:
        holder, index = next(paths.items_in(record.path), (record.path, None))
        with self._lock:
            if index is None:
                self._note_list(record)
                return
            counts = self._lists.get(holder) or self._lists.setdefault(holder, _List())
            if record.kind == "model" and record.status != "started":
                counts.progress.usage += usage_of([record])
            elif record.kind == "operation" and record.path == paths.item(holder, index):
                _count(counts, index, record)

    def under_way(self) -> list[tuple[str, Bar, JobProgress]]:
        with self._lock:
            lists = [(path, each) for path, each in self._lists.items() if not each.has_ended]
        return [(paths.below_root(path), each.bar, each.progress) for path, each in lists]

    def summary(self) -> list[str]:
        """Return a line for each list, with its failures by cause."""
        with self._lock:
            return [
                line
                for path, each in self._lists.items()
                for line in (
                    f"{paths.below_root(path)}: {outcomes(each.progress)}",
                    *each.causes.lines(),
                )
            ]

    def _note_list(self, record: Record) -> None:
        if record.kind == "operation" and record.status == "started" and "items" in record.data:
            self._lists.setdefault(record.path, _List()).bar.total = record.data["items"]
        elif record.kind == "operation" and record.path in self._lists:
            self._lists[record.path].has_ended = record.status != "started"


def _count(counts: _List, index: int, record: Record) -> None:
    if record.status in ("done", "skipped", "failed", "paused") and index not in counts.seen:
        counts.seen.add(index)
        counts.progress.count(record.status, reused=bool(record.data.get("reused")))
        if "error" in record.data:
            error = ItemError(code=record.data["code"], message=record.data["error"])
            counts.causes.add(f"[{index}]", error)
