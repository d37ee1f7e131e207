"""Checks JSON against a hand-written JSON Schema. Keywords that it does not know pass."""

import operator
import re
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from crewmaster._names import did_you_mean
from crewmaster._values import readable

_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
}
_BOUNDS = {
    "minimum": (operator.ge, "at least"),
    "maximum": (operator.le, "at most"),
    "exclusiveMinimum": (operator.gt, "more than"),
    "exclusiveMaximum": (operator.lt, "less than"),
}
_SIZES: dict[type, tuple[str, str]] = {
    str: ("Length", "characters"),
    list: ("Items", "items"),
    dict: ("Properties", "keys"),
}
_MOST_SHOWN = 20


def schema_errors(value: Any, schema: dict[str, Any]) -> list[str]:
    """Why the value does not fit, in words that a model can act on; empty if it fits."""
    try:
        return list(_Validator(schema).errors(value, schema, ""))[:_MOST_SHOWN]
    except RecursionError:
        return ["the value, or its schema, is nested too deeply"]


def pydantic_errors(error: ValidationError) -> list[str]:
    """Pydantic's findings in the same form."""
    found = error.errors(include_url=False, include_input=False, include_context=False)
    return [_at(".".join(map(str, each["loc"])), each["msg"]) for each in found[:_MOST_SHOWN]]


def _at(place: str, reason: str) -> str:
    return f"{place.lstrip('.')}: {reason}" if place else reason


def _is(value: Any, name: str) -> bool:
    whole = name == "integer" and isinstance(value, float) and value.is_integer()
    return name not in _TYPES or type(value) in _TYPES[name] or whole


def _same(left: Any, right: Any) -> bool:
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


class _Validator:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root

    def errors(self, value: Any, schema: Any, place: str) -> Iterator[str]:
        if schema is False:
            yield _at(place, "is not allowed")
        if not isinstance(schema, dict) or (value is None and schema.get("nullable")):
            return
        wanted = schema.get("type", [])
        wanted = [wanted] if isinstance(wanted, str) else wanted
        if wanted and not any(_is(value, name) for name in wanted):
            yield _at(place, f"must be of type {' or '.join(wanted)}")
            return
        yield from (_at(place, reason) for reason in self._own(value, schema))
        yield from self._combined(value, schema, place)
        if isinstance(value, dict):
            yield from self._members(value, schema, place)
        elif isinstance(value, list):
            leading, rest = schema.get("prefixItems", []), schema.get("items")
            if isinstance(rest, list):
                leading, rest = rest, None
            for index, item in enumerate(value):
                rule = leading[index] if index < len(leading) else rest
                yield from self.errors(item, rule, f"{place}.{index}")

    def _own(self, value: Any, schema: dict[str, Any]) -> Iterator[str]:
        allowed = [schema["const"]] if "const" in schema else schema.get("enum")
        if allowed is not None and not any(_same(value, each) for each in allowed):
            yield f"must be one of {readable(allowed, None)}"
        if type(value) in (int, float):
            for keyword, (holds, words) in _BOUNDS.items():
                if type(schema.get(keyword)) in (int, float) and not holds(value, schema[keyword]):
                    yield f"must be {words} {schema[keyword]}"
            if (step := schema.get("multipleOf")) and abs(
                value / step - round(value / step)
            ) > 1e-9:
                yield f"must be a multiple of {step}"
        if type(value) in _SIZES:
            suffix, unit = _SIZES[type(value)]
            if len(value) < schema.get(f"min{suffix}", 0):
                yield f"must have at least {schema[f'min{suffix}']} {unit}"
            if len(value) > schema.get(f"max{suffix}", len(value)):
                yield f"must have at most {schema[f'max{suffix}']} {unit}"
        if isinstance(value, str) and not _matches(schema.get("pattern", ""), value):
            yield f"must match {schema['pattern']}"
        unique = isinstance(value, list) and schema.get("uniqueItems")
        if unique and len({*map(readable, value)}) < len(value):
            yield "must not repeat an item"

    def _combined(self, value: Any, schema: dict[str, Any], place: str) -> Iterator[str]:
        def failures(rule: Any) -> list[str]:
            return list(self.errors(value, rule, place))

        if str(reference := schema.get("$ref")).startswith("#"):
            target: Any = self._root
            for step in reference.split("/")[1:]:  # type: ignore[union-attr]
                name = step.replace("~1", "/").replace("~0", "~")
                target = target.get(name) if isinstance(target, dict) else None
            yield from failures(target)
        for rule in schema.get("allOf", ()):
            yield from failures(rule)
        for keyword in ("anyOf", "oneOf"):
            attempts = [failures(rule) for rule in schema.get(keyword, ())]
            if attempts and all(attempts):
                yield from min(attempts, key=len)
            elif keyword == "oneOf" and attempts.count([]) > 1:
                yield _at(place, "must fit exactly one of the alternatives")
        if "not" in schema and not failures(schema["not"]):
            yield _at(place, "is not allowed")
        if "if" in schema:
            yield from failures(schema.get("else" if failures(schema["if"]) else "then"))

    def _members(self, value: dict[str, Any], schema: dict[str, Any], place: str) -> Iterator[str]:
        properties, required = schema.get("properties", {}), schema.get("required")
        for name in required if isinstance(required, list) else ():
            if name not in value:
                yield _at(f"{place}.{name}", "is required")
        for name, item in value.items():
            patterns = schema.get("patternProperties", {}).items()
            rules = [rule for pattern, rule in patterns if _matches(pattern, name)]
            rules += [properties[name]] if name in properties else []
            if not rules and schema.get("additionalProperties") is False:
                yield _at(f"{place}.{name}", f"is unknown.{did_you_mean(name, properties)}")
                continue
            for rule in rules or [schema.get("additionalProperties")]:
                yield from self.errors(item, rule, f"{place}.{name}")


def _matches(pattern: str, text: str) -> bool:
    try:
        return re.search(pattern, text) is not None
    except re.error:  # JavaScript syntax that Python lacks
        return True
