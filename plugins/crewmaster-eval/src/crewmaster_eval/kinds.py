"""What a declared type is made of. `Any` stands for whatever cannot be known."""

import dataclasses
from collections import abc
from enum import Enum
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from pydantic import BaseModel, RootModel

from crewmaster import ConfigurationError
from crewmaster.plugins import did_you_mean, type_name

_COLLECTIONS = (list, tuple, set, frozenset, abc.Sequence, abc.Set)


def members_of(kind: Any) -> list[Any]:
    """The alternatives of a union, or the type alone, without annotations and wrappers."""
    if get_origin(kind) is Annotated:
        return members_of(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [member for each in get_args(kind) for member in members_of(each)]
    if isinstance(kind, type) and issubclass(kind, RootModel):
        return members_of(kind.model_fields["root"].annotation)
    return [Any if kind is None else kind]


def without_none(kind: Any) -> Any:
    members = [each for each in members_of(kind) if each is not NoneType]
    return members[0] if len(members) == 1 else kind


def fields_of(kind: Any) -> dict[str, Any]:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    return get_type_hints(kind) if dataclasses.is_dataclass(kind) or is_typeddict(kind) else {}


def output_fields_of(kind: Any) -> dict[str, Any]:
    return fields_of(kind) | dict.fromkeys(getattr(kind, "model_computed_fields", ()), Any)


def choices_of(kind: Any) -> list[Any]:
    """The values of a Literal or an enum."""
    if isinstance(kind, type) and issubclass(kind, Enum):
        return [*kind]
    return [*get_args(kind)] if get_origin(kind) is Literal else []


def item_of(kind: Any) -> Any:
    """The type of a list's, set's or tuple's items. None for any other type."""
    if (get_origin(kind) or kind) not in _COLLECTIONS:
        return None
    items = [each for each in get_args(kind) if each is not ...]
    return items[0] if len(items) == 1 else Any


def value_of(kind: Any) -> Any:
    """The type of a mapping's values. None for any other type."""
    if (get_origin(kind) or kind) not in (dict, abc.Mapping):
        return None
    return (get_args(kind) or [Any])[-1]


def is_scalar(kind: Any) -> bool:
    """Whether it is known to have no parts."""
    is_basic = isinstance(kind, type) and kind.__module__ in ("decimal", "datetime", "uuid")
    return is_basic or kind in (str, int, float, bool, NoneType) or bool(choices_of(kind))


def part_of(kind: Any, step: str) -> Any:
    """The type one step down a `field`. Raises `ConfigurationError` if no value has that part."""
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
