"""What the caller of an `Agent` hands to its tools."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from crewmaster._compiler.sources import by_type
from crewmaster.agents.context.store import ContextStore
from crewmaster.runner.effects.functions import current_caller

__all__ = ["State"]


@dataclass(frozen=True, eq=False)
class State(Mapping[str, Any]):
    """A tool's parameter of this type gets the `state` mapping. The model never sees it."""

    data: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, key: str) -> Any:
        return self.data[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.data)

    def __len__(self) -> int:
        return len(self.data)


def store_for(state: Any) -> ContextStore:
    """A mapping of names becomes the `State`; other values go by their types."""
    store, caller = ContextStore(), current_caller()
    if not (caller and caller.is_active and State in caller.context.run.plan.store):
        store.provide(State, State())  # not data: it must not stand in for a resumed run's own
    if isinstance(state, ContextStore):
        return store | state
    if isinstance(state, Mapping) and all(isinstance(key, str) for key in state):
        return store.register(State, State(dict(state)))
    for kind, value in by_type(state).items():
        store.register(kind, value)
    return store
