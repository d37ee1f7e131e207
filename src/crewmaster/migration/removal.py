"""Stand-ins for removed names: they import, and refuse to be used."""

from typing import Any, NoReturn, Self

from crewmaster.errors import EntryPointRemovedError
from crewmaster.migration.legacy import LAST_LEGACY_LINE, LEGACY, LegacyName


class Removed:
    """Not a class, so that it also refuses beside a base that has a metaclass of its own.

    It may stand in annotations, subscripted or in a union.
    """

    def __init__(self, legacy: LegacyName, page: str) -> None:
        self.__name__ = legacy.name
        self.__doc__ = (
            f"{legacy.name} was removed in CrewMaster 2. Use {legacy.replacement}: see {page}, and "
            f"run `crewmaster migrate .` to find every use. The last line that has it is "
            f"'{LAST_LEGACY_LINE}'; install that in a separate environment."
        )

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise EntryPointRemovedError(str(self.__doc__))

    __mro_entries__ = __call__

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self()

    def __getitem__(self, _: Any) -> Self:
        return self

    __or__ = __ror__ = __getitem__
    __iter__ = None  # or `__getitem__` would make it an endless sequence

    def __instancecheck__(self, _: object) -> bool:
        return False

    def __repr__(self) -> str:
        return f"<removed {self.__name__}>"


_STAND_INS = {each: Removed(each, pattern.page) for pattern in LEGACY for each in pattern.names}


def removed_names(module: str) -> dict[str, Removed]:
    """The stand-ins that belong in a legacy module."""
    return {each.name: removed for each, removed in _STAND_INS.items() if module in each.modules}
