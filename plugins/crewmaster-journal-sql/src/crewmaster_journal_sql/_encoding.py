"""How names, records and documents are spelt in the database."""

import json
from dataclasses import fields
from typing import Any

from crewmaster.errors import JournalError
from crewmaster.execution.journal import Record

__all__ = ["dump", "escape", "load", "load_record", "path_key", "record_row", "unescape"]

_FIELDS = [field.name for field in fields(Record)]
_INDEXED_LENGTH = 500  # PostgreSQL limits the size of an index entry
_encode = json.JSONEncoder(separators=(",", ":")).encode


def escape(name: str) -> str:
    """Printable ASCII, as databases refuse NUL and lone surrogates. Prefixes stay prefixes."""
    return name.encode("unicode_escape").decode("ascii")


def unescape(stored: str) -> str:
    return stored.encode("ascii").decode("unicode_escape")


def path_key(path: str) -> str:
    """The part of a path that is indexed."""
    return escape(path)[:_INDEXED_LENGTH]


def dump(value: Any, what: str) -> str:
    try:
        return _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise JournalError(f"The journal stores only JSON, and {what} is not: {error}.") from None


def load(body: str, what: str) -> Any:
    try:
        return json.loads(body)
    except (TypeError, ValueError):
        raise _damaged(what) from None


def record_row(run_id: str, record: Record) -> dict[str, Any]:
    """The whole record as JSON, beside the columns that find it."""
    body = {name: getattr(record, name) for name in _FIELDS}
    return {
        "run_id": escape(run_id),
        "path": path_key(record.path),
        "slot": escape(record.slot) or None,
        "key": escape(record.key),
        "body": dump(body, f"the record of {record.path!r}"),
    }


def load_record(body: str, stored_run_id: str) -> Record:
    what = f"a record of run {stored_run_id}"
    try:
        return Record(**load(body, what))
    except TypeError:
        raise _damaged(what) from None


def _damaged(what: str) -> JournalError:
    return JournalError(
        f"The journal is damaged: {what} cannot be read. Delete it, or restore a backup."
    )
