"""Builds span trees from records. A span's parent comes from its record, never from a thread."""

from dataclasses import dataclass

from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from crewmaster.execution import paths
from crewmaster.execution.journal import Record
from crewmaster_otel.attributes import Attributes, describe, encodable, failure_of, span_name
from crewmaster_otel.content import content_of

MAX_OPEN_RUNS = 10_000
"""A run's end may never arrive, as when a backlog was dropped. The oldest is then closed."""


@dataclass(frozen=True, slots=True)
class _OpenSpan:
    span: Span
    content: Attributes


class Spans:
    def __init__(self, tracer: Tracer, capture_content: bool) -> None:
        self._tracer, self._capture = tracer, capture_content
        self._runs: dict[str, dict[str, _OpenSpan]] = {}

    def start(self, run_id: str, record: Record) -> None:
        if record.kind == "run":
            self._abandon(run_id)
        if run_id not in self._runs and len(self._runs) >= MAX_OPEN_RUNS:
            self._abandon(next(iter(self._runs)))
        opened = self._open(run_id, record)
        self._runs.setdefault(run_id, {})[record.path] = opened

    def end(self, run_id: str, record: Record, attributes: Attributes) -> None:
        """End a record's span. What was skipped, or failed before it began, has no start."""
        run = self._runs.get(run_id, {})
        span = (run.pop(record.path, None) or self._open(run_id, record)).span
        span.update_name(span_name(record))  # a fallback model may have answered
        span.set_attributes(attributes | (content_of(record) if self._capture else {}))
        if failure := failure_of(record):  # its message may quote a prompt or a reply
            told = failure.get("error") if self._capture else None
            span.set_status(StatusCode.ERROR, encodable(told or failure["code"]))
        if record.kind == "model" and (turn := run.get(record.parent)):
            turn.span.set_attribute("gen_ai.provider.name", attributes["gen_ai.provider.name"])
        if record.kind == "run" or not run:
            self._abandon(run_id)
        span.end(_nanoseconds(record.ended or record.started))

    def interrupt(self, run_id: str, record: Record) -> None:
        if parent := self._parent(run_id, record):
            about = {"crewmaster.interrupt.id": record.path}
            parent.span.add_event("crewmaster.interrupt", about, _nanoseconds(record.started))

    def close(self) -> None:
        for run_id in list(self._runs):
            self._abandon(run_id)

    def _open(self, run_id: str, record: Record) -> _OpenSpan:
        parent = self._parent(run_id, record)
        content = content_of(record) if self._capture else {}
        if (
            parent
            and record.kind == "model"
            and record.path == paths.effect(record.parent, "model", 0)
        ):
            content |= parent.content  # only a turn's first call is sent exactly its prompt
        span = self._tracer.start_span(
            span_name(record),
            context=set_span_in_context(parent.span) if parent else None,
            kind=SpanKind.CLIENT if record.kind == "model" else SpanKind.INTERNAL,
            attributes={"crewmaster.run.id": encodable(run_id), **describe(record), **content},
            start_time=_nanoseconds(record.started),
        )
        return _OpenSpan(span, content)

    def _parent(self, run_id: str, record: Record) -> _OpenSpan | None:
        """Return the parent's span, or None for the application's span that started the run."""
        run = self._runs.get(run_id, {})
        return run.get(record.parent) or run.get("")

    def _abandon(self, run_id: str) -> None:
        for unfinished in self._runs.pop(run_id, {}).values():
            unfinished.span.set_attribute("crewmaster.status", "unknown")
            unfinished.span.end()


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)
