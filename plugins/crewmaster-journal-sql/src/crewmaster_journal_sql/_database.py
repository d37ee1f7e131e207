"""One connection: opened when needed, reopened when lost, with failures put in plain words."""

import contextlib
from collections.abc import Callable
from typing import TypeVar

import sqlalchemy as sa

from crewmaster.errors import JournalError
from crewmaster_journal_sql import _schema
from crewmaster_journal_sql._backends import Backend

__all__ = ["Database", "RejectedError", "UnconfirmedError"]

T = TypeVar("T")
_ATTEMPTS = 8
_COMMIT = sa.text("COMMIT")


class RejectedError(JournalError):
    """The database is there and undid this transaction. A smaller one may succeed."""


class UnconfirmedError(JournalError):
    """The connection was lost during a commit."""


class Database:
    """Used by one thread at a time."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._connection: sa.Connection | None = None

    def run(self, work: Callable[[sa.Connection], T], *, write: bool) -> T:
        """Do the work, in a transaction if it writes. It is repeated only if certainly undone."""
        attempt = 0
        while True:
            attempt += 1
            connection, committing = self._connect(), False
            try:
                if not write:
                    return work(connection)
                self.backend.execute(connection, self.backend.begin)
                result = work(connection)
                committing = True
                self.backend.execute(connection, _COMMIT)
                return result
            except sa.exc.DBAPIError as error:
                self.close()
                lost = error.connection_invalidated
                again = (lost and not committing) or self.backend.is_race(error.orig)
                if not again or attempt == _ATTEMPTS:
                    raise self._failure(error, write, committing) from error.orig
            except BaseException:
                self.close()
                raise

    def purge(self, patience: float) -> bool:
        """Try to rid the files of what was deleted, and say whether that worked."""
        try:
            return self.run(
                lambda connection: self.backend.purge(connection, patience), write=False
            )
        except JournalError:
            return False

    def close(self) -> None:
        """Also undoes an unfinished transaction."""
        connection, self._connection = self._connection, None
        if connection is not None:
            with contextlib.suppress(sa.exc.SQLAlchemyError):
                connection.invalidate()
                connection.close()

    def _connect(self) -> sa.Connection:
        if self._connection is not None and not self.backend.is_stale():
            return self._connection
        self.close()
        try:
            connection = self._connection = self.backend.engine().connect()
            self.backend.prepare(connection)
            if not _schema.is_current(connection):
                self.backend.execute(connection, self.backend.begin)
                self.backend.lock_schema(connection)
                _schema.upgrade(connection)
                self.backend.execute(connection, _COMMIT)
        except Exception as error:
            self.close()
            cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
            reason = cause if isinstance(cause, JournalError | ImportError) else self._why(cause)
            raise JournalError(f"Cannot open the journal {self.backend.label}: {reason}") from cause
        return connection

    def _failure(self, error: sa.exc.DBAPIError, write: bool, committing: bool) -> JournalError:
        verb = "write to" if write else "read"
        message = f"Cannot {verb} the journal {self.backend.label}: {self._why(error.orig)}"
        if error.connection_invalidated and committing:
            return UnconfirmedError(f"{message} It is unknown whether this last write was stored.")
        if error.connection_invalidated or self.backend.is_busy(error.orig):
            return JournalError(message)
        return RejectedError(message)

    def _why(self, cause: BaseException | None) -> str:
        advice = self.backend.advice(cause)
        if self.backend.is_busy(cause):
            advice = "Another process keeps it locked. End that process, or raise `timeout`."
        first_line = str(cause).strip().partition("\n")[0].rstrip(".")
        return f"{first_line}. {advice}"
