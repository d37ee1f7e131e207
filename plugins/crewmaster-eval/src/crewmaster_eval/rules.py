"""Scorers that compare an output with what the case expects."""

import math
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from pydantic import NonNegativeFloat

from crewmaster import ConfigurationError
from crewmaster.plugins import Definition, did_you_mean, plain, readable, type_name
from crewmaster_eval.cells import Spelt, column_name, number, structured, truth
from crewmaster_eval.datasets import Case
from crewmaster_eval.inputs import fields_of, without_none
from crewmaster_eval.trials import Trial


class Rule(Definition):
    field: str | None = None
    """The part of the output to look at, such as ``address.city``. All of it by default."""
    column: str = "expected"
    value: Any = None
    """Expected of every case, in place of a column."""
    name: str | None = None

    def __call__(self, trial: Trial) -> bool:
        actual = plain(trial.output)
        for step in self._steps:
            actual = actual.get(step) if isinstance(actual, dict) else None
        return self._holds(actual, self._expected(trial.case))

    def verify(self, case: Case, produces: Any) -> None:
        """Raises `ConfigurationError` if no output could be compared with this case."""
        for step in self._steps:
            fields = fields_of(produces := without_none(produces))
            known = [*fields, *getattr(produces, "model_computed_fields", ())]
            if (fields or produces in (str, int, float, bool)) and step not in known:
                hint = did_you_mean(step, known)
                raise ConfigurationError(f"{type_name(produces)} has no field '{step}'.{hint}")
            produces = fields.get(step)
        expected = self._expected(case)
        try:
            self._verify(expected, without_none(produces))
        except (ValueError, re.error) as error:
            raise case.error(f"{type(self).__name__} cannot use the value: {error}") from None

    @property
    def _steps(self) -> list[str]:
        return self.field.split(".") if self.field else []

    def _expected(self, case: Case) -> Any:
        return _data(self.value if "value" in self.model_fields_set else case.value(self.column))

    def _holds(self, actual: Any, expected: Any) -> bool:
        raise NotImplementedError

    def _verify(self, expected: Any, kind: Any) -> None:
        self._holds("", expected)


class Equals(Rule):
    """Space around text does not count. A cell is read as the type of the output."""

    ignore_case: bool = False

    def _holds(self, actual: Any, expected: Any) -> bool:
        return _same(actual, expected, ignore_case=self.ignore_case, partly=False)

    def _verify(self, expected: Any, kind: Any) -> None:
        _verify_value(expected, kind)


class HasFields(Rule):
    """The output has the expected fields with their values, at any depth, and maybe more."""

    ignore_case: bool = False

    def _holds(self, actual: Any, expected: Any) -> bool:
        return _same(actual, expected, ignore_case=self.ignore_case, partly=True)

    def _verify(self, expected: Any, kind: Any) -> None:
        if not (isinstance(fields := structured(expected), Mapping) and fields):
            raise ValueError(f"{expected!r} does not map fields to values.")
        _verify_value(expected, kind)


class Contains(Rule):
    """The output's text holds the expected text, or a list holds the item. Of a list, all."""

    ignore_case: bool = False

    def _holds(self, actual: Any, expected: Any) -> bool:
        wanted = parsed if isinstance(parsed := structured(expected), list) else [expected]
        if isinstance(actual, list):
            options = {"ignore_case": self.ignore_case, "partly": False}
            return all(any(_same(item, each, **options) for item in actual) for each in wanted)
        text, *parts = (_folded(each, self.ignore_case) for each in (actual, *wanted))
        return actual is not None and all(part in text for part in parts)

    def _verify(self, expected: Any, kind: Any) -> None:
        if structured(expected) in ("", [], None):
            raise ValueError("it is empty, so every output would pass.")


class Matches(Rule):
    """The expected regular expression is found in the output's text."""

    ignore_case: bool = False

    def _holds(self, actual: Any, expected: Any) -> bool:
        flags = re.IGNORECASE if self.ignore_case else re.NOFLAG
        return actual is not None and bool(re.search(_text(expected), _text(actual), flags))


class CloseTo(Rule):
    """The output is a number within either tolerance of the expected one."""

    absolute: NonNegativeFloat = 1e-9
    relative: NonNegativeFloat = 0.0

    def _holds(self, actual: Any, expected: Any) -> bool:
        target = number(expected)
        try:
            gap = abs(number(actual) - target)
        except ValueError:
            return False
        allowed = max(self.absolute, self.relative * abs(target))
        return gap <= allowed or math.isclose(gap, allowed)  # 1.1 - 1.0 is a hair over 0.1


class CalledTools(Rule):
    """The run called the expected tools: a list, or names with commas between them."""

    column: str = "tools"
    only: bool = False
    """And no others."""
    in_order: bool = False

    def __call__(self, trial: Trial) -> bool:
        return self._holds([call.name for call in trial.tool_calls], self._expected(trial.case))

    def _holds(self, actual: Any, expected: Any) -> bool:
        names = structured(expected)
        names = re.findall(r"[^,;\s]+", names) if isinstance(names, str) else names
        if not isinstance(names, list):
            raise ValueError(f"{expected!r} is no list of tools. For none, write [].")
        if (self.only or not names) and {*actual} - {*names}:
            return False
        remaining = iter(actual) if self.in_order else actual
        return all(name in remaining for name in names)


RULES: dict[str, type[Rule]] = {
    column_name(rule.__name__): rule
    for rule in (Equals, HasFields, Contains, Matches, CloseTo, CalledTools)
}


def _data(value: Any) -> Any:
    """As `plain`, but numbers keep their spelling."""
    if isinstance(value, list):
        return [*map(_data, value)]
    if isinstance(value, dict) and all(type(key) is str for key in value):
        return {key: _data(item) for key, item in value.items()}
    return value if isinstance(value, Spelt) else plain(value)


def _text(value: Any) -> str:
    return str(value) if isinstance(value, str | Spelt) else readable(value, indent=None)


def _folded(value: Any, ignore_case: bool) -> str:
    """Without the differences that nobody sees: how an accent is encoded, and no-break spaces."""
    text = unicodedata.normalize("NFC", _text(value)).replace("\xa0", " ")
    return text.casefold() if ignore_case else text


def _same(actual: Any, expected: Any, *, ignore_case: bool, partly: bool) -> bool:
    if actual is None or expected is None:
        return actual is None and expected in (None, "null")
    if isinstance(actual, str):
        return _folded(actual, ignore_case).strip() == _folded(expected, ignore_case).strip()
    if isinstance(actual, bool | int | float):
        try:
            return actual == (truth if isinstance(actual, bool) else number)(expected)
        except ValueError:
            return False
    expected, options = structured(expected), {"ignore_case": ignore_case, "partly": partly}
    if isinstance(actual, list):
        if not isinstance(expected, list) or len(actual) != len(expected):
            return False
        return all(_same(a, e, **options) for a, e in zip(actual, expected, strict=True))
    if not isinstance(expected, dict):
        return False
    spelt = {column_name(key): key for key in actual}
    wanted = {k if k in actual else spelt.get(k, k): v for k, v in expected.items()}
    extra = [key for key in actual if key not in wanted and actual[key] is not None]
    return (partly or not extra) and all(
        key in actual and _same(actual[key], value, **options) for key, value in wanted.items()
    )


def _verify_value(expected: Any, kind: Any) -> None:
    """Refuses an expected value that no output of this type could equal."""
    if expected in (None, "null"):
        return
    if kind in (bool, int, float):
        (truth if kind is bool else number)(expected)
    elif fields := {column_name(name): each for name, each in fields_of(kind).items()}:
        if not isinstance(expected := structured(expected), Mapping):
            raise ValueError(
                f"{expected!r} is no {type_name(kind)}. Set 'field' to one of: {', '.join(fields)}."
            )
        for key, value in expected.items():
            if column_name(key) not in {*fields, *getattr(kind, "model_computed_fields", ())}:
                hint = did_you_mean(key, fields)
                raise ValueError(f"{type_name(kind)} has no field '{key}'.{hint}")
            _verify_value(value, without_none(fields.get(column_name(key))))
