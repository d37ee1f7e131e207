"""Checks JSON against a JSON Schema, and words the findings so that a model can act on them."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from crewmaster._names import did_you_mean
from crewmaster._values import readable

if TYPE_CHECKING:
    import jsonschema

_MOST_SHOWN = 20


def schema_errors(value: Any, schema: dict[str, Any]) -> list[str]:
    """Return why the value does not fit; nothing if it fits. No reference is ever fetched."""
    from referencing import Registry

    schema = {key: rule for key, rule in schema.items() if key != "$schema"}
    try:
        found = _validator()(schema, registry=Registry()).iter_errors(value)
        reasons = (reason for error in islice(found, _MOST_SHOWN) for reason in _reasons(error))
        return list(dict.fromkeys(reasons))[:_MOST_SHOWN]
    except RecursionError:
        return ["the value, or its schema, is nested too deeply"]


def pydantic_errors(error: ValidationError) -> list[str]:
    """Return Pydantic's findings in the same form."""
    found = error.errors(include_url=False, include_input=False, include_context=False)
    return [_at(each["loc"], each["msg"]) for each in found[:_MOST_SHOWN]]


@cache
def _validator() -> Any:
    """Return a validator for schemas as servers write them, in any draft and with their slips."""
    from jsonschema import Draft7Validator, Draft202012Validator, validators
    from jsonschema.exceptions import UnknownType
    from referencing.exceptions import Unresolvable

    def forgiving(keyword: str, check: Callable[..., Any]) -> Callable[..., Iterator[Any]]:
        def run(validator: Any, rule: Any, value: Any, schema: Any) -> Iterator[Any]:
            if (value is None and schema.get("nullable")) or (
                keyword.startswith("exclusive") and isinstance(rule, bool)
            ):
                return
            is_tuple = keyword == "items" and isinstance(rule, list)
            own = Draft7Validator.VALIDATORS["items"] if is_tuple else check
            try:
                yield from own(validator, rule, value, schema) or ()
            except (re.error, Unresolvable, UnknownType, TypeError, AttributeError):
                return  # a rule that cannot be read passes: the tool's server still has its say

        return run

    checks = {
        name: forgiving(name, check) for name, check in Draft202012Validator.VALIDATORS.items()
    }
    checks["multipleOf"] = forgiving("multipleOf", _multiple_of)
    return validators.extend(Draft202012Validator, checks)  # type: ignore[no-untyped-call]


def _multiple_of(validator: Any, step: Any, value: Any, schema: Any) -> Iterator[Any]:
    """In floats 19.99 is no multiple of 0.01, which is not what a schema's author means."""
    from jsonschema import ValidationError

    if (
        validator.is_type(value, "number")
        and step
        and abs(value / step - round(value / step)) > 1e-9
    ):
        yield ValidationError(f"must be a multiple of {step}")


def _reasons(error: "jsonschema.ValidationError") -> Iterator[str]:
    from jsonschema.exceptions import best_match

    error = best_match([error]) or error
    place, schema, value = [*error.absolute_path], error.schema, error.instance
    rule: Any = error.validator_value
    if error.validator == "required" and isinstance(value, dict):
        yield from (_at([*place, name], "is required") for name in rule if name not in value)
    elif error.validator == "additionalProperties" and isinstance(schema, dict):
        known = schema.get("properties", {})
        for name in value.keys() - known if isinstance(value, dict) else ():
            if repr(name) in error.message:
                yield _at([*place, name], f"is unknown.{did_you_mean(name, known)}")
    elif error.validator in ("enum", "const"):
        allowed = rule if error.validator == "enum" else [rule]
        yield _at(place, f"must be one of {readable(allowed, None)}")
    elif error.validator == "type":
        yield _at(place, f"must be of type {rule if isinstance(rule, str) else ' or '.join(rule)}")
    else:
        yield _at(place, error.message.replace(repr(value), "it", 1))


def _at(place: Any, reason: str) -> str:
    return f"{'.'.join(map(str, place))}: {reason}" if place else reason
