"""Stand-ins of any type, for showing a prompt before its values exist."""

import dataclasses
import datetime
import enum
import types
import typing
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel

from crewmaster import Attachment

_FIXED: dict[Any, Any] = {
    bool: True,
    datetime.datetime: datetime.datetime(2000, 1, 1),
    datetime.date: datetime.date(2000, 1, 1),
    datetime.time: datetime.time(),
    datetime.timedelta: datetime.timedelta(days=1),
    types.NoneType: None,
}


class _Number(int):
    """Counts as 1 in a template's arithmetic, and prints as its mark."""

    mark: str

    @classmethod
    def marked(cls, mark: str) -> Self:
        number = cls(1)
        number.mark = mark
        return number

    def __str__(self) -> str:
        return self.mark


def placeholder(kind: Any, path: str, within: tuple[Any, ...] = ()) -> Any:
    """A value shaped like `kind`, whose texts read ``<placeholder: path>``. It is not validated."""
    mark, origin, arguments = f"<placeholder: {path}>", get_origin(kind) or kind, get_args(kind)
    if origin in (Annotated, typing.Required, typing.NotRequired):
        return placeholder(arguments[0], path, within)
    if origin in (typing.Union, types.UnionType):
        members = [each for each in arguments if each is not types.NoneType and each not in within]
        return placeholder(members[0], path, within) if members else None
    if origin is Literal:
        return mark if len(arguments) > 1 and isinstance(arguments[0], str) else arguments[0]
    if not isinstance(origin, type) or origin in (str, bytes):
        return mark
    if origin in _FIXED or kind in within:
        return _FIXED.get(origin)
    if origin is Attachment:
        return Attachment(media_type="application/octet-stream", data=b"", name=mark)
    if issubclass(origin, enum.Enum):
        return next(iter(origin))
    if issubclass(origin, int | float) or origin.__name__ == "Decimal":
        return _Number.marked(mark)
    if (record := _record(origin, path, (*within, kind))) is not None:
        return record
    return _collection(origin, arguments, path, within) if issubclass(origin, Collection) else mark


def _record(kind: type, path: str, within: tuple[Any, ...]) -> Any:
    def members(hints: Mapping[str, Any]) -> dict[str, Any]:
        return {name: placeholder(hint, f"{path}.{name}", within) for name, hint in hints.items()}

    if issubclass(kind, BaseModel):
        hints = {name: field.annotation for name, field in kind.model_fields.items()}
        return kind.model_construct(**members(hints))
    if dataclasses.is_dataclass(kind):
        record: object = object.__new__(kind)
        declared = typing.get_type_hints(kind)
        hints = {field.name: declared[field.name] for field in dataclasses.fields(kind)}
        for name, value in members(hints).items():
            object.__setattr__(record, name, value)
        return record
    return members(typing.get_type_hints(kind)) if hasattr(kind, "__required_keys__") else None


def _collection(
    origin: type, arguments: tuple[Any, ...], path: str, within: tuple[Any, ...]
) -> Any:
    if issubclass(origin, Mapping):
        item = arguments[-1] if arguments else Any
        return {f"<placeholder: a key of {path}>": placeholder(item, f"{path}[key]", within)}
    items = [each for each in arguments or (Any,) if each is not ... and each not in within]
    values = [placeholder(item, f"{path}[{index}]", within) for index, item in enumerate(items)]
    return tuple(values) if origin is tuple else values
