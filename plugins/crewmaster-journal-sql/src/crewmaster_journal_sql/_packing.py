"""Turns JSON into a short text and the large values that it refers to by digest, and back.

In the text, ``{"$cm": DIGEST}`` stands for a value, and ``{"$cm": [DIGEST, ...]}`` for several
lists joined. Where the data has that key itself, what it holds is wrapped as ``{"is": ...}``.
"""

import hashlib
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from crewmaster_journal_sql._compression import compress, decompress

__all__ = ["Piece", "Pieces", "pack", "pack_fields", "unpack"]

_STRING, _JSON, _MARKED_JSON = b"s", b"j", b"m"
_MARK = "$cm"
_REFERENCE = re.compile(r'\{"\$cm":(["\[][0-9a-f",]+)')
_DIGEST = re.compile("[0-9a-f]+")
_DIGEST_LENGTH = 32

# Reading depends on none of these sizes.
_LARGE_STRING = 256
_LARGE_CONTAINER = 1024
_ENTRY_SIZE = 12  # a guess at a key and a number
_SLICE_SIZE = 512  # small, since a conversation stores the slices at its ends again on each turn
_LONG_LIST, _LONG_LIST_SLICE_SIZE = 5000, 8192
_INDEX_SIZE = 5 * _DIGEST_LENGTH
_DEEPEST = 32  # a value that nests deeper is stored whole, or reading it could overflow the stack

_CONTAINERS = (dict, list, tuple)
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Piece(NamedTuple):
    """What one row holds: a string, plain JSON, or JSON that has marks."""

    form: bytes
    text: str

    @classmethod
    def plain(cls, text: str) -> "Piece":
        """JSON that is read as it stands."""
        return cls(_JSON, text)

    @classmethod
    def from_content(cls, content: bytes) -> "Piece":
        return cls(content[:1], decompress(content[1:]))

    def content(self) -> bytes:
        return self.form + compress(self.text)

    def references(self) -> list[str]:
        """The digests of the values that it refers to directly."""
        if self.form != _MARKED_JSON:
            return []
        return _DIGEST.findall(" ".join(_REFERENCE.findall(self.text)))


Pieces = dict[str, Piece]
"""Values by their digests."""


def pack(value: Any, pieces: Pieces) -> Piece:
    """Encode a value, and add its large parts to `pieces`. Long strings are not copied.

    Raises what `json.dumps` does.
    """
    try:
        (shrunk,), _ = _shrink([value], pieces, _DEEPEST)
    except RecursionError:
        return Piece.plain(_encode(value))
    return _json(_encode(shrunk))


def pack_fields(scalars: Sequence[Any], data: Any, pieces: Pieces) -> Piece:
    """Encode a list of scalars that ends in a dict, as `pack` would but with less work."""
    try:
        shrunk = _shrink(data, pieces, _DEEPEST)[0] if isinstance(data, _CONTAINERS) else data
    except RecursionError:
        return Piece.plain(_encode([*scalars, data]))
    return _json(_encode([*scalars, shrunk]))


def unpack(piece: Piece, pieces: Mapping[str, Piece]) -> Any:
    """Decode a value. Results share long strings, and never a list or a dict."""

    def expand(found: dict[str, Any]) -> Any:
        if _MARK not in found:
            return found
        marked = found[_MARK]
        if isinstance(marked, str):
            return unpack(pieces[marked], pieces)
        if isinstance(marked, list):
            return [item for digest in marked for item in unpack(pieces[digest], pieces)]
        return {**found, _MARK: marked["is"]}

    if piece.form == _STRING:
        return piece.text
    return json.loads(piece.text, object_hook=expand if piece.form == _MARKED_JSON else None)


def _shrink(container: Any, pieces: Pieces, depth_left: int) -> tuple[Any, int]:
    """Replace a container's large parts in a copy, if it has any. Also estimate what is left."""
    if not depth_left:
        raise RecursionError
    is_dict = isinstance(container, dict)
    shrunk, size = container, _ENTRY_SIZE * len(container)
    for key, item in container.items() if is_dict else enumerate(container):
        if not item:
            continue
        if isinstance(item, str):
            if len(item) < _LARGE_STRING:
                size += len(item)
                continue
            part, part_size = {_MARK: _add(Piece(_STRING, item), pieces)}, _DIGEST_LENGTH
        elif isinstance(item, _CONTAINERS):
            part, part_size = _shrink(item, pieces, depth_left - 1)
            if part_size >= _LARGE_CONTAINER:
                part, part_size = {_MARK: _add_container(part, pieces)}, _DIGEST_LENGTH
        else:
            continue
        size += part_size
        if part is not item:
            if shrunk is container:
                shrunk = dict(container) if is_dict else list(container)
            shrunk[key] = part
    if is_dict and _MARK in container:
        shrunk = {**shrunk, _MARK: {"is": shrunk[_MARK]}}
    return shrunk, size


def _add_container(container: Any, pieces: Pieces) -> str:
    """Add a dict or a vector whole, and any other list as a tree of slices.

    A list that gains or loses items, as a conversation does, shares all but its ends with its
    earlier self.
    """
    if isinstance(container, dict) or isinstance(container[0], int | float):
        return _add(_json(_encode(container)), pieces)
    size = _SLICE_SIZE if len(container) < _LONG_LIST else _LONG_LIST_SLICE_SIZE
    slices = _slices([_encode(item) for item in container], size, fewest=1)
    digests = [_add(_json(f"[{','.join(items)}]"), pieces) for items in slices]
    while len(digests) > 1:
        slices = _slices(digests, _INDEX_SIZE, fewest=2)
        digests = [
            _add(_json(_encode({_MARK: some})), pieces) if len(some) > 1 else some[0]
            for some in slices
        ]
    return digests[0]


def _slices(items: Sequence[str], usual_size: int, fewest: int) -> Iterator[Sequence[str]]:
    """Cut after the items that their own content picks, so that cuts do not move with position."""
    start = size = 0
    for end, item in enumerate(items, 1):
        size += len(item)
        is_picked = zlib.crc32(item.encode()) % usual_size < len(item)
        if (is_picked and end - start >= fewest) or size > 8 * usual_size or end == len(items):
            yield items[start:end]
            start, size = end, 0


def _json(text: str) -> Piece:
    return Piece(_MARKED_JSON if '"$cm":' in text else _JSON, text)


def _add(piece: Piece, pieces: Pieces) -> str:
    hashed = hashlib.sha256(piece.form)
    hashed.update(piece.text.encode("utf-8", "surrogatepass"))
    digest = hashed.hexdigest()[:_DIGEST_LENGTH]
    pieces.setdefault(digest, piece)
    return digest
