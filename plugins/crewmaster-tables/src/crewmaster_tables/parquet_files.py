"""Reads and writes Parquet files, a batch at a time."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from crewmaster import ConfigurationError
from crewmaster_tables.columns import names_of
from crewmaster_tables.encoding import as_text, encodable
from crewmaster_tables.sources import Contents, Record, Source, optional_module

_READ_BATCH = 1024
_GROUP_ROWS, _GROUP_CHARACTERS = 20_000, 2**23
_ARROW_TYPES = {
    bool: "bool",
    int: "int64",
    float: "float64",
    datetime.date: "date32",
    datetime.datetime: "timestamp[us]",
}


def read_parquet(source: Source) -> Contents:
    """Take the columns and the number of rows from the file's footer."""
    with _opened(source) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows
        names = names_of(tuple(schema.names))
    columns = dict(zip(schema.names, schema.types, strict=True))
    return Contents(columns, count, partial(_records, source), names)


def _records(source: Source) -> Iterator[Record]:
    with _opened(source) as file:
        batches = file.iter_batches(_READ_BATCH, use_threads=False)
        for position, row in enumerate((r for each in batches for r in each.to_pylist()), 1):
            cells = {heading: value for heading, value in row.items() if value is not None}
            yield f"{source.name}, row {position}", cells, None


@contextmanager
def _opened(source: Source) -> Iterator[Any]:
    arrow, parquet = (optional_module(name, "parquet") for name in ("pyarrow", "pyarrow.parquet"))
    try:
        with parquet.ParquetFile(source.path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise ConfigurationError(f"{source.name} cannot be read as Parquet: {error}") from None


class ParquetOutput:
    """Writes rows in groups. Lists, mappings and mixed columns are stored as text."""

    def __init__(self, path: Path, columns: Mapping[str, Any]) -> None:
        self._arrow = arrow = optional_module("pyarrow", "parquet")
        kinds = [
            kind if isinstance(kind, arrow.DataType) else _ARROW_TYPES.get(kind)
            for kind in columns.values()
        ]
        self._texts = [n for n, kind in enumerate(kinds) if kind is None]
        self._schema = arrow.schema(
            [(encodable(name), kind or "string") for name, kind in zip(columns, kinds, strict=True)]
        )
        self._file = optional_module("pyarrow.parquet", "parquet").ParquetWriter(path, self._schema)
        self._rows: list[list[Any]] = []
        self._characters = 0

    def write(self, values: Sequence[Any]) -> None:
        row = [*values]
        for column in self._texts:
            if row[column] is not None:
                row[column] = text = encodable(as_text(row[column]))
                self._characters += len(text)
        self._rows.append(row)
        if len(self._rows) >= _GROUP_ROWS or self._characters >= _GROUP_CHARACTERS:
            self._write_group()

    def finish(self) -> None:
        self._write_group()
        self._file.close()

    def discard(self) -> None:
        self._file.close()

    def _write_group(self) -> None:
        if self._rows:
            columns = zip(self._schema, zip(*self._rows, strict=True), strict=True)
            arrays = [self._array(field, values) for field, values in columns]
            self._file.write_table(self._arrow.Table.from_arrays(arrays, schema=self._schema))
        self._rows, self._characters = [], 0

    def _array(self, field: Any, values: Sequence[Any]) -> Any:
        try:
            return self._arrow.array(values, field.type)
        except (self._arrow.ArrowException, OverflowError) as error:
            raise ValueError(
                f"A value of '{field.name}' is no {field.type}: {error}. Write .csv or .jsonl."
            ) from None
