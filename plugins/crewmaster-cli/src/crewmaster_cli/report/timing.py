"""Works out when each operation ran, and which of them decided how long the run took."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence

from crewmaster.execution.journal import Record
from crewmaster_cli.report.tree import Node

Span = tuple[float, float]


class Clock:
    """Converts times to seconds since the run began. The wait before each resume is left out."""

    def __init__(self, records: Sequence[Record]) -> None:
        passes: list[list[float]] = []
        for record in records:
            if record.kind == "run" and record.status == "started":
                passes.append([record.started, record.started])
            elif passes and record.kind != "answer":
                passes[-1][1] = max(passes[-1][1], record.ended or record.started)
        self._starts = [start for start, _ in passes] or [0.0]
        self._offsets = [0.0]
        for start, end in passes or [[0.0, 0.0]]:
            self._offsets.append(self._offsets[-1] + end - start)
        self.resumes, self.total = self._offsets[1:-1], self._offsets[-1]

    def span(self, records: Iterable[Record]) -> Span | None:
        times = [at for each in records if each.started for at in (each.started, each.ended) if at]
        return (self._at(min(times)), self._at(max(times))) if times else None

    def _at(self, moment: float) -> float:
        index = max(0, bisect_right(self._starts, moment) - 1)
        worked = self._offsets[index] + max(0.0, moment - self._starts[index])
        return round(min(worked, self._offsets[index + 1]), 6)


def spans_of(root: Node, clock: Clock) -> dict[Node, Span]:
    spans: dict[Node, Span] = {}
    for node in reversed([*root.walk()]):
        own = [each for each in (*node.records, node.end) if each and each.status != "void"]
        parts = [span for span in (clock.span(own), *map(spans.get, node.children)) if span]
        if parts and not (node.end and node.end.status == "skipped" and not node.children):
            spans[node] = min(start for start, _ in parts), max(end for _, end in parts)
    return spans


def critical_path(root: Node, spans: Mapping[Node, Span]) -> set[Node]:
    """Follow, at each level, the child that ended last back through its latest inputs."""
    found, pending = set(), [root] if root in spans else []
    while pending:
        found.add(node := pending.pop())
        ran = {child.path: child for child in node.children if child in spans}
        before = [*ran.values()]
        while before:
            last = max(before, key=lambda each: (not _was_cancelled(each), spans[each][1]))
            pending.append(last)
            del ran[last.path]
            before = [ran[path] for path in last.needs if path in ran]
            if node.about["function"]:  # its inner plans declare no order, but time shows it
                before = [each for each in ran.values() if spans[each][1] <= spans[last][0]]
    return found


def _was_cancelled(node: Node) -> bool:
    return node.end is not None and node.end.status == "cancelled"
