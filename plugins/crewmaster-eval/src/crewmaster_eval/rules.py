"""Scorers that compare an output with what the case expects."""

import math
import re
from collections.abc import Set
from typing import Any

from pydantic import NonNegativeFloat

from crewmaster.plugins import Definition
from crewmaster_eval.cells import column_name, number, structured
from crewmaster_eval.datasets import Case
from crewmaster_eval.expectations import verify_expected
from crewmaster_eval.kinds import choices_of, is_scalar, item_of, part_of, without_none
from crewmaster_eval.sameness import Sameness, folded, opened, text_of
from crewmaster_eval.trials import Trial

_NOT_IN_AN_ALIAS = re.compile(r"[^A-Za-z0-9_-]")
"""Models see a tool's name with `_` for each of these, and a run records that alias."""


class Rule(Definition):
    field: str | None = None
    """The part of the output to look at, such as ``items.0.city``. All of it by default."""
    column: str = "expected"
    value: Any = None
    """Expected of every case, in place of a column."""
    name: str | None = None

    def __call__(self, trial: Trial) -> bool:
        actual = opened(trial.output)
        for step in self._steps:
            parts = {str(n): v for n, v in enumerate(actual)} if type(actual) is list else actual
            actual = opened(parts.get(step)) if isinstance(parts, dict) else None
        return self._holds(actual, self._expected(trial.case))

    def verify(self, case: Case, produces: Any) -> None:
        """Raises `ConfigurationError` if no output could be compared with this case."""
        for step in self._steps:
            produces = part_of(produces, step)
        expected = self._expected(case)
        try:
            self._verify_column(expected, without_none(produces))
            self._verify(expected, produces)
        except (ValueError, re.error) as error:
            raise case.error(f"{type(self).__name__} cannot use the value: {error}") from None

    def _verify_column(self, expected: Any, kind: Any) -> None:
        """`field` picks a part of the output only, not of what is expected."""
        has_no_fields = is_scalar(kind) or item_of(kind) is not None
        if self.field and has_no_fields and isinstance(expected, dict):
            for path in (self._steps, self._steps[-1:]):
                if column_name(path[0]) in map(column_name, expected):
                    column = ".".join([self.column, *path])
                    raise ValueError(f"it has fields of its own. Set 'column' to '{column}'.")

    @property
    def _steps(self) -> list[str]:
        return self.field.split(".") if self.field else []

    def _expected(self, case: Case) -> Any:
        return opened(self.value if "value" in self.model_fields_set else case.value(self.column))

    def _holds(self, actual: Any, expected: Any) -> bool:
        raise NotImplementedError

    def _verify(self, expected: Any, kind: Any) -> None:
        self._holds("", expected)

    def _verify_choices(self, expected: Any, kind: Any) -> None:
        choices = [*map(opened, choices_of(without_none(kind)))]
        if choices and not any(self._holds(each, expected) for each in choices):
            raise ValueError(f"{expected!r} fits none of: {', '.join(map(text_of, choices))}.")


class Equals(Rule):
    """Space around text does not count. A cell is read as the type of the output."""

    ignore_case: bool = False

    def _holds(self, actual: Any, expected: Any) -> bool:
        return Sameness(self.ignore_case).holds(actual, expected)

    def _verify(self, expected: Any, kind: Any) -> None:
        verify_expected(expected, kind, Sameness(self.ignore_case))


class HasFields(Rule):
    """The output has the expected fields with their values, at any depth, and maybe more."""

    ignore_case: bool = False

    def _holds(self, actual: Any, expected: Any) -> bool:
        return Sameness(self.ignore_case, partly=True).holds(actual, expected)

    def _verify(self, expected: Any, kind: Any) -> None:
        if not (isinstance(fields := structured(expected), dict) and fields):
            raise ValueError(f"{expected!r} does not map fields to values.")
        verify_expected(expected, kind, Sameness(self.ignore_case, partly=True))


class Contains(Rule):
    """The output's text holds the expected text, or a list holds the item. Of a list, all."""

    ignore_case: bool = False

    def _holds(self, actual: Any, expected: Any) -> bool:
        wanted = _each_of(expected)
        if isinstance(actual, list | Set):
            same = Sameness(self.ignore_case).holds
            return all(any(same(item, each) for item in actual) for each in wanted)
        text, *parts = (folded(each, self.ignore_case) for each in (actual, *wanted))
        return actual is not None and all(part in text for part in parts)

    def _verify(self, expected: Any, kind: Any) -> None:
        if expected in ("", None) or not _each_of(expected):
            raise ValueError("it is empty, so every output would pass.")
        self._verify_choices(expected, kind)
        if (item := item_of(without_none(kind))) is not None:
            for each in _each_of(expected):
                verify_expected(each, item, Sameness(self.ignore_case))


class Matches(Rule):
    """The expected regular expression is found in the output's text."""

    ignore_case: bool = False

    def _holds(self, actual: Any, expected: Any) -> bool:
        flags = re.IGNORECASE if self.ignore_case else re.NOFLAG
        return actual is not None and bool(re.search(text_of(expected), text_of(actual), flags))

    def _verify(self, expected: Any, kind: Any) -> None:
        re.compile(text_of(expected))
        self._verify_choices(expected, kind)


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
        if not isinstance(names, list | Set):
            raise ValueError(f"{expected!r} is no list of tools. For none, write [].")
        actual, names = ([_NOT_IN_AN_ALIAS.sub("_", str(n)) for n in of] for of in (actual, names))
        if (self.only or not names) and {*actual} - {*names}:
            return False
        remaining = iter(actual) if self.in_order else actual
        return all(name in remaining for name in names)


RULES: dict[str, type[Rule]] = {
    column_name(rule.__name__): rule
    for rule in (Equals, HasFields, Contains, Matches, CloseTo, CalledTools)
}


def _each_of(expected: Any) -> list[Any]:
    return [*items] if isinstance(items := structured(expected), list | Set) else [expected]
