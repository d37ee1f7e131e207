"""What a configured projector makes of its data."""

from dataclasses import dataclass
from typing import Any

__all__ = ["Projection"]


@dataclass(frozen=True)
class Projection:
    # Held as state: the kernel exposes every field for a stateless projector that gives nothing.
    values: dict[str, Any]

    def to_context(self) -> dict[str, Any]:
        return dict(self.values)
