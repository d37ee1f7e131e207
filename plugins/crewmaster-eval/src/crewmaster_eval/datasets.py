"""Cases, from JSON Lines, YAML or CSV files or from code."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crewmaster import ConfigurationError
from crewmaster.plugins import decode_text, did_you_mean, read_yaml
from crewmaster_eval.cells import column_name, spelt_number, structured
from crewmaster_eval.tables import read_table

_SPACE = re.compile(r"[\s\ufeff]*")


@dataclass(frozen=True)
class Case:
    """One row of a dataset."""

    id: str
    """Its `id` column, or else its position, from 1."""
    fields: Mapping[str, Any]
    """By column name, in snake_case. ``a.b`` is the key ``b`` of the column ``a``."""
    origin: str = field(default="", compare=False)
    """Where it was written, for messages."""

    @property
    def expected(self) -> Any:
        return self.fields.get("expected")

    def value(self, column: str) -> Any:
        """Raises `ConfigurationError` if the case has nothing in that column."""
        found: Any = self.fields
        steps = column_name(column).split(".")
        for depth, step in enumerate(steps):
            found = structured(found)
            parts = found if isinstance(found, Mapping) else {}
            named = {".".join([*steps[:depth], column_name(key)]): key for key in parts}
            if (name := ".".join([*steps[:depth], step])) not in named:
                others = ", ".join(named or self.fields)
                raise self.error(
                    f"There is no value for '{name}'. The case has: {others}."
                    + did_you_mean(name, named)
                )
            found = parts[named[name]]
        return found

    def error(self, reason: object) -> ConfigurationError:
        return ConfigurationError(f"{self.origin or f'Case {self.id}'}: {reason}")


def load_dataset(path: str | os.PathLike[str], *, columns: Collection[str] = ()) -> list[Case]:
    """Read a file by its suffix. `columns` are names that help to find a CSV file's header.

    Raises `ConfigurationError` with the file, the line and the cause.
    """
    file, suffix = os.fspath(path), Path(path).suffix.lower()
    if suffix not in (".jsonl", ".ndjson", ".json", ".yaml", ".yml", ".csv", ".tsv"):
        raise ConfigurationError(f"{file}: Save the dataset as a .jsonl, .yaml or .csv file.")
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise ConfigurationError(f"{file} cannot be read: {error.strerror}.") from None
    if content.startswith(b"PK\x03\x04"):
        raise ConfigurationError(f"{file} is a workbook or an archive. Export it as UTF-8 CSV.")
    text = decode_text(content, file)
    rows: Iterable[tuple[str, Any]]
    if suffix in (".csv", ".tsv"):
        known = {"id", "input", "expected", *(column_name(c).partition(".")[0] for c in columns)}
        rows = ((f"{file}:{line}", row) for line, row in read_table(text, file, known))
    elif suffix in (".yaml", ".yml"):
        rows = _listed(read_yaml(text, file, parse_number=spelt_number), file)
    else:
        rows = _json_rows(text, file)
    return as_cases(rows, file)


def as_cases(rows: Iterable[tuple[str, Any]], dataset: str) -> list[Case]:
    """From pairs of an origin and a mapping, or a ready `Case`."""
    cases: dict[str, Case] = {}
    for position, (origin, row) in enumerate(rows, 1):
        case = row if isinstance(row, Case) else _case(row, origin, position)
        if case.id in cases:
            raise case.error(f"The id '{case.id}' is taken by {cases[case.id].origin}. Change one.")
        cases[case.id] = case
    if not cases:
        raise ConfigurationError(f"{dataset} has no cases.")
    return list(cases.values())


def _case(row: Any, origin: str, position: int) -> Case:
    if not isinstance(row, Mapping):
        raise ConfigurationError(
            f"{origin}: A case must map names to values, and this is a {type(row).__name__}."
        )
    fields: dict[str, Any] = {}
    for heading, value in row.items():
        *parents, name = column_name(heading).split(".")
        holder = fields
        for parent in parents:
            holder = holder.setdefault(parent, {}) if isinstance(holder, dict) else holder
        if not isinstance(holder, dict) or name in holder:
            raise ConfigurationError(f"{origin}: '{heading}' is given twice. Keep one.")
        holder[name] = dict(value) if isinstance(value, dict) else value
    return Case(str(position if fields.get("id") is None else fields["id"]), fields, origin)


def _listed(data: Any, file: str) -> list[tuple[str, Any]]:
    if isinstance(data, dict) and "cases" in data:
        data = data["cases"]
    if not isinstance(data, list | None):
        raise ConfigurationError(f"{file} must hold a list of cases, alone or under 'cases'.")
    return [(f"{file}, case {n}", row) for n, row in enumerate(data or (), 1) if row is not None]


def _json_rows(text: str, file: str) -> Iterator[tuple[str, Any]]:
    """Values one after another, so that indented objects and one array are read as well."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=spelt_number)
    end, line, counted = 0, 1, 0
    while (gap := _SPACE.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise ConfigurationError(f"{file}:{line}: Invalid JSON: {error}.") from None
        if isinstance(value, list) or (isinstance(value, dict) and list(value) == ["cases"]):
            yield from _listed(value, file)
        else:
            yield f"{file}:{line}", value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(data := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"'{next(key for key in keys if keys.count(key) > 1)}' is set twice")
    return data
