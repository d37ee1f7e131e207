"""Reduces a list of any length to one value, with an operation that combines a few."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from crewmaster import ConfigurationError, Operation, execute
from crewmaster.plugins import in_thread, readable, type_name
from crewmaster_documents.splitting import TokenCounter, new_splitter

T = TypeVar("T")


class Group(BaseModel, Generic[T]):
    """The neighbouring items that one call combines."""

    items: list[T]


def tree_reduce(
    name: str,
    combine: Operation[T],
    *,
    fan_in: int = 8,
    max_tokens: int | None = None,
    count_tokens: TokenCounter | None = None,
    empty: T | None = None,
) -> Operation[T]:
    """Make an operation that turns a ``list[T]`` of any length into one `T`.

    `combine` consumes a ``list[T]`` and produces a `T`. It is given up to `fan_in` neighbours at a
    time, in order, and then its own results, until one is left. With `max_tokens`, a group's JSON
    also stays within that many tokens. Its prompts are checked with the plan that holds the result.

    A single item is the result as it is. No items give `empty`, or fail if that is None.
    """
    kind = combine.produces
    items_type: Any = list[kind]  # type: ignore[valid-type]
    group_type: Any = Group[kind]  # type: ignore[valid-type]
    if fan_in < 2 or (max_tokens is not None and max_tokens < 1):
        raise ConfigurationError(f"{name}: fan_in must be 2 or more, and max_tokens 1 or more.")
    if combine.for_each is not None or not (combine.function or items_type in combine.consumes):
        raise ConfigurationError(
            f"{name}: '{combine.name}' must consume {type_name(items_type)}, a list of what it "
            "produces, and have no for_each."
        )

    def unpack(group: Any) -> Any:
        return group.items

    def fits(items: Sequence[T]) -> bool:
        if len(items) > fan_in or max_tokens is None:
            return len(items) <= fan_in
        return len(new_splitter(max_tokens, 0, count_tokens).chunks(readable(items))) == 1

    async def reduce(items: Any) -> Any:
        if not items and empty is None:
            raise ValueError(f"There is no {type_name(kind)} to reduce. Set 'empty' to allow that.")
        while len(items) > 1:
            groups = await in_thread(_groups, items, fits)
            if not (full := [group_type(items=group) for group in groups if len(group) > 1]):
                raise ValueError(
                    f"No two of the {len(items):,} items fit in max_tokens ({max_tokens:,}). Raise "
                    "it, or ask for shorter results."
                )
            combined: Any = await execute(level, inputs={list[group_type]: full})
            if len(combined) != len(full):
                raise ValueError(
                    f"'{combine.name}' was skipped for a group, whose items would be lost."
                )
            results = iter(combined)
            items = [next(results) if len(group) > 1 else group[0] for group in groups]
        return items[0] if items else empty

    unpack.__annotations__ = {"group": group_type, "return": items_type}
    reduce.__annotations__ = {"items": items_type, "return": kind}
    steps = [Operation(f"{combine.name}_items", function=unpack, kind="cognition"), combine]
    level = Operation(f"{name}_level", kind, for_each=group_type, sub_operations=steps)
    return Operation(name, function=reduce, runs=[level])


def _groups(items: Sequence[T], fits: Callable[[Sequence[T]], bool]) -> list[list[T]]:
    groups: list[list[T]] = []
    for item in items:
        if not groups or not fits([*groups[-1], item]):
            groups.append([])
        groups[-1].append(item)
    return groups
