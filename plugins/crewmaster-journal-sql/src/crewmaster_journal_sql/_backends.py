"""What differs between SQLite and PostgreSQL: URLs, connections, locks and clocks."""

import functools
import math
import os
import sqlite3
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from crewmaster.errors import ConfigurationError
from crewmaster.plugins import install_command, remember_secret

__all__ = ["Backend", "backend_for"]

Rows = Sequence[Mapping[str, Any]]


class Sqlite:
    begin = sa.text("BEGIN IMMEDIATE")

    def __init__(self, url: sa.URL, timeout: float) -> None:
        if url.host or url.query or url.database in (None, "", ":memory:"):
            raise ConfigurationError(
                "A SQLite journal needs a file and takes no parameters: sqlite:///relative/runs.db "
                "or sqlite:////absolute/runs.db. To keep runs in memory, use journal='memory'."
            )
        self.label = os.path.abspath(os.path.expanduser(str(url.database)))
        self._timeout = timeout
        self._inode = 0

    def engine(self) -> sa.Engine:
        Path(self.label).parent.mkdir(parents=True, exist_ok=True)
        return _engine(sa.URL.create("sqlite", database=self.label), timeout=self._timeout)

    def prepare(self, connection: sa.Connection) -> None:
        deadline = time.monotonic() + self._timeout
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

    def execute(self, connection: sa.Connection, statement: Any, rows: Rows = ({},)) -> list[Any]:
        """Run one of the constant statements that every write needs, once for each row.

        These go straight to the driver: SQLAlchemy's layers would cost more than SQLite's work.
        """
        driver = cast("sqlite3.Connection", connection.connection.driver_connection)
        sql = _sqlite_text(statement, tuple(rows[0]))
        try:
            if len(rows) == 1:
                return driver.execute(sql, rows[0]).fetchall()
            return driver.executemany(sql, rows).fetchall()
        except sqlite3.Error as error:
            raise sa.exc.DBAPIError(sql, None, error) from error

    def purge(self, connection: sa.Connection, patience: float) -> bool:
        """Empty the write-ahead log, which has old pages. False if another connection uses it."""
        wait = "PRAGMA busy_timeout = {:.0f}".format
        connection.exec_driver_sql(wait(min(patience, self._timeout) * 1000)).close()
        try:
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        finally:
            connection.exec_driver_sql(wait(self._timeout * 1000)).close()

    def is_stale(self) -> bool:
        """Whether the file was removed or replaced, so that writes would go nowhere."""
        try:
            return os.stat(self.label).st_ino != self._inode
        except OSError:
            return True

    def lock_schema(self, connection: sa.Connection) -> None:
        """A write transaction already excludes all others."""

    def now(self, connection: sa.Connection) -> float:
        return time.time()

    def is_busy(self, error: BaseException | None) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY

    def is_race(self, error: BaseException | None) -> bool:
        return False

    def advice(self, error: BaseException | None) -> str:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            return "It is damaged, or is no journal. Restore it, or move it aside to start anew."
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return "Check the disk and its free space, then resume the run."
        return "Check that the file and its folder can be written."


class Postgresql:
    begin = sa.text("BEGIN ISOLATION LEVEL READ COMMITTED")
    _SCHEMA_LOCK = int.from_bytes(b"cm.jrnl")

    def __init__(self, url: sa.URL, timeout: float) -> None:
        remember_secret(url.password)
        self.label = url.set(query={}).render_as_string(hide_password=True)
        self._url = url.set(drivername="postgresql+psycopg")
        self._timeout = timeout

    def engine(self) -> sa.Engine:
        seconds = math.ceil(self._timeout)
        defaults = {
            "connect_timeout": seconds,
            "keepalives_idle": seconds,
            "tcp_user_timeout": seconds * 1000,
            "client_encoding": "utf8",
            "fallback_application_name": "crewmaster-journal",
        }
        unset = {name: value for name, value in defaults.items() if name not in self._url.query}
        try:
            return _engine(self._url, **unset)
        except ImportError as error:
            raise ImportError(
                f"psycopg is not installed. Install it with: {install_command('postgresql')}"
            ) from error

    def prepare(self, connection: sa.Connection) -> None:
        limit = math.ceil(self._timeout * 1000)
        connection.exec_driver_sql(f"SET lock_timeout = {limit}")
        # A process that freezes within a transaction lets go of its rows before others give up.
        idle_limit = max(limit // 2, 5000)
        connection.exec_driver_sql(f"SET idle_in_transaction_session_timeout = {idle_limit}")

    def execute(self, connection: sa.Connection, statement: Any, rows: Rows = ({},)) -> list[Any]:
        result = connection.execute(statement, rows)
        return list(result) if result.returns_rows else []

    def purge(self, connection: sa.Connection, patience: float) -> bool:
        """Dead rows are left to the server's vacuum."""
        return True

    def is_stale(self) -> bool:
        return False

    def lock_schema(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({self._SCHEMA_LOCK})").close()

    def now(self, connection: sa.Connection) -> float:
        """The server's clock, so that machines need not agree on the time."""
        clock = connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())")
        return float(clock.scalar_one())

    def is_busy(self, error: BaseException | None) -> bool:
        return _state(error) == "55P03"

    def is_race(self, error: BaseException | None) -> bool:
        """A deadlock, or a row that someone else inserted first."""
        return _state(error) in ("40P01", "23505")

    def advice(self, error: BaseException | None) -> str:
        if _state(error) in ("XX001", "XX002", "42P01", "42703", "42P07"):
            return "It is damaged. Restore it from a backup."
        if _state(error) == "53100":
            return "Free some space on the server, then resume the run."
        return "Check the server and the journal's URL, then resume the run."


Backend = Sqlite | Postgresql


def backend_for(location: str, timeout: float) -> Backend:
    """Checks the URL, and touches nothing. No message repeats it: it may hold a password."""
    try:
        url = sa.make_url(location)
        kind = url.get_backend_name().lower()
        if kind == "sqlite":
            return Sqlite(url, timeout)
        stray_at = "@" in f"{url.host}{url.database}"
        if kind == "postgresql" and not stray_at:
            return Postgresql(url, timeout)
    except ConfigurationError:
        raise
    except (sa.exc.ArgumentError, ValueError):
        pass
    raise ConfigurationError(
        "The journal's URL must be sqlite:///PATH or postgresql://USER@HOST/DATABASE, with any "
        "password as USER:PASSWORD. Write an '@' in a user name or password as %40."
    )


def _engine(url: sa.URL, **connect_args: Any) -> sa.Engine:
    """Transactions are begun by hand, since the drivers cannot begin the kind that is needed."""
    return sa.create_engine(
        url,
        poolclass=sa.NullPool,
        isolation_level="AUTOCOMMIT",
        hide_parameters=True,
        connect_args=connect_args,
    )


@functools.lru_cache(maxsize=32)
def _sqlite_text(statement: sa.ClauseElement, columns: tuple[str, ...]) -> str:
    return str(statement.compile(dialect=sqlite.dialect(paramstyle="named"), column_keys=columns))


def _state(error: BaseException | None) -> str | None:
    return getattr(error, "sqlstate", None)
