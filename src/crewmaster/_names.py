"""Names of types, and the nearest valid name for a misspelt one."""

import difflib
import re
import types
import typing
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from typing import Any, get_args, get_origin

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def nearest(name: object, candidates: Iterable[object]) -> str | None:
    """The candidate that `name` most likely was meant to be."""
    known = {str(each).lower(): str(each) for each in islice(candidates, 2000)}
    matches = difflib.get_close_matches(str(name).lower(), known, n=1)
    return known[matches[0]] if matches else None


def did_you_mean(name: object, candidates: Iterable[object]) -> str:
    """A sentence to append to an error, with a leading space; empty if nothing is near."""
    match = nearest(name, candidates)
    return f" Did you mean '{match}'?" if match else ""


def union_members(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or the type itself."""
    if get_origin(annotation) in (typing.Union, types.UnionType):
        return get_args(annotation)
    return (annotation,)


def without_none(annotation: Any) -> Any:
    """`T` for `T | None`."""
    if isinstance(annotation, type):
        return annotation
    members = tuple(each for each in union_members(annotation) if each is not types.NoneType)
    return typing.Union[members] if members else annotation  # noqa: UP007


def admits_none(annotation: Any) -> bool:
    return types.NoneType in union_members(annotation)


def type_name(annotation: Any) -> str:
    """A type as its author wrote it, without module names."""
    if annotation is None or annotation is types.NoneType:
        return "None"
    if isinstance(annotation, type):
        return annotation.__name__
    if len(members := union_members(annotation)) > 1:
        return " | ".join(map(type_name, members))
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is typing.Annotated:
        return type_name(arguments[0])
    if origin is not None and arguments:
        return f"{type_name(origin)}[{', '.join(map(type_name, arguments))}]"
    return str(getattr(annotation, "__name__", None) or repr(annotation))


def snake_name(annotation: Any) -> str:
    """`brand_brief` for `BrandBrief`, and `chapter_list` for `list[Chapter]`."""
    if get_origin(annotation) is list and get_args(annotation):
        return f"{snake_name(get_args(annotation)[0])}_list"
    return _snake_case(type_name(annotation))


@lru_cache(maxsize=4096)
def _snake_case(name: str) -> str:
    return re.sub(r"\W+", "_", _WORD_BREAK.sub("_", name).lower()).strip("_")
