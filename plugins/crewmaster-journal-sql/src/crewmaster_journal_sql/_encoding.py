"""How names, records and documents are spelt in the database."""

import hashlib
import operator
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any, NamedTuple

from crewmaster.errors import JournalError
from crewmaster.execution.journal import Record
from crewmaster_journal_sql._packing import Piece, Pieces, pack, pack_fields, unpack

__all__ = [
    "PackedRecords",
    "RecordRow",
    "damaged",
    "dump",
    "escape",
    "load",
    "load_record",
    "pack_records",
    "path_key",
    "reuse_key",
    "unescape",
]

_scalars_of = operator.attrgetter(*(field.name for field in fields(Record) if field.name != "data"))
_NOT_JSON = (TypeError, ValueError, RecursionError)
_INDEXED_LENGTH = 500  # PostgreSQL limits the size of an index entry


class RecordRow(NamedTuple):
    """The columns that find a record, and the whole record."""

    path: str
    slot: bytes | None
    slot_and_key: bytes | None
    piece: Piece


class PackedRecords(NamedTuple):
    rows: list[RecordRow]
    pieces: Pieces


def escape(name: str) -> str:
    """Printable ASCII, as databases refuse NUL and lone surrogates. Prefixes stay prefixes."""
    return name.encode("unicode_escape").decode("ascii")


def unescape(stored: str) -> str:
    return stored.encode("ascii").decode("unicode_escape")


def path_key(path: str) -> str:
    """The part of a path that is indexed."""
    return escape(path)[:_INDEXED_LENGTH]


def reuse_key(slot: str, key: str | None) -> bytes:
    """The digest under which a slot, or a key within a slot, is indexed."""
    name = escape(slot) if key is None else f"{escape(slot)}\n{escape(key)}"
    return hashlib.blake2b(name.encode(), digest_size=16).digest()


def dump(value: Any, pieces: Pieces, what: str) -> Piece:
    try:
        return pack(value, pieces)
    except _NOT_JSON as error:
        raise _not_json(what, error) from None


def load(piece: Piece, pieces: Mapping[str, Piece], what: str) -> Any:
    try:
        return unpack(piece, pieces)
    except (KeyError, TypeError, ValueError):
        raise damaged(what) from None


def pack_records(records: Iterable[Record]) -> PackedRecords:
    """Encode records as they are now, each as the list of its fields."""
    rows: list[RecordRow] = []
    pieces: Pieces = {}
    for record in records:
        try:
            piece = pack_fields(_scalars_of(record), record.data, pieces)
        except _NOT_JSON as error:
            raise _not_json(f"the record of {record.path!r}", error) from None
        slot = slot_and_key = None
        if record.slot:
            slot, slot_and_key = reuse_key(record.slot, None), reuse_key(record.slot, record.key)
        rows.append(RecordRow(path_key(record.path), slot, slot_and_key, piece))
    return PackedRecords(rows, pieces)


def load_record(piece: Piece, pieces: Mapping[str, Piece], what: str) -> Record:
    """Decode a record. One that the upgrade could not parse has its fields by name."""
    found = load(piece, pieces, what)
    try:
        return Record(*found) if isinstance(found, list) else Record(**found)
    except TypeError:
        raise damaged(what) from None


def _not_json(what: str, error: Exception) -> JournalError:
    return JournalError(f"The journal stores only JSON, and {what} is not: {error}.")


def damaged(what: str) -> JournalError:
    return JournalError(
        f"The journal is damaged: {what} cannot be read. Delete it, or restore a backup."
    )
