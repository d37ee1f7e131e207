"""Finds the header among the first lines of a CSV file or a sheet, and lays rows under it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from crewmaster_tables.columns import column_name, names_of
from crewmaster_tables.sources import Record, Source

Line = tuple[int, list[str]]
"""A line's number, and its cells."""

LINES_TO_SEARCH = 20
FENCE = re.compile(r"(```+|~~~+) ?\w*")
_TITLE_LINES = 3


def is_fence(cells: Sequence[str]) -> bool:
    """Tell whether a line opens or closes a block of Markdown code."""
    return bool(FENCE.fullmatch(cells[0])) and not any(cells[1:])


def likeliest(lines: Sequence[Line], known: Collection[str]) -> tuple[tuple[int, ...], Line]:
    """Pick the line with most known names, or else the first that is as wide as the table.

    Its rank comes with it, to compare delimiters or sheets. The rank starts with the names found.
    """
    lines = [line for line in lines if not is_fence(line[1])] or lines
    best = max(lines, key=lambda line: _hits(line, known))
    if hits := _hits(best, known):
        return (hits, -best[0], len(best[1])), best
    ((usual, times),) = Counter(len(cells) for _, cells in reversed(lines)).most_common(1)
    widths = [_width(lines, index) for index in range(len(lines))]
    needed = min(usual, max(widths))
    best = next(line for line, width in zip(lines, widths, strict=True) if width >= needed)
    return (0, needed > 1, times, needed, -best[0]), best


def _hits(line: Line, known: Collection[str]) -> int:
    return len({column_name(cell[:200]).partition(".")[0] for cell in line[1]} & {*known})


def _width(lines: Sequence[Line], index: int) -> int:
    """Count the filled cells, and the blank ones above row labels, as pandas writes them."""
    cells = lines[index][1]
    filled = sum(map(bool, cells))
    below = lines[index + 1][1][0] if index + 1 < len(lines) else ""
    has_labels = below.isdigit() or (below and index == 0 and filled > 1)
    return filled + (next(n for n, cell in enumerate(cells) if cell) if has_labels else 0)


def find_header(lines: Sequence[Line], source: Source) -> Line:
    """Return the header. Raises `ConfigurationError` if two lines could be it."""
    options, known = source.options, source.known
    if options.columns:
        return options.header_row or 0, [*options.columns]
    if options.header_row:
        if not lines or lines[0][0] != options.header_row:
            raise source.error(options.header_row, "--header-row names a line that is empty.")
        return lines[0]
    (hits, *_), first = likeliest(lines, known)
    above = [column_name(cell) for cell in first[1] if cell]
    for index, line in enumerate([each for each in lines if each[0] > first[0]][:_TITLE_LINES]):
        names = [column_name(cell) for cell in line[1] if cell]
        if names == above or not 0 < hits <= _hits(line, known):
            continue
        if len(above) == 1 and index == 0 and line[0] > first[0] + 1:
            return line  # under a title that is a known name too, as `Ticket` may be
        if len(above) == 1 or all(name.partition(".")[0] in known for name in names):
            raise source.error(
                first[0],
                f"This line or line {line[0]} could be the header. If this one is a title, remove "
                "it; or say which with --header-row.",
            )
    return first


class Header:
    """Gives each cell of a row its heading."""

    def __init__(self, lines: Sequence[Line], source: Source, fix: str) -> None:
        self.line, self.cells = find_header(lines, source)
        self._fix = fix
        try:
            self.names = names_of(tuple(filter(None, self.cells)))
        except ValueError as error:
            raise source.error(self.line, error) from None
        first = next((n for n, heading in enumerate(self.cells) if heading), 0)
        self._headings = [*(f"(column {n + 1})" for n in range(first)), *self.cells[first:]]
        self._gaps = [n for n, heading in enumerate(self._headings) if not heading]
        self.columns = [*filter(None, self._headings)]
        self.warnings = [
            f"{source.name}:{line}: This line is skipped, as line {self.line} is the header. "
            "If it is not, set --header-row."
            for line, cells in lines
            if line < self.line and sum(map(bool, cells)) >= len(self.names) and not is_fence(cells)
        ]

    def is_repeat(self, cells: Sequence[Any]) -> bool:
        """Tell whether a row is the header again, as in joined exports. One cell may be a value."""
        return len(self.columns) > 1 and cells == self.cells

    def record(self, origin: str, cells: Sequence[Any], fault: str | None = None) -> Record:
        """Pair a row's cells with their headings. Empty cells are left out."""
        width = len(self._headings)
        paired = {h: cell for h, cell in zip(self._headings, cells, strict=False) if cell != ""}
        if len(cells) > width and (extra := [str(cell) for cell in cells[width:] if cell != ""]):
            fault = fault or (
                f"The row has {len(cells)} cells, and the header on line {self.line} has {width}. "
                f"{self._fix}. Left over: {', '.join(map(repr, extra))}."
            )
        if paired.pop("", None) is not None:
            column = next(n for n in self._gaps if cells[n] != "")
            fault = fault or (
                f"{cells[column]!r} is in column {column + 1}, which has no name on line "
                f"{self.line}. {self._fix}, or name the column."
            )
        return origin, paired, fault
