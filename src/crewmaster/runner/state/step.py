"""One operation at one place in a run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from crewmaster._values import digest, plain
from crewmaster.execution import paths
from crewmaster.execution.config import ExecutionConfig
from crewmaster.operations.nodes import Binding, PlanNode


@dataclass(slots=True)
class Step:
    node: PlanNode
    path: str
    parent: str
    slot: str
    """The path with each item's index replaced by its count among equal items. Reuse goes by
    this, so that it survives a list's reordering and still keeps equal items apart."""
    values: dict[Binding, Any] = field(default_factory=dict)
    """What other operations gave it. The run's own inputs are not in here."""

    @classmethod
    def at(cls, node: PlanNode) -> "Step":
        """Return the step of a node that is in no list and no other plan."""
        return cls(node, node.path, "", node.path)

    def child(self, node: PlanNode) -> "Step":
        name = node.name
        return Step(node, paths.child(self.path, name), self.path, paths.child(self.slot, name))

    def item(self, index: int, sample: int) -> "Step":
        path, slot = paths.item(self.path, index), paths.item(self.slot, sample)
        return Step(self.node, path, self.path, slot)

    @property
    def is_item(self) -> bool:
        return paths.item_index(self.path) is not None

    def sample_numbers(self, items: Sequence[Any], config: ExecutionConfig) -> list[int]:
        """Return, for each item, how many equal ones came before it. A table's rows share 0."""
        if config.journal is None or (config.per_row and not self.parent):
            return [0] * len(items)
        seen: Counter[str] = Counter()
        samples = []
        for item in items:
            samples.append(seen[key := digest(plain(item))])
            seen[key] += 1
        return samples
