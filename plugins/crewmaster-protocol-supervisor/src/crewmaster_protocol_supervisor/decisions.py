"""What a supervisor may decide, and what comes back."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from pydantic import BaseModel, Field, create_model


class Assignment(BaseModel):
    worker: str
    task: str = Field(min_length=1)


class Decision(BaseModel):
    review: str = ""
    done: bool
    assignments: list[Assignment] = []


@dataclass(frozen=True)
class Report:
    worker: str
    task: str
    text: str = ""
    failed: bool = False


def gist(work: Assignment | Report) -> tuple[str, str]:
    """What makes two assignments the same one: case, spacing and a full stop do not count."""
    return work.worker, " ".join(work.task.casefold().split()).rstrip(".")


@lru_cache(maxsize=256)
def decision_type(workers: tuple[str, ...], most: int) -> type[Decision]:
    """A `Decision` that can name only these workers."""
    names: Any = Literal[workers]
    assignment = create_model("Assignment", __base__=Assignment, worker=(names, ...))
    assignments: Any = (list[assignment], Field([], max_length=most))  # type: ignore[valid-type]
    return create_model("Decision", __base__=Decision, assignments=assignments)
