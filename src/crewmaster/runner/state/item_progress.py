"""Keeps count of how the items of a `for_each` end, and of which failures are collected."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from crewmaster._values import well_formed
from crewmaster.errors import CrewMasterError, TooManyFailuresError
from crewmaster.operations.items import Item, ItemError
from crewmaster.operations.nodes import PlanNode
from crewmaster.runner.state.failures import WouldRun, is_job_fault


@dataclass(slots=True)
class ItemProgress:
    """One item that is under way."""

    owner: ListProgress
    errors: list[CrewMasterError] = field(default_factory=list)
    is_paused: bool = False
    is_cut_short: bool = False

    @property
    def fault(self) -> CrewMasterError | None:
        """The error that settles it. An item that a resume can take further has none yet."""
        is_open = self.is_paused or self.is_cut_short
        return self.errors[0] if self.errors and not is_open else None

    def pause(self) -> None:
        self.is_paused = True
        if self.owner.outer:
            self.owner.outer.pause()

    def fail(self, error: CrewMasterError) -> bool:
        """Hear of a failure inside the item, and say whether this or an outer list collects it."""
        if isinstance(error, WouldRun):  # in a preview, this item's outcome is still open
            return False
        if is_job_fault(error):
            self.is_cut_short = self.owner.is_stopped = True
        elif self.owner.node.collects:
            self.errors.append(error)
            return True
        return self.owner.outer is not None and self.owner.outer.fail(error)


class ListProgress:
    def __init__(self, node: PlanNode, size: int, outer: ItemProgress | None) -> None:
        self.node, self.outer, self._size = node, outer, size
        self.is_stopped = False
        """Whether to start no more items, as the rest would fail alike."""
        limit = node.operation.max_failures
        self._most = (
            size if limit is None else limit if type(limit) is int else round(limit * size, 9)
        )
        self._errors: dict[int, ItemError] = {}
        self._paused: set[int] = set()
        self._kind: Any = None

    def finish(self, index: int, item: ItemProgress, earlier: ItemError | None) -> bool:
        """Hear that an item has ended, and say whether with a failure that is collected."""
        if fault := item.fault:
            earlier = ItemError(code=fault.code, message=well_formed(fault.message))
        if earlier:
            self._errors[index] = earlier
            self.is_stopped |= len(self._errors) > self._most
        elif item.is_paused:
            self._paused.add(index)
        return earlier is not None

    def item(self, index: int, given: Any, status: str, output: Any) -> Item[Any, Any]:
        self._kind = self._kind or item_class(self.node)
        error = self._errors.get(index)
        status = "failed" if error else "paused" if index in self._paused else status
        return self._kind.model_construct(input=given, output=output, error=error, status=status)  # type: ignore[no-any-return]

    def refuse_too_many_failures(self) -> None:
        if len(self._errors) > self._most:
            code, count = Counter(each.code for each in self._errors.values()).most_common(1)[0]
            example = next(each for _, each in sorted(self._errors.items()) if each.code == code)
            raise TooManyFailuresError(
                f"{len(self._errors):,} of its {self._size:,} items have failed, and max_failures "
                f"is {self.node.operation.max_failures}. Raise it, or mend the cause and resume "
                f"with retry_failed. {count:,} failed like this: {example.message}"
            )


def item_class(node: PlanNode) -> Any:
    """Return the `Item` type of a `for_each`. Its values are valid already, so Any will do."""
    try:
        return Item[node.item_type, node.output_type.__args__[0]]  # type: ignore[name-defined]
    except TypeError:  # a type that Pydantic has no schema for
        return Item
