"""What earlier passes over a run left, and how much of it still binds."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from crewmaster.execution.journal import Record, RecordKind
from crewmaster.execution.records import latest

_CALLER = re.compile(r"#(function|tool)[^/]*(?=/)")


class History:
    def __init__(self, records: Iterable[Record]) -> None:
        self.records = latest(records)

    def get(self, kind: RecordKind, path: str) -> Record | None:
        return self.records.get((kind, path))

    def failure_stands(self, call: Record) -> bool:
        """Whether a protocol, function or tool went on without this failed model call.

        If so it must fail again, or what followed would no longer fit. If not, it is made anew.
        """
        step = call.parent.rpartition("@")[0]
        if (operation := self.get("operation", step)) and operation.status == "done":
            return True
        return any(
            self._last_start.get(scope, 0) >= (call.ended or 0) and not self._has_failed(scope)
            for scope in _scopes(call)
        )

    def _has_failed(self, scope: str) -> bool:
        record = self.get("function", scope)
        return record is not None and record.status == "failed"

    @cached_property
    def _last_start(self) -> dict[str, float]:
        starts: dict[str, float] = {}
        for record in self.records.values():
            if record.kind == "model" and record.status == "done":
                for scope in _scopes(record):
                    starts[scope] = max(starts.get(scope, 0), record.started)
        return starts


def _scopes(call: Record) -> Iterator[str]:
    """Whoever could catch a model call's failure: its operation, and the callers around that."""
    yield call.parent.rpartition("@")[0]
    yield from (call.path[: caller.end()] for caller in _CALLER.finditer(call.path))
