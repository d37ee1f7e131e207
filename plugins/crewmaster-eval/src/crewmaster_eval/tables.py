"""Finds the table in a CSV file: its delimiter, its header and its rows."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from itertools import islice

from crewmaster import ConfigurationError
from crewmaster_eval.cells import column_name

Row = tuple[int, list[str]]

_DELIMITERS = ",;\t|"
_ROWS_TO_SEARCH = 20
_TITLE_ROWS = 3
_FRACTION = re.compile(r"[-+]?\d+[.,]\d+")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)


def read_table(
    text: str, file: str, known: Collection[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line, and its cells that are not empty. `known` columns reveal the header."""
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    delimiters = _DELIMITERS
    if hint := _EXCEL_HINT.match(text):
        delimiters, text = hint[1], "\n" + text[hint.end() :]
    candidates = [
        (delimiter, row)
        for delimiter in delimiters
        for row in islice(_rows(text, delimiter, file, strict=False), _ROWS_TO_SEARCH)
    ]
    if not candidates:
        return
    delimiter, best = max(candidates, key=lambda each: _fitness(each[1], known))
    below = [row for used, row in candidates if used == delimiter and row[0] > best[0]]
    start, header = _header_among([best, *below[:_TITLE_ROWS]], known, file)
    names = [*map(column_name, header)]
    if repeated := next((name for name in names if name and names.count(name) > 1), None):
        raise ConfigurationError(
            f"{file}:{start}: Two columns are called '{repeated}'. Rename one."
        )
    body = "\n" * (start - 1) + text.split("\n", start - 1)[-1]  # a title may hold stray quotes
    rows = [*_rows(body, delimiter, file, strict=True)][1:]
    _refuse_unclear_points(rows, delimiter, file)
    first = next(n for n, heading in enumerate(header) if heading)  # row numbers may come before
    for line, cells in rows:
        if cells == header:  # as where two exports were joined
            continue
        fix = f"Put quotes around a value that holds {delimiter!r}"
        if any(cells[len(names) :]):
            raise ConfigurationError(
                f"{file}:{line}: The row has {len(cells)} cells, and the header on line {start} "
                f"has {len(names)}. {fix}."
            )
        for column, (heading, cell) in enumerate(zip(header, cells, strict=False)):
            if cell and not heading and column > first:
                raise ConfigurationError(
                    f"{file}:{line}: {cell!r} is in column {column + 1}, which has no name on "
                    f"line {start}. {fix}, or name the column."
                )
        yield line, {name: cell for name, cell in zip(names, cells, strict=False) if name and cell}


def _header_among(rows: list[Row], known: Collection[str], file: str) -> Row:
    """The first, unless it is a title that is a known name too, as `Ticket` may be."""
    hits = _fitness(rows[0], known)[0]
    above, *others = ([column_name(cell) for cell in cells if cell] for _, cells in rows)
    for row, names in zip(rows[1:], others, strict=True):
        if names == above or not 0 < hits <= _fitness(row, known)[0]:
            continue
        if len(above) == 1 and row is rows[1] and row[0] > rows[0][0] + 1:
            return row
        if len(above) == 1 or all(name.partition(".")[0] in known for name in names):
            raise ConfigurationError(
                f"{file}:{rows[0][0]}: This line or line {row[0]} could be the header. If this "
                f"one is a title, remove it. If line {row[0]} is a case, move it further down."
            )
    return rows[0]


def _refuse_unclear_points(rows: list[Row], delimiter: str, file: str) -> None:
    """Where decimals have commas, as they do in most files with semicolons, 2.000 is thousands."""
    bare = ((line, cell.strip()) for line, cells in rows for cell in cells)
    numbers = [(line, cell) for line, cell in bare if _FRACTION.fullmatch(cell)]
    marks = {cell.strip("+-0123456789") for _, cell in numbers if not _GROUPED.fullmatch(cell)}
    if "," in marks or (delimiter == ";" and "." not in marks):
        for line, cell in numbers:
            if "." in cell and _GROUPED.fullmatch(cell):
                raise ConfigurationError(
                    f"{file}:{line}: '{cell}' may be a fraction or {cell.replace('.', '')}. Write "
                    f"{cell}0 or {cell.replace('.', '')}."
                )


def _fitness(row: Row, known: Collection[str]) -> tuple[int, int]:
    """Without a known name in sight, the header is the first of the fullest rows."""
    line, cells = row
    hits = len({column_name(cell).partition(".")[0] for cell in cells} & {*known})
    return hits, -line if hits else sum(map(bool, cells))


def _rows(text: str, delimiter: str, file: str, *, strict: bool) -> Iterator[Row]:
    lines = io.StringIO(text).readlines()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            written = "".join(lines[line - 1 : reader.line_num])
            if any(cells := [_trimmed(cell, written) for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ConfigurationError(
            f"{file}:{line}: A quoted value is not closed properly ({error}). Inside quotes, "
            'write a quote as "".'
        ) from None


def _trimmed(cell: str, written: str) -> str:
    """Space inside quotes is part of the value. `csv` does not say which cells had them."""
    bare = cell.strip()
    is_quoted = bare not in ("", cell) and '"' + cell.replace('"', '""') + '"' in written
    return cell if is_quoted else bare
