"""What is known about a template's value before the run: the value itself, or only its type."""

import dataclasses
import enum
import functools
import inspect
import types
import typing
from collections import abc
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from crewmaster._names import type_name, union_members, without_none
from crewmaster._values import model_fields, type_hints
from crewmaster.errors import Problem


@dataclass(frozen=True, eq=False)
class Known:
    """A value that the run will have exactly."""

    value: Any


@dataclass(frozen=True, eq=False)
class Typed:
    annotation: Any


@dataclass(frozen=True, eq=False)
class Fields:
    """A mapping whose keys are known. An open one may have others too."""

    members: Mapping[str, "Shape"]
    open: bool = False


@dataclass(frozen=True, eq=False)
class Items:
    """A sequence of any length."""

    element: "Shape"


@dataclass(frozen=True, eq=False)
class OneOf:
    """Depends on the run. Whatever one of the options allows is allowed."""

    options: tuple["Shape", ...]


@dataclass(frozen=True, eq=False)
class Missing:
    """Undefined. As in Jinja, that is a problem only once it is used."""

    problem: Problem


Shape = Known | Typed | Fields | Items | OneOf | Missing

UNKNOWN = Typed(Any)
SETTLED = Typed(object)
"""Does not depend on any model's answer, but only rendering would compute it."""

METHOD = Typed(Any)
"""A method of a known class. Printing it is a slip."""

_WRAPPERS = (typing.Annotated, typing.Required, typing.NotRequired, typing.Final)


def one_of(options: Iterable[Shape]) -> Shape | None:
    unique = {id(each): each for option in options for each in _flat(option)}
    return OneOf(tuple(unique.values())) if unique else None


def member(shape: Shape, key: Any) -> Shape | None:
    """The shape of ``shape.key`` or ``shape[key]``; None if there can be no such thing."""
    match shape:
        case Known(value):
            return _value_member(value, key)
        case Typed(annotation):
            return shape if shape is SETTLED else _type_member(annotation, key)
        case Fields(members, open):
            return members.get(key) or (UNKNOWN if open or _public(dict, key) else None)
        case Items(inner):
            return inner if isinstance(key, int) else UNKNOWN if _public(list, key) else None
        case OneOf(options):
            return one_of(filter(None, (member(option, key) for option in options)))
    return shape


def element(shape: Shape) -> Shape:
    """The shape of what a loop over this gives."""
    match shape:
        case Known(value) if isinstance(value, abc.Collection):
            return one_of(map(Known, value)) or SETTLED
        case Typed(annotation) if shape is not SETTLED:
            return one_of(map(_type_element, _alternatives(without_none(annotation)))) or UNKNOWN
        case Items(inner):
            return inner
        case OneOf(options):
            return one_of(map(element, options)) or UNKNOWN
    return SETTLED if shape is SETTLED else UNKNOWN


def mapping_value(shape: Shape) -> Shape | None:
    """The shape of a mapping's values; None if this need not be a mapping."""
    match shape:
        case Fields(members, open):
            return UNKNOWN if open else one_of(members.values()) or UNKNOWN
        case Typed(annotation):
            kinds = [kind for kind in _alternatives(annotation) if kind is not types.NoneType]
            if len(kinds) == 1 and _is_a(kinds[0], Mapping):
                return Typed(get_args(kinds[0])[1]) if len(get_args(kinds[0])) == 2 else UNKNOWN
        case OneOf(options):
            values = [*map(mapping_value, options)]
            return one_of(filter(None, values)) if all(values) else None
    return None


def names(shape: Shape) -> list[str]:
    """The members to suggest."""
    match shape:
        case Known(value):
            own = value if isinstance(value, Mapping) else getattr(value, "__dict__", ())
            return [*map(str, own), *([] if own is value else names(Typed(type(value))))]
        case Typed(annotation):
            return [name for kind in _alternatives(annotation) for name in _declared(kind)]
        case Fields(members):
            return list(members)
        case OneOf(options):
            return [name for option in options for name in names(option)]
    return []


def label(shape: Shape) -> str | None:
    """The type's name, or None for a plain mapping."""
    match shape:
        case Known(value) if not isinstance(value, Mapping):
            return type_name(type(value))
        case Typed(annotation):
            return type_name(annotation)
        case Items():
            return "list"
        case OneOf(options):
            return " | ".join(dict.fromkeys(filter(None, map(label, options)))) or None
    return None


def samples(shape: Shape) -> list[Any] | None:
    """One value of each class that this may be, for tests such as ``is mapping``."""
    if isinstance(shape, OneOf):
        parts = [*map(samples, shape.options)]
        return None if None in parts else [value for part in parts for value in part or ()]
    if not isinstance(shape, Typed):
        return None
    found: list[Any] = []
    for kind in _alternatives(shape.annotation):
        origin = get_origin(kind) or kind
        if origin in (str, int, float, bool, list, dict, tuple, set, types.NoneType):
            found.append(origin())
        elif _is_a(kind, BaseModel):
            found.append(origin.__new__(origin))
        else:
            return None
    return found


def _flat(shape: Shape) -> tuple[Shape, ...]:
    return shape.options if isinstance(shape, OneOf) else (shape,)


def _public(owner: Any, key: Any) -> bool:
    return isinstance(key, str) and not key.startswith("_") and hasattr(owner, key)


def _is_a(annotation: Any, parent: type) -> bool:
    origin = get_origin(annotation) or annotation
    return isinstance(origin, type) and issubclass(origin, parent)


def _value_member(value: Any, key: Any) -> Shape | None:
    try:
        if isinstance(value, Mapping) and key in value:
            return Known(value[key])
        if _public(value, key):
            return Known(getattr(value, key))
        return Known(_item(value, key))
    except (LookupError, TypeError):
        return None
    except Exception:  # a property that fails here will say so itself when it is rendered
        return SETTLED


def _item(value: Any, key: Any) -> Any:
    """``value[key]``, without adding the key to a defaultdict."""
    return (value.copy() if hasattr(value, "__missing__") else value)[key]


def _alternatives(annotation: Any, depth: int = 0) -> list[Any]:
    """The concrete types that an annotation allows."""
    if isinstance(annotation, type):
        return [annotation]
    origin = get_origin(annotation)
    if origin in _WRAPPERS:
        return _alternatives(get_args(annotation)[0], depth)
    if origin is typing.Literal:
        return list({type(value): None for value in get_args(annotation)})
    if not isinstance(annotation, type) and depth < 10:
        for attribute in ("__supertype__", "__value__"):  # NewType, and `type X = ...`
            if origin is None and hasattr(annotation, attribute):
                return _alternatives(getattr(annotation, attribute), depth + 1)
    if len(members := union_members(annotation)) > 1:
        return [kind for each in members for kind in _alternatives(each, depth)]
    return [types.NoneType if annotation is None else annotation]


def _type_member(annotation: Any, key: Any) -> Shape | None:
    found = [shape for kind in _alternatives(annotation) if (shape := _class_member(kind, key))]
    return found[0] if len(found) == 1 else one_of(found)


def _class_member(kind: Any, key: Any) -> Shape | None:
    cls = get_origin(kind) or kind
    if not isinstance(cls, type) or cls in (Any, object):
        return UNKNOWN
    declared = _declared(cls)
    if isinstance(key, str) and key in declared:
        return Typed(declared[key])
    if issubclass(cls, dict) and hasattr(cls, "__required_keys__"):  # a TypedDict
        return UNKNOWN if _public(dict, key) else None
    if issubclass(cls, Mapping):
        return UNKNOWN if _public(dict, key) else mapping_value(Typed(kind))
    if isinstance(key, int) and issubclass(cls, abc.Sequence):
        arguments = get_args(kind)
        if cls is tuple and arguments and ... not in arguments:
            return Typed(arguments[key]) if -len(arguments) <= key < len(arguments) else None
        return _type_element(kind)
    if isinstance(key, str) and key.startswith("_"):
        return None
    if isinstance(key, str) and inspect.isroutine(getattr(cls, key, None)) and not _is_open(cls):
        return METHOD
    instances = list(cls) if issubclass(cls, enum.Enum) else []
    owners = [cls, *instances, *(each.value for each in instances)]
    if inspect.isabstract(cls):
        owners += [list, set]
    return UNKNOWN if any(_public(owner, key) for owner in owners) or _is_open(cls) else None


def _type_element(kind: Any) -> Shape:
    arguments = [each for each in get_args(kind) if each is not ...]
    if kind is str:
        return Typed(str)
    if not arguments or not getattr(get_origin(kind), "__module__", "").startswith(
        ("builtins", "collections")
    ):
        return UNKNOWN
    if _is_a(kind, tuple):
        return one_of(map(Typed, arguments)) or UNKNOWN
    return Typed(arguments[0])


def _is_open(cls: type) -> bool:
    """Whether instances may have members that the class does not declare."""
    builtin = cls.__module__ in ("builtins", "collections", "collections.abc")
    if hasattr(cls, "__getitem__") and not builtin and not issubclass(cls, tuple | enum.Enum):
        return True
    if issubclass(cls, BaseModel):
        own_getattr = getattr(cls, "__getattr__") is not getattr(BaseModel, "__getattr__")  # noqa: B009
        return own_getattr or cls.model_config.get("extra") == "allow"
    if issubclass(cls, enum.Enum):
        return False
    if hasattr(cls, "__getattr__") or getattr(cls, "_is_protocol", False):
        return True
    if dataclasses.is_dataclass(cls):
        return hasattr(cls, "__post_init__")
    return cls.__dictoffset__ != 0


@functools.lru_cache(maxsize=4096)
def _declared(kind: Any) -> dict[str, Any]:
    """A class's public fields and properties, with their types."""
    cls = get_origin(kind) or kind
    if not isinstance(cls, type):
        return {}
    if issubclass(cls, BaseModel):
        found = {name: field.annotation for name, field in model_fields(cls).items()}
    else:
        found = type_hints(cls)
    for owner in reversed(cls.__mro__):
        for name, value in vars(owner).items() if owner is not BaseModel else ():
            if isinstance(value, property | functools.cached_property):
                getter = value.fget if isinstance(value, property) else value.func
                found[name] = type_hints(getter).get("return", Any)
    typed_dict = hasattr(cls, "__required_keys__")
    return {name: hint for name, hint in found.items() if typed_dict or not name.startswith("_")}
