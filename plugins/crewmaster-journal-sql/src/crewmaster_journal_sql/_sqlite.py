"""SQLite's URLs, connections, locks and errors."""

import functools
import os
import sqlite3
import time
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from crewmaster.errors import ConfigurationError
from crewmaster_journal_sql._engine import Rows, engine_for

__all__ = ["Sqlite"]

_BEGIN_READ, _BEGIN_WRITE = sa.text("BEGIN"), sa.text("BEGIN IMMEDIATE")


class Sqlite:
    def __init__(self, url: sa.URL, timeout: float) -> None:
        if url.host or url.query or url.database in (None, "", ":memory:"):
            raise ConfigurationError(
                "A SQLite journal needs a file and takes no parameters: sqlite:///relative/runs.db "
                "or sqlite:////absolute/runs.db. To keep runs in memory, use journal='memory'."
            )
        self.label = os.path.abspath(os.path.expanduser(str(url.database)))
        self.timeout = timeout
        self._inode = 0

    def engine(self) -> sa.Engine:
        Path(self.label).parent.mkdir(parents=True, exist_ok=True)
        return engine_for(sa.URL.create("sqlite", database=self.label), timeout=self.timeout)

    def prepare(self, connection: sa.Connection) -> None:
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
                break
            except sa.exc.OperationalError as error:
                # SQLite does not wait for this one lock, which new processes race for.
                if not self.is_busy(error.orig) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        connection.exec_driver_sql("PRAGMA synchronous = FULL")
        connection.exec_driver_sql("PRAGMA secure_delete = ON").close()
        self._inode = os.stat(self.label).st_ino

    def begin(self, connection: sa.Connection, *, write: bool) -> None:
        self.execute(connection, _BEGIN_WRITE if write else _BEGIN_READ)

    def begin_upgrade(self, connection: sa.Connection) -> None:
        """Begin to write. Another process's upgrade is waited for as long as it makes progress."""
        log = Path(f"{self.label}-wal")
        while True:
            written = log.stat().st_mtime_ns
            try:
                return self.begin(connection, write=True)
            except sa.exc.DBAPIError as error:
                if not self.is_busy(error.orig) or log.stat().st_mtime_ns == written:
                    raise

    def execute(self, connection: sa.Connection, statement: Any, rows: Rows = ({},)) -> list[Any]:
        """Run one of the constant statements that every write needs, once for each row."""
        return _run(connection, _sqlite_text(statement, tuple(rows[0])), rows, many=len(rows) > 1)

    def insert(
        self,
        connection: sa.Connection,
        table: sa.Table,
        columns: Sequence[str],
        rows: Iterable[Sequence[Any]],
    ) -> None:
        """Insert rows in their order, holding one at a time."""
        places = ",".join("?" * len(columns))
        sql = f"INSERT INTO {table.name} ({','.join(columns)}) VALUES ({places})"
        _run(connection, sql, rows, many=True)

    def insert_missing(
        self, connection: sa.Connection, table: sa.Table, rows: Iterable[Sequence[int]]
    ) -> None:
        """Insert whole rows of numbers, unless the table has them."""
        sql = f"INSERT OR IGNORE INTO {table.name} VALUES ({','.join('?' * len(table.c))})"
        _run(connection, sql, rows, many=True)

    def leave_receipt(self, connection: sa.Connection, writer: str, number: int) -> bool:
        """A file needs none: the outcome of a commit is always known."""
        return True

    def purge(self, connection: sa.Connection, patience: float) -> bool:
        """Empty the write-ahead log, which has old pages. False if another connection uses it."""
        wait = "PRAGMA busy_timeout = {:.0f}".format
        connection.exec_driver_sql(wait(min(patience, self.timeout) * 1000)).close()
        try:
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        finally:
            connection.exec_driver_sql(wait(self.timeout * 1000)).close()

    def is_stale(self) -> bool:
        """Whether the file was removed or replaced, so that writes would go nowhere."""
        try:
            return os.stat(self.label).st_ino != self._inode
        except OSError:
            return True

    def lock_scopes(self, connection: sa.Connection, scopes: Collection[str]) -> None:
        """A write transaction already excludes all others."""

    def now(self, connection: sa.Connection) -> float:
        return time.time()

    def is_busy(self, error: BaseException | None) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY

    def may_be_away(self, error: Exception) -> bool:
        return False

    def is_race(self, error: BaseException | None) -> bool:
        return False

    def advice(self, error: BaseException | None) -> str:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            return "It is damaged, or is no journal. Restore it, or move it aside to start anew."
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return "Check the disk and its free space, then resume the run."
        return "Check that the file and its folder can be written."


@functools.lru_cache(maxsize=32)
def _sqlite_text(statement: sa.ClauseElement, columns: tuple[str, ...]) -> str:
    return str(statement.compile(dialect=sqlite.dialect(paramstyle="named"), column_keys=columns))


def _run(connection: sa.Connection, sql: str, rows: Iterable[Any], *, many: bool) -> list[Any]:
    """Go straight to the driver: SQLAlchemy's layers would cost more than SQLite's work."""
    driver = cast("sqlite3.Connection", connection.connection.driver_connection)
    try:
        return (driver.executemany(sql, rows) if many else driver.execute(sql, *rows)).fetchall()
    except sqlite3.Error as error:
        raise sa.exc.DBAPIError(sql, None, error) from error
