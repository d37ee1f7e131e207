"""One budget for a rendering, so that no template can hang a run or fill the memory."""

import re
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

from crewmaster.errors import LimitExceededError

MAX_PROMPT_CHARS = 16 * 2**20
MAX_TEMPLATE_STEPS = 10_000_000
_MOST_BUILT = 2**31
_PADDERS = frozenset(
    {"ljust", "rjust", "center", "zfill", "expandtabs", "indent", "batch", "slice"}
)
_FORMAT_WIDTH = re.compile(r"(?:%[-#0 +]*\d*\.?|\{[^{}]*:[^{}]*?)(\d{8,})")


class Allowance:
    """Counts the passes through loops, the calls, and the size of all that they build."""

    def __init__(self) -> None:
        self._steps, self._built = MAX_TEMPLATE_STEPS, _MOST_BUILT

    def each(self, items: Iterable[Any]) -> Iterable[Any]:
        """Return a loop's items, and count them."""
        if isinstance(items, Sized):
            self.step(len(items))
            return items
        return self._counted(items)

    def step(self, count: int = 10) -> None:
        """Count work. A pass through a loop is one step, a call ten, and a macro forty."""
        self._steps -= count
        if self._steps < 0:
            raise LimitExceededError(
                f"The template takes over {MAX_TEMPLATE_STEPS:,} steps (MAX_TEMPLATE_STEPS). "
                "Work the value out in a function or a projector."
            )

    def built(self, value: Any) -> Any:
        """Count a value that the template has made, and return it."""
        if isinstance(value, str | list | tuple | bytes):
            refuse_past_limit(len(value))
            self._built -= len(value)
            if self._built < 0:
                raise LimitExceededError(
                    "The values that the template builds add up to over 2 GiB. Join a list once, "
                    "or work the value out in a function or a projector."
                )
        return value

    def _counted(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self.step(1)
            yield item


def expanded_size(value: Any, known: dict[int, int]) -> int:
    """Return about how long nested lists are in print. One that recurs is measured once."""
    if not isinstance(value, list | tuple | dict):
        return len(value) if isinstance(value, str) else 1
    if id(value) not in known:
        known[id(value)] = 0
        parts = value.values() if isinstance(value, dict) else value
        known[id(value)] = 1 + sum(expanded_size(part, known) for part in parts)
    return known[id(value)]


def refuse_oversized(name: str, subject: Any, arguments: Sequence[Any]) -> None:
    """Refuse, before it runs, a method or filter whose one call would build too much."""
    if name in _PADDERS:
        lines = subject.count("\n" if name == "indent" else "\t") if isinstance(subject, str) else 0
        times = lines + 1 if name in ("indent", "expandtabs") else 1
        times *= 16 if name == "slice" else 1  # it makes that many lists
        for width in arguments:
            refuse_past_limit(times * (width if isinstance(width, int) else len(str(width))))
    elif not isinstance(subject, str):
        return
    elif name == "replace" and len(arguments) >= 2 and isinstance(arguments[0], str):
        refuse_past_limit(subject.count(arguments[0]) * len(str(arguments[1])))
    elif name == "join" and arguments and isinstance(arguments[0], Sized):
        refuse_past_limit(len(subject) * len(arguments[0]))
    elif name in ("format", "format_map", "%"):
        is_indirect = "*" in subject or re.search(r":[^}]*\{", subject)
        widths = [each for each in arguments if isinstance(each, int)] if is_indirect else []
        for width in (*widths, *map(int, _FORMAT_WIDTH.findall(subject))):
            refuse_past_limit(width)


def refuse_past_limit(size: int) -> None:
    if size > MAX_PROMPT_CHARS:
        raise LimitExceededError(
            "The rendered prompt is over the limit of 16 MiB (MAX_PROMPT_CHARS). "
            "Pass less data, or split the work with for_each."
        )
