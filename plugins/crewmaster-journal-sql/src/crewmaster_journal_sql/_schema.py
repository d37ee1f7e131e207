"""The tables, and the steps that bring a database to their current version."""

from collections.abc import Callable

import sqlalchemy as sa

from crewmaster.errors import JournalError

__all__ = ["DOCUMENTS", "RECORDS", "RUNS", "is_current", "upgrade"]

_TABLES = sa.MetaData()
_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_BYTEWISE = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

_VERSION = sa.Table(
    "crewmaster_journal_schema", _TABLES, sa.Column("version", sa.Integer, nullable=False)
)
RUNS = sa.Table(
    "crewmaster_journal_runs",
    _TABLES,
    sa.Column("id", _SERIAL, primary_key=True),
    sa.Column("run_id", _BYTEWISE, nullable=False, unique=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("scope", _BYTEWISE, nullable=False, index=True),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("updated", sa.Double, nullable=False),
    sa.Column("holder", sa.Text, nullable=False),
    sa.Column("expires", sa.Double, nullable=False),
)
RECORDS = sa.Table(
    "crewmaster_journal_records",
    _TABLES,
    sa.Column("id", _SERIAL, primary_key=True),
    sa.Column("run_id", _BYTEWISE, nullable=False),
    sa.Column("path", _BYTEWISE, nullable=False),
    sa.Column("slot", _BYTEWISE),
    sa.Column("key", _BYTEWISE, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Index("crewmaster_journal_records_path", "run_id", "path"),
    sa.Index(
        "crewmaster_journal_records_slot",
        "slot",
        "id",
        sqlite_where=sa.text("slot IS NOT NULL"),
        postgresql_where=sa.text("slot IS NOT NULL"),
    ),
)
DOCUMENTS = sa.Table(
    "crewmaster_journal_documents",
    _TABLES,
    sa.Column("scope", _BYTEWISE, primary_key=True),
    sa.Column("name", _BYTEWISE, primary_key=True),
    sa.Column("version", sa.BigInteger, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
)

MIGRATIONS: list[Callable[[sa.Connection], object]] = []
"""The first takes version 1 to 2, and so on. A new database is made from the tables above."""


def is_current(connection: sa.Connection) -> bool:
    return _stored_version(connection) == _newest()


def upgrade(connection: sa.Connection) -> None:
    """Create or migrate the tables. The caller keeps other processes out, and commits."""
    version = _stored_version(connection)
    if version is None:
        _TABLES.create_all(connection, checkfirst=False)
        connection.execute(_VERSION.insert().values(version=_newest()))
        return
    for migrate in MIGRATIONS[version - 1 :]:
        migrate(connection)
    connection.execute(_VERSION.update().values(version=_newest()))


def _newest() -> int:
    return len(MIGRATIONS) + 1


def _stored_version(connection: sa.Connection) -> int | None:
    if not sa.inspect(connection).has_table(_VERSION.name):
        return None
    version = connection.scalar(sa.select(_VERSION.c.version))
    if not isinstance(version, int) or version < 1:
        raise JournalError("it is damaged: its schema has no version. Restore it from a backup.")
    if version > _newest():
        raise JournalError(
            f"its schema is version {version}, newer than this release's {_newest()}. "
            "Upgrade crewmaster-journal-sql."
        )
    return version
