"""The one seam. Every effect passes through here, under a path that is the same in every replay."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from crewmaster._loops import settle
from crewmaster._secrets import redact
from crewmaster._values import digest, well_formed
from crewmaster.errors import (
    ExecutionError,
    InvalidAnswerError,
    ModelCallError,
    RunChangedError,
    RunPaused,
)
from crewmaster.execution.config import ExecutionConfig
from crewmaster.execution.interrupts import Interrupt
from crewmaster.execution.journal import Journal, Record, RecordKind, RecordStatus
from crewmaster.execution.observer import Observer, notify
from crewmaster.execution.records import open_interrupts
from crewmaster.runner.history import History
from crewmaster.runner.ledger import Ledger

logger = logging.getLogger("crewmaster")

T = TypeVar("T")


def _as_is(value: Any) -> Any:
    return value


@dataclass(slots=True)
class Effect:
    """Something that touches the world, and how its result goes to JSON and back."""

    kind: RecordKind
    path: str
    parent: str
    name: str = ""
    asked: Callable[[], Any] | None = None
    """What is being asked, as JSON. A stored result serves only the very same question."""
    dump: Callable[[Any], Any] = _as_is
    load: Callable[[Any], Any] = _as_is
    details: dict[str, Any] = field(default_factory=dict)
    """Goes in the record, for reports. The action may add to it."""
    repeatable: bool = True
    """If not, its start is stored before it begins."""


class Seam:
    """Replays what is stored, performs the rest, and tells the journal and the observers."""

    def __init__(
        self,
        run_id: str,
        config: ExecutionConfig,
        journal: Journal | None = None,
        stored: Sequence[Record] = (),
        observers: Sequence[Observer] = (),
    ) -> None:
        self.run_id, self.config, self.journal = run_id, config, journal
        self.ledger = Ledger(config.budget, stored)
        self.calls_in_flight = asyncio.Semaphore(config.max_concurrency)
        self.recording = journal is not None or bool(observers)
        self.previewing = False
        """Set to learn what would run: no model, tool or function is called, and nothing stored."""
        self._stored, self._history = stored, History(stored)
        self._observers = observers
        self._context = contextvars.copy_context() if observers else None
        self._notes: list[Record] = []
        self._writes: set[asyncio.Task[None]] = set()
        self._began: dict[tuple[str, str], float] = {}

    def stored(self, kind: RecordKind, path: str) -> Record | None:
        """What an earlier pass over this run left at a path."""
        return self._history.get(kind, path)

    def stored_under(self, path: str) -> list[Record]:
        """All that earlier passes left of the step at a path, and of the steps inside it."""
        inside = tuple(path + mark for mark in "/[@#")
        return [record for record in self._stored if record.path.startswith(inside)]

    async def perform(self, effect: Effect, action: Callable[[], Awaitable[T]]) -> T:
        logger.debug("%s: %s", self.run_id, effect.path)
        if not self.recording:
            return await action()
        key = digest(effect.asked()) if effect.asked else ""
        if (earlier := self.stored(effect.kind, effect.path)) and self._binds(earlier, key):
            return self._replay(effect, key, earlier)  # type: ignore[no-any-return]
        start = Record(effect.kind, effect.path, "started", effect.parent, effect.name, time.time())
        start = replace(start, key=key, data=dict(effect.details))
        if effect.repeatable:
            self._observe(start)
        else:
            await self.write(start)
        try:
            value = await action()
            stored = effect.dump(value)
        except BaseException as error:
            status, details = describe_failure(error)
            if isinstance(error, ModelCallError) and effect.kind == "model":
                details["lasting"] = True  # a protocol may go on without this answer
            self.note(
                replace(start, status=status, ended=time.time(), data=effect.details | details)
            )
            raise
        data = effect.details | {"value": stored}
        await self.write(replace(start, status="done", ended=time.time(), data=data))
        return value

    def decision(self, interrupt: Interrupt) -> dict[str, Any]:
        """The stored answer to an interrupt. Without one, the run pauses."""
        if answer := self.stored("answer", interrupt.id):
            return answer.data
        if not self.stored("interrupt", interrupt.id):
            now, data = time.time(), interrupt.model_dump(mode="json")
            self.note(
                Record("interrupt", interrupt.id, "paused", interrupt.path, started=now, data=data)
            )
        raise RunPaused(self.run_id, [interrupt])

    async def accept(self, answers: dict[str, Any]) -> None:
        """Validate all the answers, and only then store them."""
        accepted = []
        for key, answer in answers.items():
            asked, before = self.stored("interrupt", key), self.stored("answer", key)
            if asked is None:
                waiting = ", ".join(
                    each.id for each in open_interrupts(self._history.records.values())
                )
                raise InvalidAnswerError(
                    f"Run {self.run_id} has no interrupt '{key}'. Open ones: {waiting or 'none'}."
                )
            decision = Interrupt(**asked.data).decision(answer)
            if before and before.data != decision:
                raise InvalidAnswerError(f"{key} has another answer already, which stands.")
            if not before:
                accepted.append(Record("answer", key, "done", started=time.time(), data=decision))
        if accepted:
            self._history.records.update({("answer", record.path): record for record in accepted})
            await self.write(*accepted)

    def mark(
        self,
        kind: RecordKind,
        path: str,
        status: RecordStatus,
        *,
        keep: bool = True,
        **fields: Any,
    ) -> None:
        """Note that a run, an operation or a turn started or ended, with the time that it took."""
        earlier = self.stored(kind, path)
        if earlier and earlier.status in ("done", "skipped") and kind != "run":
            keep = False  # a replay must not overwrite the real timings
        now, running = time.time(), (kind, path) in self._began
        if status == "started":
            if running:
                return
            record = Record(kind, path, status, started=now, **fields)
            self._began[kind, path] = now
        elif running or status == "skipped" or fields.get("data"):
            began = self._began.pop((kind, path), now)
            record = Record(kind, path, status, started=began, ended=now, **fields)
        else:
            return  # it never started
        if keep:
            self.note(record)
        else:
            self._observe(record)

    def note(self, record: Record) -> None:
        """Store a record with the next write: nothing depends on its being there."""
        self._observe(record)
        if self.journal is not None and not self.previewing:
            self._notes.append(record)

    async def write(self, *records: Record) -> None:
        """Store records now. A cancellation does not lose them: they have been paid for."""
        for record in records:
            self.note(record)
        if self.journal is not None and self._notes:
            batch, self._notes = self._notes, []
            task = asyncio.create_task(self.journal.append(self.run_id, batch))
            self._writes.add(task)
            await asyncio.shield(task)
            self._writes.discard(task)

    def withdraw(self, errors: Iterable[BaseException]) -> None:
        """Void the effects that the run failed on, so that resuming performs them anew."""
        for error in errors if self.journal is not None else ():
            for path in blamed_effects(error):
                kind: Any = path.rpartition("#")[2].partition(".")[0]
                self._notes.append(Record(kind, path, "void", started=time.time()))

    async def drain(self) -> list[Record]:
        """Wait for writes in flight, and hand over the notes that are still unwritten."""
        await settle(list(self._writes))
        notes, self._notes = self._notes, []
        return notes

    def _binds(self, earlier: Record, key: str) -> bool:
        if earlier.status != "done":
            return bool(earlier.data.get("lasting")) and self._history.failure_stands(earlier)
        return earlier.kind != "check" or earlier.key == key  # a new answer gets a new verdict

    def _replay(self, effect: Effect, key: str, earlier: Record) -> Any:
        if key != earlier.key:
            raise RunChangedError(
                f"{effect.path} now asks something else than when it was answered, so the stored "
                "answer cannot serve. Restore what changed, or start a new run with reuse=True."
            )
        if earlier.status == "done":
            effect.details.update(earlier.data, replayed=True)
            return effect.load(earlier.data["value"])
        raise ModelCallError(earlier.data["error"])

    def _observe(self, record: Record) -> None:
        if self._context is not None:
            for observer in self._observers:
                notify(observer, self._context, self.run_id, record)


def blamed_effects(error: BaseException | None) -> list[str]:
    paths: list[str] = []
    while error is not None:
        paths += error.effects if isinstance(error, ExecutionError) else ()
        error = error.__cause__
    return paths


def describe_failure(error: BaseException) -> tuple[RecordStatus, dict[str, Any]]:
    if isinstance(error, RunPaused):
        return "paused", {}
    if not isinstance(error, Exception):
        return "cancelled", {}
    message = getattr(error, "message", None) or f"{type(error).__name__}: {error}"
    code = getattr(error, "code", None)
    details = {"error": redact(well_formed(str(message)))}
    return "failed", details | {"code": code if isinstance(code, str) else "execution"}
