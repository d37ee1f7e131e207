"""Does the work on a value that many items share once, and not once for each item."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from crewmaster._compiler.freezing import Unstorable, freeze
from crewmaster._compiler.sources import private_copy

T = TypeVar("T")

_LARGE = 16_384


class SharedValues:
    """Remembers by identity. The kernel never changes a value of a run, so that is safe."""

    def __init__(self) -> None:
        self._results: dict[tuple[int, Hashable], tuple[Any, Any]] = {}
        self._copies: dict[tuple[int, str], tuple[Any, Any]] = {}

    def once(self, value: Any, purpose: Hashable, compute: Callable[[Any], T]) -> T:
        if (key := (id(value), purpose)) not in self._results:
            self._results[key] = value, compute(value)
        return self._results[key][1]  # type: ignore[no-any-return]

    def is_large(self, value: Any) -> bool:
        return self.once(value, "is large", lambda it: len(str(_exact(it))) > _LARGE)

    def common_copy(self, value: Any, operation: str) -> Any:
        """Return the one copy that all items of an operation get."""
        if (key := (id(value), operation)) not in self._copies:
            self._copies[key] = value, private_copy(value)
        return self._copies[key][1]

    def changed(self) -> Iterator[tuple[str, Any]]:
        """Yield each operation whose common copy has changed after all, with the value."""
        for (_, operation), (value, copy) in self._copies.items():
            if _exact(copy) != _exact(value):
                yield operation, value


def _exact(value: Any) -> Any:
    with suppress(Unstorable):
        return freeze(value, compact=False)
