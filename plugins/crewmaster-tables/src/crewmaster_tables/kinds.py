"""Takes a declared type apart. `Any` stands for whatever cannot be known."""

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

_COLLECTIONS = (list, tuple, set, frozenset, abc.Sequence, abc.Set)


def members_of(kind: Any) -> list[Any]:
    """Return the alternatives of a union, or the type alone, without annotations and wrappers."""
    if get_origin(kind) is Annotated:
        return members_of(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [member for each in get_args(kind) for member in members_of(each)]
    if isinstance(kind, type) and issubclass(kind, RootModel):
        return members_of(kind.model_fields["root"].annotation)
    return [Any if kind is None else kind]


def without_none(kind: Any) -> Any:
    """Return `T` for ``T | None``, and any other union as it is."""
    members = [each for each in members_of(kind) if each is not NoneType]
    return members[0] if len(members) == 1 else kind


def fields_of(kind: Any) -> dict[str, Any]:
    """Return the types of a model's, dataclass's or TypedDict's fields. Other types have none."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        kind.model_rebuild(raise_errors=False)  # resolves forward references, once
        return {name: field.annotation for name, field in kind.model_fields.items()}
    return get_type_hints(kind) if dataclasses.is_dataclass(kind) or is_typeddict(kind) else {}


def output_fields_of(kind: Any) -> dict[str, Any]:
    """Return the fields, and the computed ones too."""
    return fields_of(kind) | dict.fromkeys(getattr(kind, "model_computed_fields", ()), Any)


def choices_of(kind: Any) -> list[Any]:
    """Return the values of a Literal or an enum."""
    if isinstance(kind, type) and issubclass(kind, Enum):
        return [*kind]
    return [*get_args(kind)] if get_origin(kind) is Literal else []


def item_of(kind: Any) -> Any:
    """Return the type of a list's, set's or tuple's items. None for any other type."""
    if (get_origin(kind) or kind) not in _COLLECTIONS:
        return None
    items = [each for each in get_args(kind) if each is not ...]
    return items[0] if len(items) == 1 else Any


def value_of(kind: Any) -> Any:
    """Return the type of a mapping's values. None for any other type."""
    if (get_origin(kind) or kind) not in (dict, abc.Mapping):
        return None
    return (get_args(kind) or [Any])[-1]


def is_scalar(kind: Any) -> bool:
    """Tell whether the type is known to have no parts."""
    is_basic = isinstance(kind, type) and kind.__module__ in ("decimal", "datetime", "uuid")
    return is_basic or kind in (str, int, float, bool, NoneType) or bool(choices_of(kind))
