"""The tables, and the steps that bring a database to their current version."""

from collections.abc import Callable

import sqlalchemy as sa

from crewmaster.errors import BlockStoreError

__all__ = ["MOVES", "VERSIONS", "pending", "upgrade"]

_TABLES = sa.MetaData()
_SCHEMA = sa.Table(
    "crewmaster_blocks_schema", _TABLES, sa.Column("version", sa.Integer, nullable=False)
)
VERSIONS = sa.Table(
    "crewmaster_blocks_versions",
    _TABLES,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
)
MOVES = sa.Table(
    "crewmaster_blocks_label_moves",
    _TABLES,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("label", sa.Text, primary_key=True),
    sa.Column("move", sa.Integer, primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
)
"""A label is where its last move left it. A roll-back removes that move."""

MIGRATIONS: list[Callable[[sa.Connection], object]] = []
"""Steps from version 1 onwards, one for each later version."""


def pending(connection: sa.Connection) -> list[Callable[[sa.Connection], object]] | None:
    """The migrations that the database needs, or None if it has no tables yet."""
    if not sa.inspect(connection).has_table(_SCHEMA.name):
        return None
    stored: int = connection.scalar(_SCHEMA.select()) or 0
    if stored not in range(1, len(MIGRATIONS) + 2):
        raise BlockStoreError(
            f"its schema is version {stored}, and this release reads up to {len(MIGRATIONS) + 1}. "
            "Upgrade crewmaster-blocks-sql"
        )
    return MIGRATIONS[stored - 1 :]


def upgrade(connection: sa.Connection) -> None:
    """Call it in a transaction that excludes other writers."""
    steps, newest = pending(connection), {"version": len(MIGRATIONS) + 1}
    if steps is None:
        _TABLES.create_all(connection, checkfirst=False)
        connection.execute(_SCHEMA.insert(), newest)
    elif steps:
        for step in steps:
            step(connection)
        connection.execute(_SCHEMA.update(), newest)
