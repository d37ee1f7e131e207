"""The journal's queries. Each is one statement, so each sees one state of the database."""

from typing import Any

import sqlalchemy as sa

from crewmaster.execution.journal import Document, Record, RunInfo
from crewmaster_journal_sql._encoding import escape, load, load_record, path_key, unescape
from crewmaster_journal_sql._schema import DOCUMENTS, RECORDS, RUNS

__all__ = ["documents", "recall", "records", "run", "runs"]

_RECORDS = (
    sa.select(RECORDS.c.body)
    .where(RECORDS.c.run_id == sa.bindparam("run_id"))
    .where(RECORDS.c.path >= sa.bindparam("start"), RECORDS.c.path < sa.bindparam("end"))
    .order_by(RECORDS.c.id)
)
_IN_SLOT = (
    sa.select(RECORDS.c.body, RECORDS.c.run_id)
    .where(RECORDS.c.slot == sa.bindparam("slot"))
    .order_by(RECORDS.c.id.desc())
    .limit(1)
)
_IN_SLOT_WITH_KEY = _IN_SLOT.where(RECORDS.c.key == sa.bindparam("key"))


def records(connection: sa.Connection, run_id: str, prefix: str = "") -> list[Record]:
    stored_id, start = escape(run_id), path_key(prefix)
    bounds = {"run_id": stored_id, "start": start, "end": f"{start}\x7f"}
    found = [load_record(body, stored_id) for body in connection.scalars(_RECORDS, bounds).all()]
    return [record for record in found if record.path.startswith(prefix)]


def recall(connection: sa.Connection, slot: str, key: str | None) -> Record | None:
    query = _IN_SLOT if key is None else _IN_SLOT_WITH_KEY
    row = connection.execute(query, {"slot": escape(slot), "key": escape(key or "")}).first()
    return load_record(row.body, row.run_id) if row else None


def run(connection: sa.Connection, run_id: str) -> RunInfo | None:
    row = connection.execute(RUNS.select().where(RUNS.c.run_id == escape(run_id))).first()
    return _run_info(row) if row else None


def runs(connection: sa.Connection, scope: str | None, limit: int | None) -> list[RunInfo]:
    query = RUNS.select().order_by(RUNS.c.id.desc()).limit(limit)
    if scope is not None:
        query = query.where(RUNS.c.scope == escape(scope))
    return [_run_info(row) for row in connection.execute(query).all()]


def documents(connection: sa.Connection, scope: str, name: str | None) -> dict[str, Document]:
    query = DOCUMENTS.select().where(DOCUMENTS.c.scope == escape(scope))
    if name is not None:
        query = query.where(DOCUMENTS.c.name == escape(name))
    return {
        unescape(row.name): Document(load(row.body, f"the document {row.name}"), row.version)
        for row in connection.execute(query.order_by(DOCUMENTS.c.name)).all()
    }


def _run_info(row: Any) -> RunInfo:
    run_id, name, scope = unescape(row.run_id), unescape(row.name), unescape(row.scope)
    return RunInfo(run_id, name, row.status, scope, row.created, row.updated)
