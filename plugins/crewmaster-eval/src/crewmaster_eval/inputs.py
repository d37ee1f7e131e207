"""Turns a case's columns into the typed inputs of a plan."""

from collections.abc import Container, Mapping, Sequence
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter, ValidationError

from crewmaster.operations.plans import PlanInput
from crewmaster.plugins import type_name
from crewmaster_eval.cells import Spelt, column_name, exact_number, number, structured
from crewmaster_eval.datasets import Case
from crewmaster_eval.kinds import choices_of, fields_of, is_scalar, item_of, without_none
from crewmaster_eval.sameness import Sameness


class Inputs:
    """An input comes from the column of its name, or from the columns named after its fields."""

    def __init__(self, wanted: Sequence[PlanInput], in_context: Container[Any]) -> None:
        self._wanted, self._in_context = wanted, in_context
        self._required = [i for i in wanted if i.required and i.type not in in_context]
        self._adapters: dict[Any, TypeAdapter[Any]] = {}

    @property
    def columns(self) -> list[str]:
        return [name for each in self._wanted for name in (each.name, *fields_of(each.type))]

    def verify_fed(self, cases: Sequence[Case]) -> None:
        """An input whose fields all have defaults would be valid without any column."""
        for each in self._required:
            if not any(self._find(each, case) for case in cases):
                raise cases[0].error(
                    f"No column gives the input {type_name(each.type)}. The case has: "
                    f"{', '.join(cases[0].fields)}. Name a column after one of its fields "
                    f"({', '.join(fields_of(each.type))}), or put it in the context."
                )

    def of(self, case: Case) -> dict[Any, Any]:
        """What the context store has is kept, unless a column of the input's name replaces it."""
        values = {}
        for each in self._wanted:
            if each.name in case.fields or each.type not in self._in_context:
                found = self._find(each, case)
                if found or each.required:
                    values[each.type] = self._validated(each.type, found[0] if found else {}, case)
        return values

    def _find(self, wanted: PlanInput, case: Case) -> list[Any]:
        fields = fields_of(wanted.type)
        own = {column_name(name) for name in fields} - {"expected"}
        names = [wanted.name, "input"] if self._required == [wanted] else [wanted.name]
        for name in names:
            if name in case.fields and (name not in own or isinstance(case.fields[name], Mapping)):
                value = case.fields[name]
                is_bare = len(fields) == 1 and not isinstance(structured(value), Mapping)
                return [dict.fromkeys(fields, value) if is_bare else value]
        if not fields and wanted.required:
            case.value(names[-1])
        spread = {name: value for name, value in case.fields.items() if name in own}
        return [spread] if spread else []

    def _validated(self, kind: Any, value: Any, case: Case) -> Any:
        if kind not in self._adapters:
            self._adapters[kind] = TypeAdapter(kind)
        try:
            return self._adapters[kind].validate_python(_fitted(value, kind), by_name=True)
        except ValidationError as error:
            faults = "; ".join(
                f"'{'.'.join(map(str, each['loc']))}': {each['msg']}".removeprefix("'': ")
                for each in error.errors()
            )
            reason = f"{faults}. The case has values for: {', '.join(case.fields)}."
        except ValueError as error:
            reason = str(error)
        raise case.error(f"This is no valid {type_name(kind)}. {reason}")


def _fitted(value: Any, kind: Any) -> Any:
    """Undoes what the file's format did: all is text in CSV, and 42 is a number in YAML."""
    kind = without_none(kind)
    if kind is str:
        return str(value) if type(value) in (int, float) or isinstance(value, Spelt) else value
    if kind in (int, float) and isinstance(value, str):
        return number(value)
    if kind is Decimal and isinstance(value, str | Spelt):
        return exact_number(value)
    if (choices := choices_of(kind)) and value not in choices:
        return next((choice for choice in choices if Sameness().holds(choice, value)), value)
    if is_scalar(kind):
        return value.strip() if isinstance(value, str) else value
    value, fields = structured(value), fields_of(kind)
    if (item_kind := item_of(kind)) is not None and isinstance(value, list):
        return [_fitted(item, item_kind) for item in value]
    if not (fields and isinstance(value, Mapping)):
        return value
    names = {column_name(name): name for name in fields}
    renamed = {names.get(column_name(key), str(key)): item for key, item in value.items()}
    return {name: _fitted(item, fields.get(name)) for name, item in renamed.items()}
