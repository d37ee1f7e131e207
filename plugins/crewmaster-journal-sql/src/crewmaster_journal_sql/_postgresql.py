"""PostgreSQL's URLs, connections, locks and errors.

Nothing outlasts a transaction, neither a setting nor a lock nor a prepared statement, so a pooler
may give each transaction another connection.
"""

import math
import zlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from crewmaster.plugins import install_command, remember_secret
from crewmaster_journal_sql._engine import Rows, engine_for
from crewmaster_journal_sql._tables import RECEIPTS

__all__ = ["Postgresql"]

_SCHEMA_LOCK = int.from_bytes(b"cm.jrnl")
_SCOPE_LOCKS = int.from_bytes(b"cm.v")
_MOST_SCOPE_LOCKS = 1024  # the server has room for a few thousand locks
_RECEIPT_SECONDS = 86400
_NOW = "extract(epoch FROM clock_timestamp())"
_LEAVE_RECEIPT = f"""
    INSERT INTO {RECEIPTS.name} AS receipt VALUES (%s, %s, {_NOW} + %s)
    ON CONFLICT (writer) DO UPDATE SET number = excluded.number, expires = excluded.expires
    WHERE receipt.number < excluded.number
"""
_DROP_OLD_RECEIPTS = f"""
    DELETE FROM {RECEIPTS.name} WHERE writer IN (
        SELECT writer FROM {RECEIPTS.name} WHERE expires < {_NOW} FOR UPDATE SKIP LOCKED
    )
"""


class Postgresql:
    def __init__(self, url: sa.URL, timeout: float) -> None:
        remember_secret(url.password)
        self.label = url.set(query={}).render_as_string(hide_password=True)
        self._url = url.set(drivername="postgresql+psycopg")
        self.timeout = timeout

    def engine(self) -> sa.Engine:
        seconds = math.ceil(self.timeout)
        defaults = {
            "connect_timeout": seconds,
            "keepalives_idle": seconds,
            "tcp_user_timeout": seconds * 1000,
            "client_encoding": "utf8",
            "fallback_application_name": "crewmaster-journal",
        }
        unset = {name: value for name, value in defaults.items() if name not in self._url.query}
        try:
            return engine_for(self._url, prepare_threshold=None, **unset)
        except ImportError as error:
            raise ImportError(
                f"psycopg is not installed. Install it with: {install_command('postgresql')}"
            ) from error

    def prepare(self, connection: sa.Connection) -> None:
        """Each transaction makes its own settings."""

    def begin(self, connection: sa.Connection, *, write: bool) -> None:
        limit = math.ceil(self.timeout * 1000)
        if write:
            # A process that freezes in a transaction lets go of its rows before others give up.
            connection.exec_driver_sql(
                f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {limit}; "
                f"SET LOCAL idle_in_transaction_session_timeout = {max(limit // 2, 5000)}"
            )
        else:
            connection.exec_driver_sql(
                f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL lock_timeout = {limit}"
            )

    def begin_upgrade(self, connection: sa.Connection) -> None:
        """Begin to write. Another process's upgrade is waited for, however long it takes."""
        self.begin(connection, write=True)
        connection.exec_driver_sql(
            f"SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock({_SCHEMA_LOCK}); "
            f"SET LOCAL lock_timeout = {math.ceil(self.timeout * 1000)}"
        )

    def execute(self, connection: sa.Connection, statement: Any, rows: Rows = ({},)) -> list[Any]:
        result = connection.execute(statement, rows)
        return list(result) if result.returns_rows else []

    def insert(
        self,
        connection: sa.Connection,
        table: sa.Table,
        columns: Sequence[str],
        rows: Iterable[Sequence[Any]],
    ) -> None:
        """Insert rows in their order, holding one at a time."""
        driver: Any = connection.connection.driver_connection
        sql = f"COPY {table.name} ({','.join(columns)}) FROM STDIN"
        try:
            with driver.cursor() as cursor, cursor.copy(sql) as copy:
                for row in rows:
                    copy.write_row(row)
        except driver.Error as error:
            raise sa.exc.DBAPIError(
                sql, None, error, connection_invalidated=driver.closed
            ) from error

    def insert_missing(
        self, connection: sa.Connection, table: sa.Table, rows: Iterable[Sequence[int]]
    ) -> None:
        """Insert whole rows of numbers, unless the table has them."""
        if columns := tuple(map(list, zip(*rows, strict=True))):
            arrays = ",".join(["%s::bigint[]"] * len(columns))
            sql = f"INSERT INTO {table.name} SELECT * FROM unnest({arrays}) ON CONFLICT DO NOTHING"
            connection.exec_driver_sql(sql, [columns])

    def leave_receipt(self, connection: sa.Connection, writer: str, number: int) -> bool:
        """Note a writer's transaction. False if it has been committed before.

        An earlier attempt that the server is still at has the row locked, and is waited for.
        """
        if number == 1:
            connection.exec_driver_sql(_DROP_OLD_RECEIPTS)
        receipt = (writer, number, _RECEIPT_SECONDS + 2 * self.timeout)
        return connection.exec_driver_sql(_LEAVE_RECEIPT, receipt).rowcount > 0

    def purge(self, connection: sa.Connection, patience: float) -> bool:
        """Dead rows are left to the server's vacuum."""
        return True

    def is_stale(self) -> bool:
        return False

    def lock_scopes(self, connection: sa.Connection, scopes: Collection[str]) -> None:
        """Keep other writers from these scopes' values, until the transaction ends."""
        locks = sorted({zlib.crc32(scope.encode()) % _MOST_SCOPE_LOCKS for scope in scopes})
        take = f"SELECT pg_advisory_xact_lock({_SCOPE_LOCKS}, n) FROM unnest(%s::int[]) AS n"
        connection.exec_driver_sql(take, [(locks,)]).close()

    def now(self, connection: sa.Connection) -> float:
        """The server's clock, so that machines need not agree on the time."""
        clock = connection.exec_driver_sql(f"SELECT {_NOW}")
        return float(clock.scalar_one())

    def is_busy(self, error: BaseException | None) -> bool:
        return _state(error) == "55P03"

    def may_be_away(self, error: Exception) -> bool:
        """Whether a failure to connect could be a restart of the server."""
        if not isinstance(error, sa.exc.DBAPIError):
            return False
        return error.connection_invalidated or _state(error.orig) is None

    def is_race(self, error: BaseException | None) -> bool:
        """A deadlock, or a row that someone else inserted first."""
        return _state(error) in ("40P01", "23505")

    def advice(self, error: BaseException | None) -> str:
        if _state(error) in ("XX001", "XX002", "42P01", "42703", "42P07"):
            return "It is damaged. Restore it from a backup."
        if _state(error) == "53100":
            return "Free some space on the server, then resume the run."
        return "Check the server and the journal's URL, then resume the run."


def _state(error: BaseException | None) -> str | None:
    return getattr(error, "sqlstate", None)
