"""Builds and reads the paths that name each place in a run.

A path is the same in every replay::

    book/chapter[2]/draft                 an operation, inside item 2 of a `for_each`
    book/title@editor                     an agent's turn; ``@editor:round-1`` in a protocol
    book/title@editor#model.0             an effect: the turn's first model call
    book/fix#function/patch~3fa9c1d2      a plan that a function ran
"""

import re
from collections.abc import Iterator

__all__ = [
    "SNAPSHOT",
    "below_root",
    "child",
    "effect",
    "item",
    "item_index",
    "items_in",
    "owner_of",
    "segments",
    "steps_around",
    "without_digests",
    "without_indexes",
]

SNAPSHOT = "#snapshot"
"""The path of a run's snapshot. An inner plan has it behind its own path."""

RESERVED = re.compile(r"[/#@~\[\]\x00-\x1f]")
_INDEX = re.compile(r"\[\d+\]")
_DIGEST = re.compile(r"~[0-9a-f]{8}(\.\d+)?")
_WITHIN_A_STEP = re.compile(r"[@#~][^/]*")
_CALLER = re.compile(r"#(function|tool|model)[^/]*(?=/)")


def child(parent: str, name: str) -> str:
    """Return the path of an operation inside a composite."""
    return f"{parent}/{name}"


def item(path: str, index: int) -> str:
    """Return the path of one item of a `for_each`."""
    return f"{path}[{index}]"


def turn(step: str, agent: str, key: str = "", repeat: int = 1) -> str:
    return f"{step}@{agent}{f':{key}' if key else ''}{f'~{repeat}' if repeat > 1 else ''}"


def effect(owner: str, kind: str, *labels: int | str) -> str:
    """Return the path of an effect, as in ``effect("book/title@editor", "model", 0)``."""
    return f"{owner}#{kind}" + ".%s" * len(labels) % labels


def inner_plan(caller: str, name: str, mark: str | int, repeat: int = 1) -> str:
    return f"{caller}/{name}~{mark}{f'.{repeat}' if repeat > 1 else ''}"


def segments(path: str) -> list[str]:
    """Split a path at each operation."""
    return path.split("/")


def name_of(path: str) -> str:
    """Return the name of the innermost operation: ``draft`` for ``book/draft[2]@editor``."""
    return RESERVED.split(path.rpartition("/")[2])[0]


def agent_of(path: str) -> str:
    return re.split("[#:~]", path.rpartition("/")[2].partition("@")[2])[0]


def kind_of(effect_path: str) -> str:
    return effect_path.rpartition("#")[2].partition(".")[0]


def owner_of(effect_path: str) -> str:
    """Return the path of the turn or operation that an effect belongs to."""
    return effect_path.rpartition("#")[0]


def step_of(turn_path: str) -> str:
    return turn_path.rpartition("@")[0]


def item_index(path: str) -> int | None:
    """Return the index that a path ends with, or None if it is not an item's."""
    return int(path[path.rindex("[") + 1 : -1]) if path.endswith("]") else None


def items_in(path: str) -> Iterator[tuple[str, int]]:
    """Yield the path of each list that holds this place, with the index of the item."""
    return ((path[: item.start()], int(item[0][1:-1])) for item in _INDEX.finditer(path))


def steps_around(path: str) -> list[str]:
    """Return the paths of the steps whose turns or effects hold this place, innermost first."""
    return [path[: mark.start()] for mark in re.finditer("[@#]", path)][::-1]


def below_root(path: str) -> str:
    """Return a path without its root operation. The root's own path stays as it is."""
    return path.partition("/")[2] or path


def relative(path: str, root: str, root_name: str) -> str:
    """Return a path as results name it: below `root`, which itself goes by its name."""
    below = path.removeprefix(root)
    return below[1:] if below.startswith("/") else root_name + below


def without_indexes(path: str) -> str:
    """Return the path that all items of a list share: ``a/b`` for ``a[2]/b``."""
    return _INDEX.sub("", path)


def without_digests(path: str) -> str:
    """Return a path whose inner plans are named alike whatever their inputs were."""
    return _DIGEST.sub("", path)


def operations_only(path: str) -> str:
    """Return ``lead/helper`` for ``lead@lead#tool.0.0/helper~3fa9c1d2``."""
    return _WITHIN_A_STEP.sub("", path)


def callers_of(path: str) -> Iterator[str]:
    """Yield the functions, tools and model calls whose inner plans hold this path."""
    return (path[: caller.end()] for caller in _CALLER.finditer(path))


def inner_plans_of(path: str) -> Iterator[str]:
    """Yield the path of each inner plan that holds this place, outermost first."""
    return (path[: mark.end()] for mark in _DIGEST.finditer(path))


def is_in_inner_plan(path: str) -> bool:
    return _CALLER.search(path) is not None


def addresses(path: str) -> tuple[str, ...]:
    """Return what a user may call an operation: its name, its path below the root, or its path."""
    return path.rpartition("/")[2], below_root(path), path


def enclosing(path: str) -> Iterator[str]:
    """Yield the plan's path of each operation that holds this place, outermost first."""
    names = segments(operations_only(without_indexes(path)))
    return ("/".join(names[: depth + 1]) for depth in range(len(names)))
