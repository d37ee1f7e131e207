"""Large values: stored once in a scope, and removed with the last thing that refers to them.

A run, a document or another value owns a value through a row of `LINKS`. Whoever adds or removes
links holds the scope's lock until it commits, so a value cannot go while it gains an owner.
"""

import enum
import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from crewmaster_journal_sql._backends import Backend
from crewmaster_journal_sql._packing import Piece, Pieces
from crewmaster_journal_sql._tables import LINKS, VALUES

__all__ = ["SOME", "Owner", "ValueWriter", "among", "read_values"]


class Owner(enum.IntEnum):
    """The table that a link's `owner` is an id in. The numbers are stored."""

    RUN = 1
    DOCUMENT = 2
    VALUE = 3


SOME = sa.bindparam("some", expanding=True)  # type: ignore[var-annotated]
"""Where `among` puts its items in a statement."""
_ITEMS_PER_QUERY = 500

_IDS = sa.select(VALUES.c.digest, VALUES.c.id).where(VALUES.c.digest.in_(SOME))
_CONTENTS = sa.select(VALUES.c.digest, VALUES.c.content).where(VALUES.c.digest.in_(SOME))
_OF_OWNERS = sa.and_(LINKS.c.kind == sa.bindparam("kind"), LINKS.c.owner.in_(SOME))
_OWNED = sa.select(LINKS.c.owner, LINKS.c.value).where(_OF_OWNERS)
_UNLINK = LINKS.delete().where(_OF_OWNERS)
_AN_OWNER = sa.select(LINKS.c.owner).where(LINKS.c.value == VALUES.c.id).limit(1).scalar_subquery()
_UNOWNED = sa.select(VALUES.c.id).where(VALUES.c.id.in_(SOME), _AN_OWNER.is_(None))
_DELETE = VALUES.delete().where(VALUES.c.id.in_(SOME))


def among(
    connection: sa.Connection, statement: Any, items: Iterable[Any], **more: Any
) -> list[Any]:
    """Run a statement for any number of items, a few hundred at a time, and return all rows."""
    everything = list(items)
    rows: list[Any] = []
    for start in range(0, len(everything), _ITEMS_PER_QUERY):
        some = everything[start : start + _ITEMS_PER_QUERY]
        result = connection.execute(statement, {"some": some, **more})
        rows += result.all() if result.returns_rows else []
    return rows


def read_values(
    connection: sa.Connection, scope: str, roots: Iterable[Piece], pieces: Pieces
) -> None:
    """Add to `pieces` every value that `roots` reach. One that is missing is left out."""
    while wanted := {d for piece in roots for d in piece.references() if d not in pieces}:
        digests = {_in_scope(scope, digest): digest for digest in wanted}
        rows = among(connection, _CONTENTS, digests)
        found = {digests[stored]: Piece.from_content(content) for stored, content in rows}
        pieces.update(found)
        roots = found.values()


@dataclass
class _Additions:
    """What is to be added to one scope."""

    pieces: Pieces = field(default_factory=dict)
    owned: dict[tuple[Owner, int], set[str]] = field(default_factory=dict)


class ValueWriter:
    """Collects a transaction's changes of ownership, and stores them together."""

    def __init__(self, connection: sa.Connection, backend: Backend) -> None:
        self._connection, self._backend = connection, backend
        self._added: dict[str, _Additions] = defaultdict(_Additions)
        self._released: dict[Owner, dict[int, str]] = defaultdict(dict)

    def own(
        self, kind: Owner, owner: int, scope: str, roots: Iterable[Piece], pieces: Pieces
    ) -> None:
        """Make a run or a document an owner of the values that `roots` refer to."""
        if pieces:
            additions = self._added[scope]
            additions.pieces.update(pieces)
            owned = additions.owned.setdefault((kind, owner), set())
            owned.update(digest for root in roots for digest in root.references())

    def release(self, kind: Owner, owner: int, scope: str) -> None:
        """Give up all that a run or a document has owned so far."""
        self._released[kind][owner] = scope
        if scope in self._added:
            self._added[scope].owned.pop((kind, owner), None)

    def flush(self) -> None:
        scopes, unlinked = set(self._added), {}
        freed: set[int] = set()
        for kind, owners in self._released.items():
            links = among(self._connection, _OWNED, owners, kind=kind.value)
            scopes.update(owners[owner] for owner, _ in links)
            freed.update(value for _, value in links)
            unlinked[kind] = {owner for owner, _ in links}
        if scopes:
            self._backend.lock_scopes(self._connection, scopes)
        for kind, owners_with_links in unlinked.items():
            among(self._connection, _UNLINK, owners_with_links, kind=kind.value)
        for scope, additions in self._added.items():
            self._add(scope, additions)
        self._remove_unowned(freed)
        self._added.clear()
        self._released.clear()

    def _add(self, scope: str, additions: _Additions) -> None:
        """Store the values that the scope lacks. One that it has brings all its parts with it."""
        ids: dict[str, int] = {}
        new: dict[str, list[str]] = {}
        wanted = set().union(*additions.owned.values())
        while wanted:
            ids.update(self._ids(scope, wanted))
            absent = {d: additions.pieces[d].references() for d in sorted(wanted) if d not in ids}
            new.update(absent)
            wanted = {
                d for parts in absent.values() for d in parts if d not in ids and d not in new
            }
        if new:
            rows = ((_in_scope(scope, d), additions.pieces[d].content()) for d in new)
            self._backend.insert(self._connection, VALUES, ("digest", "content"), rows)
            ids.update(self._ids(scope, new))
        owned = additions.owned | {(Owner.VALUE, ids[d]): set(parts) for d, parts in new.items()}
        self._backend.insert_missing(self._connection, LINKS, _links(owned, ids))

    def _ids(self, scope: str, wanted: Iterable[str]) -> dict[str, int]:
        digests = {_in_scope(scope, digest): digest for digest in wanted}
        return {digests[stored]: id_ for stored, id_ in among(self._connection, _IDS, digests)}

    def _remove_unowned(self, candidates: Collection[int]) -> None:
        connection, kind = self._connection, Owner.VALUE.value
        while unowned := [row.id for row in among(connection, _UNOWNED, candidates)]:
            candidates = {value for _, value in among(connection, _OWNED, unowned, kind=kind)}
            among(connection, _UNLINK, unowned, kind=kind)
            among(connection, _DELETE, unowned)


def _links(
    owned: Mapping[tuple[Owner, int], set[str]], ids: Mapping[str, int]
) -> Iterator[tuple[int, int, int]]:
    for (kind, owner), digests in sorted(owned.items()):
        for digest in digests:
            yield kind.value, owner, ids[digest]


def _in_scope(scope: str, digest: str) -> bytes:
    return hashlib.blake2b(f"{digest}{scope}".encode(), digest_size=16).digest()
