"""Finds the type of the part of an output that a rule's `field` names."""

from collections import abc
from types import NoneType
from typing import Any, Union, get_origin

from crewmaster import ConfigurationError
from crewmaster.plugins import did_you_mean, type_name
from crewmaster_tables import (
    is_scalar,
    item_of,
    members_of,
    output_fields_of,
    value_of,
    without_none,
)


def part_of(kind: Any, step: str) -> Any:
    """Return the type one step down. Raises `ConfigurationError` if no value has that part."""
    members = members_of(kind)
    parts = [part for each in members if (part := _part_of(each, step)) is not None]
    if parts:
        return _either(*parts, *([NoneType] if len(parts) < len(members) else []))
    hint = did_you_mean(step, [name for each in members for name in output_fields_of(each)])
    if any(_is_ordered(each) for each in members):
        hint = f" Name an item by its position first, as in '0.{step}'."
    raise ConfigurationError(f"{type_name(without_none(kind))} has no field '{step}'.{hint}")


def _part_of(kind: Any, step: str) -> Any:
    if fields := output_fields_of(kind):
        return fields.get(step)
    if (item := item_of(kind)) is not None:
        return _either(item, NoneType) if _is_ordered(kind) and step.isdecimal() else None
    return None if is_scalar(kind) else _either(value_of(kind) or Any, NoneType)


def _either(*kinds: Any) -> Any:
    return Union[kinds]  # noqa: UP007


def _is_ordered(kind: Any) -> bool:
    return (get_origin(kind) or kind) in (list, tuple, abc.Sequence)
