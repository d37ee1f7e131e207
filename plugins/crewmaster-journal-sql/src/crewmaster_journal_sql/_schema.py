"""The format's version, and the steps that bring a database to the current one."""

from collections.abc import Callable

import sqlalchemy as sa

from crewmaster.errors import JournalError
from crewmaster_journal_sql._backends import Backend
from crewmaster_journal_sql._format_1 import upgrade_format_1
from crewmaster_journal_sql._tables import TABLES, VERSION

__all__ = ["is_current", "upgrade"]

MIGRATIONS: list[Callable[[sa.Connection, Backend], object]] = [upgrade_format_1]
"""The first takes version 1 to 2, and so on. A new database is made from today's tables."""


def is_current(connection: sa.Connection) -> bool:
    return _stored_version(connection) == _newest()


def upgrade(connection: sa.Connection, backend: Backend) -> None:
    """Create or migrate the tables. The caller keeps other processes out, and commits."""
    version = _stored_version(connection)
    if version is None:
        TABLES.create_all(connection, checkfirst=False)
        connection.execute(VERSION.insert().values(version=_newest()))
        return
    for migrate in MIGRATIONS[version - 1 :]:
        migrate(connection, backend)
    connection.execute(VERSION.update().values(version=_newest()))


def _newest() -> int:
    return len(MIGRATIONS) + 1


def _stored_version(connection: sa.Connection) -> int | None:
    if not sa.inspect(connection).has_table(VERSION.name):
        return None
    version = connection.scalar(sa.select(VERSION.c.version))
    if not isinstance(version, int) or version < 1:
        raise JournalError("it is damaged: its schema has no version. Restore it from a backup.")
    if version > _newest():
        raise JournalError(
            f"its schema is version {version}, newer than this release's {_newest()}. "
            "Upgrade crewmaster-journal-sql."
        )
    return version
