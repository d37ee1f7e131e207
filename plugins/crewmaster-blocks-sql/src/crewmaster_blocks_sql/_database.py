"""Connections and transactions. Any failure of the database leaves here as `BlockStoreError`."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from crewmaster.errors import BlockStoreError, ConfigurationError
from crewmaster.plugins import install_command, remember_secret
from crewmaster_blocks_sql import _schema

__all__ = ["Database", "parse_url"]

_WRITE_LOCK = int.from_bytes(b"cm.blks")


def parse_url(location: str) -> sa.URL:
    """The refusal does not repeat the URL, which may hold a password."""
    try:
        url = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("unreadable")
    kind, path = url.get_backend_name().lower(), url.database or ":memory:"
    if kind == "sqlite" and path != ":memory:" and not url.host and set(url.query) <= {"label"}:
        return url.set(drivername="sqlite", database=os.path.abspath(os.path.expanduser(path)))
    if kind in ("postgresql", "postgres") and "@" not in f"{url.host}{url.database}":
        remember_secret(url.password)
        return url.set(drivername="postgresql")
    raise ConfigurationError(
        "A SQL block store is sqlite:///PATH or postgresql://USER@HOST/DATABASE, with any "
        "password as USER:PASSWORD, and ?label=NAME if wanted. Write an '@' in a user name or "
        "password as %40."
    )


class Database:
    def __init__(self, url: sa.URL, timeout: float) -> None:
        self._url, self._timeout = url, timeout
        self._file = Path(str(url.database)) if url.drivername == "sqlite" else None
        self.location = str(self._file or url.set(query={}).render_as_string(hide_password=True))
        self._lock = threading.Lock()
        self._engines: dict[int, sa.Engine] = {}  # by process: a fork must not share connections

    @contextmanager
    def reading(self) -> Iterator[sa.Connection | None]:
        """Yields None for a database to which nothing was ever pushed."""
        with self._reported():
            if self._file and not self._file.exists():
                raise BlockStoreError("there is no such file. Check the path, or push a block")
            with self._engine().connect() as connection:
                steps = _schema.pending(connection)
                if steps:
                    self._begin(connection)
                    connection.commit()
                yield None if steps is None else connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._reported():
            if self._file:
                self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._engine().connect() as connection:
                self._begin(connection)
                yield connection
                connection.commit()

    def close(self) -> None:
        if engine := self._engines.get(os.getpid()):
            engine.dispose()

    def _begin(self, connection: sa.Connection) -> None:
        """Wait for the other writers, then bring the schema up to date."""
        if self._file:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            limit = math.ceil(self._timeout * 1000)
            connection.exec_driver_sql(f"SET LOCAL lock_timeout = {limit}")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})").close()
        _schema.upgrade(connection)

    def _engine(self) -> sa.Engine:
        with self._lock:
            if os.getpid() not in self._engines:
                self._engines[os.getpid()] = self._create_engine()
            return self._engines[os.getpid()]

    def _create_engine(self) -> sa.Engine:
        if self._file:
            arguments = {"timeout": self._timeout}
            return sa.create_engine(self._url, poolclass=sa.NullPool, connect_args=arguments)
        seconds = math.ceil(self._timeout)
        query = {
            "connect_timeout": str(seconds),
            "keepalives_idle": str(seconds),
            "tcp_user_timeout": str(seconds * 1000),
            "client_encoding": "utf8",
            **self._url.query,
        }
        url = self._url.set(drivername="postgresql+psycopg", query=query)
        try:
            return sa.create_engine(
                url,
                pool_pre_ping=True,
                isolation_level="READ COMMITTED",
                connect_args={"prepare_threshold": None},  # a pooler would lose the statements
            )
        except ImportError:
            fix = install_command("postgresql")
            raise BlockStoreError(f"psycopg is not installed. Install it with: {fix}") from None

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.SQLAlchemyError, OSError, BlockStoreError) as error:
            cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
            reason = str(cause).strip().partition("\n")[0]
            if not isinstance(error, BlockStoreError):
                reason = f"{reason.rstrip('.')}. Check the database and its URL."
            raise BlockStoreError(
                f"Cannot use the block store {self.location}: {reason}"
            ) from cause
