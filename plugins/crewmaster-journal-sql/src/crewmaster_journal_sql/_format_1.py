"""Upgrades format 1, which kept each record and document whole, as JSON text.

It all happens in the caller's transaction, so a process that is killed leaves format 1 as it was.
"""

import json
import logging
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from crewmaster.errors import JournalError
from crewmaster.execution.journal import Record
from crewmaster_journal_sql._backends import Backend
from crewmaster_journal_sql._claims import has_died
from crewmaster_journal_sql._contents import ContentWriter
from crewmaster_journal_sql._encoding import (
    PackedRecords,
    RecordRow,
    pack_records,
    reuse_key,
    unescape,
)
from crewmaster_journal_sql._packing import Piece, Pieces, pack
from crewmaster_journal_sql._tables import DOCUMENTS, LINKS, RECEIPTS, RECORDS, RUNS, TABLES, VALUES

__all__ = ["upgrade_format_1"]

logger = logging.getLogger("crewmaster.journal")

_OLD_RECORDS = sa.table(
    f"{RECORDS.name}_1", *map(sa.column, ("id", "run_id", "path", "slot", "key", "body"))
)
_OLD_DOCUMENTS = sa.table(
    f"{DOCUMENTS.name}_1", *map(sa.column, ("scope", "name", "version", "body"))
)
_PAGE_ROWS = 500
_PAGE_CHARACTERS = 2**22
_UNREADABLE = (TypeError, ValueError, AttributeError, RecursionError, JournalError)


def upgrade_format_1(connection: sa.Connection, backend: Backend) -> None:
    """Copy records and documents into new tables, a few megabytes at a time."""
    for table, old in ((RECORDS, _OLD_RECORDS), (DOCUMENTS, _OLD_DOCUMENTS)):
        connection.exec_driver_sql(f"ALTER TABLE {table.name} RENAME TO {old.name}")
    _refuse_runs_in_progress(connection, backend)
    logger.info("Upgrading the journal %s to format 2.", backend.label)
    for index in ("path", "slot"):
        connection.exec_driver_sql(f"DROP INDEX {RECORDS.name}_{index}")
    TABLES.create_all(connection, [RECORDS, DOCUMENTS, VALUES, LINKS, RECEIPTS], checkfirst=False)
    writer = ContentWriter(connection, backend)
    _copy_records(connection, writer)
    _copy_documents(connection, writer)
    for old in (_OLD_RECORDS, _OLD_DOCUMENTS):
        connection.exec_driver_sql(f"DROP TABLE {old.name}")


def _refuse_runs_in_progress(connection: sa.Connection, backend: Backend) -> None:
    """An older release could not store the calls that it has in flight."""
    claimed = RUNS.select().where(RUNS.c.holder != "", RUNS.c.expires > backend.now(connection))
    for run in connection.execute(claimed).all():
        if not has_died(run.holder):
            raise JournalError(
                f"it needs an upgrade, and an older release is working on run {run.run_id}. "
                "Let that run end, or stop its process."
            )


def _copy_records(connection: sa.Connection, writer: ContentWriter) -> None:
    old = _OLD_RECORDS.c
    query = sa.select(_OLD_RECORDS, RUNS.c.id.label("run"), RUNS.c.scope).join_from(
        _OLD_RECORDS, RUNS, RUNS.c.run_id == old.run_id
    )
    for page in _pages(connection, query, [old.id], old.body):
        for row in page:
            writer.add_records(row.run, row.scope, _packed_record(row))
        writer.flush()


def _packed_record(row: Any) -> PackedRecords:
    """A damaged record is kept as it is: it spoils its own run, and not the upgrade."""
    try:
        return pack_records([Record(**json.loads(row.body))])
    except _UNREADABLE:
        slot = row.slot and reuse_key(unescape(row.slot), None)
        slot_and_key = row.slot and reuse_key(unescape(row.slot), unescape(row.key))
        return PackedRecords([RecordRow(row.path, slot, slot_and_key, _as_it_is(row))], {})


def _copy_documents(connection: sa.Connection, writer: ContentWriter) -> None:
    old = _OLD_DOCUMENTS.c
    for page in _pages(connection, sa.select(_OLD_DOCUMENTS), [old.scope, old.name], old.body):
        for row in page:
            pieces: Pieces = {}
            try:
                piece = pack(json.loads(row.body), pieces)
            except _UNREADABLE:
                piece = _as_it_is(row)
            writer.add_document(row.scope, row.name, piece, pieces, row.version)
        writer.flush()


def _as_it_is(row: Any) -> Piece:
    return Piece.plain(str(row.body))


def _pages(connection: sa.Connection, query: Any, key: list[Any], body: Any) -> Iterator[list[Any]]:
    """Read rows in the order of their key, in pages that are bounded by the bodies' size."""
    position = sa.tuple_(*key)
    sizes = sa.select(sa.func.length(body), *key).order_by(*key).limit(_PAGE_ROWS)
    after: Any = sa.true()
    while listed := connection.execute(sizes.where(after)).all():
        total = 0
        for number, (size, *last) in enumerate(listed, 1):
            total += size
            if total >= _PAGE_CHARACTERS or number == len(listed):
                page = query.where(after, position <= tuple(last)).order_by(*key)
                yield list(connection.execute(page))
                after, total = position > tuple(last), 0
