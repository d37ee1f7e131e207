"""What became of each item of a `for_each`."""

from typing import Any, Generic, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict

__all__ = ["Item", "ItemError"]

Input = TypeVar("Input")
Output = TypeVar("Output")


class ItemError(BaseModel, frozen=True):
    """Why one item failed."""

    code: str
    """The `code` of the error's class, such as ``output_validation``."""
    message: str

    def __str__(self) -> str:
        return self.message


class Item(BaseModel, Generic[Input, Output]):
    """One item of a `for_each`, with its result or its error.

    An operation that consumes ``list[Item[Ticket, Label]]`` gets every item, in order. One that
    consumes ``list[Label]`` gets only the results of those that succeeded.
    """

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    input: Input
    output: Output | None = None
    error: ItemError | None = None
    status: Literal["done", "failed", "skipped", "paused", "pending"] = "done"
    """`paused` and `pending` occur only in the result of a run that has not completed."""


def item_types(annotation: Any) -> tuple[Any, Any] | None:
    """Return ``(Ticket, Label)`` for ``list[Item[Ticket, Label]]``, and None for other types."""
    kind = next(iter(get_args(annotation)), None) if get_origin(annotation) is list else None
    about = getattr(kind, "__pydantic_generic_metadata__", {})
    return about["args"] if about.get("origin") is Item else None
