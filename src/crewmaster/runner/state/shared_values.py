"""Does the work on a value that many items share once, and not once for each item."""

import pickle
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from crewmaster._compiler.sources import private_copy

T = TypeVar("T")

_LARGE = 16_384
_TRIAL_CALLS = 8


@dataclass
class _Copies:
    """The copies of one large value that one operation's functions were given."""

    original: Any
    on_trial: list[Any] = field(default_factory=list)
    returned: int = 0
    common: Any = None
    is_private: bool = False


class SharedValues:
    """Remembers by identity. The kernel never changes a value of a run, so that is safe."""

    def __init__(self) -> None:
        self._results: dict[tuple[int, Hashable], tuple[Any, Any]] = {}
        self._copies: dict[str, dict[int, _Copies]] = {}

    def once(self, value: Any, purpose: Hashable, compute: Callable[[Any], T]) -> T:
        if (key := (id(value), purpose)) not in self._results:
            self._results[key] = value, compute(value)
        return self._results[key][1]  # type: ignore[no-any-return]

    def copy(self, value: Any, operation: str) -> Any:
        """Return a copy for one call of an operation's function, check or tool.

        Each call gets its own, unless the value is large and the operation's first calls left
        theirs unchanged. Then the rest share one, and `changed` looks at it in the end.
        """
        if not self.once(value, "is large", lambda it: len(_pickled(it)) > _LARGE):
            return private_copy(value)
        copies = self._copies.setdefault(operation, {}).setdefault(id(value), _Copies(value))
        if copies.common is not None:
            return copies.common
        fresh = private_copy(value)
        if not copies.is_private:
            copies.on_trial.append(fresh)
        return fresh

    def note_return(self, operation: str) -> None:
        """Hear that one of an operation's steps has ended."""
        for copies in self._copies.get(operation, {}).values():
            copies.returned += 1
            if copies.on_trial and copies.returned >= _TRIAL_CALLS:
                copies.is_private = not all(_is_intact(c, copies.original) for c in copies.on_trial)
                copies.common = None if copies.is_private else private_copy(copies.original)
                copies.on_trial.clear()

    def changed(self) -> Iterator[tuple[str, Any]]:
        """Yield each operation that changed a copy which its items shared, with the value."""
        for operation, all_copies in self._copies.items():
            for copies in all_copies.values():
                if copies.common is not None and not _is_intact(copies.common, copies.original):
                    yield operation, copies.original


def _is_intact(copy: Any, original: Any) -> bool:
    try:
        return bool(copy == original) or _pickled(copy) == _pickled(original)
    except ValueError:  # arrays have no single answer to ==
        return _pickled(copy) == _pickled(original)


def _pickled(value: Any) -> bytes:
    """Only to measure and compare: nothing is ever unpickled."""
    try:
        return pickle.dumps(value)
    except Exception:  # a class that was defined inside a function
        return repr(value).encode(errors="replace")
