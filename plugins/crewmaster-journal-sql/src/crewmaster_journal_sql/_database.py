"""One connection: opened when needed, reopened when lost, with failures put in plain words."""

import contextlib
import itertools
import math
import time
import uuid
from collections.abc import Callable
from typing import TypeVar

import sqlalchemy as sa

from crewmaster.errors import JournalError
from crewmaster_journal_sql import _schema
from crewmaster_journal_sql._backends import Backend

__all__ = ["Database", "RejectedError", "UnconfirmedError"]

T = TypeVar("T")
_ATTEMPTS = 8
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
_COMMIT = sa.text("COMMIT")


class RejectedError(JournalError):
    """The database is there and undid this transaction. A smaller one may succeed."""


class UnconfirmedError(JournalError):
    """The connection was lost during a commit, and the server did not come back to say more."""


class _UnreachableError(JournalError):
    """There is no connection to a server that has answered before."""


class Database:
    """Used by one thread at a time."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._connection: sa.Connection | None = None
        self._has_connected = False
        self._writer, self._numbers = uuid.uuid4().hex, itertools.count(1)

    def read(self, query: Callable[[sa.Connection], T], asked: float) -> T:
        """Run a query against one state of the database."""

        def attempt(connection: sa.Connection) -> T:
            self.backend.begin(connection, write=False)
            result = query(connection)
            self.backend.execute(connection, _COMMIT)
            return result

        return self._retry(attempt, "read", asked)

    def write(self, change: Callable[[sa.Connection], T], asked: float) -> T:
        """Make a change in a transaction, once, however often the connection is lost.

        Each transaction leaves a receipt, by which a repetition learns that a commit whose answer
        was lost had landed.
        """
        number = next(self._numbers)
        unconfirmed: list[T] = []

        def attempt(connection: sa.Connection) -> T:
            self.backend.begin(connection, write=True)
            if self.backend.leave_receipt(connection, self._writer, number):
                unconfirmed.clear()
                unconfirmed.append(change(connection))
            try:
                self.backend.execute(connection, _COMMIT)
            except sa.exc.DBAPIError as error:
                if not error.connection_invalidated:
                    unconfirmed.clear()
                raise
            return unconfirmed[0]

        try:
            return self._retry(attempt, "write to", asked)
        except JournalError as error:
            if not unconfirmed:
                raise
            message = f"{error.message} It is unknown whether this last write was stored."
            raise UnconfirmedError(message) from error.__cause__

    def purge(self, patience: float) -> bool:
        """Try to rid the files of what was deleted, and say whether that worked."""
        try:
            return self._retry(lambda db: self.backend.purge(db, patience), "purge", -math.inf)
        except JournalError:
            return False

    def close(self) -> None:
        """Also undoes an unfinished transaction."""
        connection, self._connection = self._connection, None
        if connection is not None:
            with contextlib.suppress(sa.exc.SQLAlchemyError):
                connection.invalidate()
                connection.close()

    def _retry(self, attempt: Callable[[sa.Connection], T], verb: str, asked: float) -> T:
        """Repeat an attempt that lost a race, or its server until `timeout` after it was asked."""
        deadline, pause, races = asked + self.backend.timeout, 0.0, 0
        while True:
            try:
                return attempt(self._connect())
            except _UnreachableError:
                if time.monotonic() >= deadline:
                    raise
            except sa.exc.DBAPIError as error:
                self.close()
                if error.connection_invalidated:  # one that went stale gets a try, however late
                    again = not pause or time.monotonic() < deadline
                else:
                    races += 1
                    again = self.backend.is_race(error.orig) and races < _ATTEMPTS
                if not again:
                    raise self._failure(error, verb) from error.orig
                if not error.connection_invalidated:
                    continue
            except BaseException:
                self.close()
                raise
            time.sleep(pause)
            pause = min(2 * pause or _FIRST_PAUSE, _LONGEST_PAUSE)

    def _connect(self) -> sa.Connection:
        if self._connection is not None and not self.backend.is_stale():
            return self._connection
        self.close()
        try:
            connection = self._connection = self.backend.engine().connect()
            self.backend.prepare(connection)
            if not _schema.is_current(connection):
                self.backend.begin_upgrade(connection)
                _schema.upgrade(connection, self.backend)
                self.backend.execute(connection, _COMMIT)
                self.backend.purge(connection, 0)
        except Exception as error:
            self.close()
            cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
            reason = cause if isinstance(cause, JournalError | ImportError) else self._why(cause)
            is_away = self._has_connected and self.backend.may_be_away(error)
            kind = _UnreachableError if is_away else JournalError
            raise kind(f"Cannot open the journal {self.backend.label}: {reason}") from cause
        self._has_connected = True
        return connection

    def _failure(self, error: sa.exc.DBAPIError, verb: str) -> JournalError:
        message = f"Cannot {verb} the journal {self.backend.label}: {self._why(error.orig)}"
        if error.connection_invalidated or self.backend.is_busy(error.orig):
            return JournalError(message)
        return RejectedError(message)

    def _why(self, cause: BaseException | None) -> str:
        advice = self.backend.advice(cause)
        if self.backend.is_busy(cause):
            advice = "Another process keeps it locked. End that process, or raise `timeout`."
        first_line = str(cause).strip().partition("\n")[0].rstrip(".")
        return f"{first_line}. {advice}"
