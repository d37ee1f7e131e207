"""The outcome of one of ``crewmaster doctor``'s checks."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "error"]
    message: str
    fix: str | None = None
