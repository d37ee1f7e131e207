"""Reads and writes Excel workbooks, a row at a time."""

import datetime
import math
import pickle
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from decimal import Decimal
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from crewmaster import ConfigurationError
from crewmaster.plugins import did_you_mean
from crewmaster_tables.csv_files import mark_groups
from crewmaster_tables.encoding import as_text, encodable
from crewmaster_tables.headers import LINES_TO_SEARCH, Header, Line, likeliest
from crewmaster_tables.sources import (
    Contents,
    Record,
    Source,
    note_types,
    optional_module,
    type_of,
)

MAX_ROWS = 1_048_575
_MAX_CELL_LENGTH = 32_767
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")


def read_excel(source: Source) -> Contents:
    """Pick the sheet and its header. Parsing is slow, so the rows are kept in a temporary file."""
    openpyxl = optional_module("openpyxl", "excel")
    try:
        with warnings.catch_warnings(action="ignore"), source.path.open("rb") as file:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            with closing(book):
                return _scan(*_pick_sheet(book, source), source)
    except ConfigurationError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl share no class of error
        raise ConfigurationError(
            f"{source.name} cannot be read as a workbook ({error}). It may be damaged, have a "
            "password or be of another format. Save the dataset as .xlsx or .csv."
        ) from None


def _pick_sheet(book: Any, source: Source) -> tuple[Any, list[Line]]:
    """Return the sheet that is named, or the only one with rows, or with the wanted columns."""
    sheets, name = {each.title: each for each in book.worksheets}, source.options.sheet
    if name is not None:
        if name not in sheets:
            raise ConfigurationError(
                f"{source.name} has no sheet '{name}'. It has: {', '.join(sheets)}."
                + did_you_mean(name, sheets)
            )
        return sheets[name], _head(sheets[name], source)
    visible = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
    heads = {title: lines for title in visible if (lines := _head(sheets[title], source))}
    fitting = [title for title, lines in heads.items() if likeliest(lines, source.known)[0][0]]
    if len(titles := fitting or [*heads] or [*sheets][:1]) > 1:
        raise ConfigurationError(
            f"{source.name} has several sheets: {', '.join(titles)}. Choose one with --sheet."
        )
    return sheets[titles[0]], heads.get(titles[0], [])


def _head(sheet: Any, source: Source) -> list[Line]:
    rows = islice(_rows(sheet, source.options.header_row or 1), LINES_TO_SEARCH)
    return [(line, [str(cell).strip() for cell in cells]) for line, cells in rows]


def _scan(sheet: Any, head: list[Line], source: Source) -> Contents:
    if not head and not source.options.header_row:
        return Contents({}, 0, lambda: iter(()))
    header = Header(head, source, "Clear the cell")
    spool = Path(source.resources.enter_context(tempfile.TemporaryDirectory()), "rows")
    count, columns, decimal = 0, dict.fromkeys(header.columns), source.options.decimal
    with spool.open("wb") as file:
        for line, cells in _rows(sheet, header.line + 1):
            if not header.is_repeat(cells):
                if decimal:
                    cells = [mark_groups(c, decimal) if type(c) is str else c for c in cells]
                record = header.record(f"{source.name}:{line}", cells)
                note_types(columns, record[1])
                pickle.dump(record, file)
                count += 1
    return Contents(columns, count, partial(_replay, spool, count), header.names, header.warnings)


def _replay(spool: Path, count: int) -> Iterator[Record]:
    with spool.open("rb") as file:
        for _ in range(count):
            yield pickle.load(file)


def _rows(sheet: Any, first: int) -> Iterator[tuple[int, list[Any]]]:
    sheet.reset_dimensions()  # some programs state a wrong size, which would cut the table
    for line, row in enumerate(sheet.iter_rows(min_row=first), first):
        cells = [*map(_shown, row)]
        if any(cell != "" for cell in cells):
            yield line, cells


def _shown(cell: Any) -> Any:
    """Return a cell's value as a person sees it: a day has no time, and ``00042`` its zeros."""
    value = cell.value
    if isinstance(value, str):
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), value).strip()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value if "h" in cell.number_format.lower() else value.date()
    if type(value) is int and len(pattern := cell.number_format) > 1 and not pattern.strip("0"):
        return str(value).zfill(len(pattern))
    return "" if value is None else value


class ExcelOutput:
    """Writes one sheet, in which text is never a formula."""

    def __init__(self, path: Path, columns: Mapping[str, Any]) -> None:
        self._path, self._headings = path, [*columns]
        self._book = optional_module("openpyxl", "excel").Workbook(write_only=True)
        self._new_cell = optional_module("openpyxl.cell", "excel").WriteOnlyCell
        self._sheet = self._book.create_sheet("Results")
        self._sheet.freeze_panes = "A2"
        self.write(self._headings)

    def write(self, values: Sequence[Any]) -> None:
        self._sheet.append([*map(self._cell, self._headings, values)])

    def finish(self) -> None:
        self._book.save(self._path)

    def discard(self) -> None:
        if not self._sheet.closed:
            self._sheet.close()

    def _cell(self, heading: str, value: Any) -> Any:
        if value is None or _is_native(value):
            return value
        text = _NEEDS_ESCAPE.sub(lambda c: f"_x{ord(c[0]):04X}_", encodable(as_text(value)))
        if len(text) > _MAX_CELL_LENGTH:
            raise ValueError(
                f"A value of '{heading}' has {len(text):,} characters, and an Excel cell holds "
                f"{_MAX_CELL_LENGTH:,}. Write .csv or .jsonl."
            )
        if not text.startswith(("=", "#")):
            return text
        cell = self._new_cell(self._sheet, text)
        cell.data_type = "s"
        return cell


def _is_native(value: Any) -> bool:
    """Tell whether Excel has a type that holds the value whole."""
    if isinstance(value, datetime.date | datetime.time):
        return getattr(value, "tzinfo", None) is None and getattr(value, "year", 1900) >= 1900
    if isinstance(value, Decimal):
        return value.is_finite() and len(value.as_tuple().digits) <= 15
    return type_of(value) in (bool, int, float) and math.isfinite(value)
