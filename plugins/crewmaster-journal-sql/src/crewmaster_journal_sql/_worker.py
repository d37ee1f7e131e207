"""The thread that does a journal's work, in the order in which it was asked for."""

import asyncio
import atexit
import contextlib
import logging
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from crewmaster.errors import JournalError
from crewmaster_journal_sql import _reads
from crewmaster_journal_sql._batch import Batch
from crewmaster_journal_sql._claims import Claim, Claims
from crewmaster_journal_sql._database import Database, RejectedError, UnconfirmedError

__all__ = ["Job", "Worker"]

logger = logging.getLogger("crewmaster.journal")

_MOST_JOBS = 1000
_IDLE_SECONDS = 30
_EXIT_SECONDS = 5
_PURGE_SECONDS = 0.25  # an erasure's wait for other connections, which holds up all writers


@dataclass(slots=True)
class Job:
    """A write, a read, a lookup for reuse, or none of them: a request to close the connection."""

    write: Callable[[Batch], Any] | None = None
    read: Callable[[sa.Connection], Any] | None = None
    lookup: _reads.Lookup | None = None
    run_ids: Collection[str] = ()
    gives_up: Claim | bool = False
    """The claim that ends even if the write fails. True means whichever the run has."""
    asked: float = field(default_factory=time.monotonic)
    """When its wait for a server that is away began."""
    future: asyncio.Future[Any] | None = None
    result: Any = None
    error: JournalError | None = None


class Worker:
    """Its thread lives while there is work or a claim to renew, and a short while longer."""

    def __init__(self, database: Database, lease: float) -> None:
        self._database, self._claims = database, Claims(lease)
        self._queue: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._running = False
        self._idle = threading.Event()
        self._pid = os.getpid()
        self._renew_at = 0.0
        self._is_purged = True

    def submit(self, job: Job) -> asyncio.Future[Any]:
        """Queue a job. Cancelling the future does not withdraw it."""
        job.future = asyncio.get_running_loop().create_future()
        with self._lock:
            if not self._running:
                threading.Thread(target=self._serve, name="crewmaster-journal", daemon=True).start()
                self._running = True
                atexit.register(self._finish)
            self._idle.clear()
            self._queue.put(job)
        return job.future

    async def aclose(self) -> None:
        if self._running:
            await self.submit(Job())

    def _finish(self) -> None:
        """At exit, let the writes of cancelled callers land."""
        if os.getpid() == self._pid:  # a fork inherits this handler, but not the thread
            self._idle.wait(_EXIT_SECONDS)

    def _serve(self) -> None:
        while True:
            jobs = self._take()
            if writes := [job for job in jobs if job.write]:
                self._write(writes)
            self._tend()
            if lookups := [job for job in jobs if job.lookup]:
                self._recall(lookups)
            for job in jobs:
                if job.read:
                    self._read(job)
            closing = any(not (job.write or job.read or job.lookup) for job in jobs)
            resting = (closing or not jobs) and not self._claims.tended
            if closing or resting:
                self._is_purged = self._is_purged or self._database.purge(0)
                self._database.close()
            with self._lock:
                _deliver(jobs)
                if self._queue.empty():
                    self._idle.set()
                    if resting:
                        self._running = False
                        atexit.unregister(self._finish)
                        return

    def _take(self) -> list[Job]:
        """Everything that waits, or nothing when it is time to renew claims or to rest."""
        patience = self._renew_at - time.monotonic() if self._claims.tended else _IDLE_SECONDS
        jobs = []
        with contextlib.suppress(queue.Empty):
            jobs.append(self._queue.get(timeout=max(patience, 0)))
            while len(jobs) < _MOST_JOBS and not self._queue.empty():
                jobs.append(self._queue.get())
        if not self._claims.tended:
            self._renew_at = time.monotonic() + self._claims.lease / 3
        return jobs

    def _write(self, jobs: list[Job]) -> None:
        try:
            batch = self._database.write(lambda db: self._apply(db, jobs), jobs[-1].asked)
        except Exception as error:
            if len(jobs) > 1 and (
                isinstance(error, RejectedError) or not isinstance(error, JournalError)
            ):
                self._write(jobs[: len(jobs) // 2])  # halving finds the write that is to blame
                self._write(jobs[len(jobs) // 2 :])
            else:
                self._fail(jobs, error)
            return
        self._claims.held = batch.held
        for run_id, ours in batch.tended():
            (self._claims.tended.add if ours else self._claims.tended.discard)(run_id)
        if batch.erased or batch.removed_data:
            self._purge(batch.erased)

    def _purge(self, is_erasure: bool) -> None:
        """Deleting a run does not wait, since pruning deletes thousands."""
        self._is_purged = self._database.purge(_PURGE_SECONDS if is_erasure else 0)
        if not self._is_purged:
            logger.log(
                logging.WARNING if is_erasure else logging.INFO,
                "Removed text may still be in %s and its write-ahead log, which could not be "
                "emptied. Erase again when no other connection is reading.",
                self._database.backend.label,
            )

    def _apply(self, connection: sa.Connection, jobs: list[Job]) -> Batch:
        batch = Batch(connection, self._database.backend, self._claims)
        batch.lock(run_id for job in jobs for run_id in job.run_ids)
        for job in jobs:
            assert job.write
            try:
                job.result, job.error = job.write(batch), None
            except JournalError as error:
                job.error = error
        batch.flush()
        return batch

    def _fail(self, jobs: list[Job], error: Exception) -> None:
        for job in jobs:
            job.error = self._explain(error)
            for run_id in job.run_ids:
                if job.gives_up in (True, self._claims.held.get(run_id)):
                    self._claims.held.pop(run_id, None)
                    self._renew_at = 0.0
                if isinstance(error, UnconfirmedError):  # an opening may have left its claim
                    self._claims.tended.add(run_id)
                    self._renew_at = 0.0

    def _tend(self) -> None:
        if self._claims.tended and time.monotonic() >= self._renew_at:
            run_ids = list(self._claims.tended)
            # It does not wait for a server that is away: the next renewal will come.
            renewal = Job(lambda batch: batch.tend(run_ids), run_ids=run_ids, asked=-math.inf)
            self._write([renewal])
            self._renew_at = time.monotonic() + self._claims.lease / 3
            if renewal.error:
                logger.info("Claims were not renewed. %s", renewal.error)

    def _read(self, job: Job) -> None:
        assert job.read
        try:
            job.result = self._database.read(job.read, job.asked)
        except Exception as error:
            job.error = self._explain(error)

    def _recall(self, jobs: list[Job]) -> None:
        lookups = [job.lookup for job in jobs if job.lookup]
        outcomes: Sequence[object]
        try:
            outcomes = self._database.read(lambda db: _reads.recall(db, lookups), jobs[-1].asked)
        except Exception as error:
            outcomes = [error] * len(jobs)
        for job, outcome in zip(jobs, outcomes, strict=True):
            if isinstance(outcome, Exception):
                job.error = self._explain(outcome)
            else:
                job.result = outcome

    def _explain(self, error: Exception) -> JournalError:
        """A new error for each caller, since raising one changes it."""
        if isinstance(error, JournalError):
            explained = JournalError(error.message)
            explained.__cause__ = error.__cause__
        else:
            explained = JournalError(
                f"The journal {self._database.backend.label} failed: {error!r}"
            )
            explained.__cause__ = error
        return explained


def _deliver(jobs: list[Job]) -> None:
    """Wake each loop once."""
    by_loop: dict[asyncio.AbstractEventLoop, list[Job]] = {}
    for job in jobs:
        assert job.future
        by_loop.setdefault(job.future.get_loop(), []).append(job)
    for loop, finished in by_loop.items():
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(_settle, finished)


def _settle(jobs: list[Job]) -> None:
    for job in jobs:
        assert job.future
        if job.future.cancelled():
            if job.error and job.write:
                logger.warning("A write failed after its caller was cancelled. %s", job.error)
        elif job.error:
            job.future.set_exception(job.error)
        else:
            job.future.set_result(job.result)
