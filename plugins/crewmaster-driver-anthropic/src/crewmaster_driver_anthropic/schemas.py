"""Strict schemas, for the types that Anthropic's grammar can express without losing values."""

from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from crewmaster.execution.schemas import move_to_description, rewrite_schema

__all__ = ["Allowance"]

Schema = dict[str, Any]

_SHAPES = {"type", "anyOf", "$ref", "enum", "const"}
_UNDERSTOOD = _SHAPES | {"title", "description", "$defs", "definitions", "items"}
_UNDERSTOOD |= {"properties", "required", "additionalProperties"}
_INEXPRESSIBLE = {"allOf", "not", "if", "prefixItems", "patternProperties", "dependentSchemas"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "uri", "uuid"}
_FORMATS |= {"ipv4", "ipv6"}
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
}


class _Strict(NamedTuple):
    schema: Schema
    optional: int
    unions: int


class Allowance:
    """What one request may still spend on strict schemas. The output type is served first."""

    def __init__(self) -> None:
        self._tools, self._optional, self._unions = 20, 24, 16

    def for_output(self, schema: Schema) -> Schema | None:
        source = to_json(schema)
        return self._spend(_adapt(source, False)) or self._spend(_adapt(source, True))

    def for_tool(self, schema: Schema) -> Schema | None:
        strict = self._spend(_adapt(to_json(schema), False)) if self._tools else None
        self._tools -= strict is not None
        return strict

    def _spend(self, strict: _Strict | None) -> Schema | None:
        if strict is None or strict.optional > self._optional or strict.unions > self._unions:
            return None
        self._optional -= strict.optional
        self._unions -= strict.unions
        return strict.schema


@lru_cache(maxsize=4096)
def _adapt(source: bytes, require_all: bool) -> _Strict | None:
    original = from_json(source)
    if original.get("properties") == {}:
        original.setdefault("additionalProperties", False)
    expressible = original.get("type") == "object" and not original.keys() & {"anyOf", "oneOf"}
    optional = unions = 0

    def rule(node: Schema) -> Schema:
        nonlocal expressible, optional, unions
        if "oneOf" in node:
            node.setdefault("anyOf", node.pop("oneOf"))
        expressible = expressible and _is_expressible(node)
        if expressible and _has_type(node, "object"):
            fields = node.setdefault("properties", {})
            node["additionalProperties"] = False
            if require_all:
                node["required"] = list(fields)
            optional += len(fields.keys() - set(node.get("required", ())))
        unions += "anyOf" in node or isinstance(node.get("type"), list)
        return _enum_by_type(_constraints_in_words(node))

    schema = rewrite_schema(original, rule)
    return _Strict(schema, optional, unions) if expressible and _is_finite(schema) else None


def _has_type(node: Schema, name: str) -> bool:
    return name in node["type"] if isinstance(node.get("type"), list) else node.get("type") == name


def _is_expressible(node: Schema) -> bool:
    literals = [*node.get("enum", ()), node.get("const")]
    if any(isinstance(value, dict | list) for value in literals):
        return False
    if _has_type(node, "object"):
        fields = node.get("properties", {})
        if node.get("additionalProperties", not fields) is not False:
            return False
        if not all(isinstance(each, dict) for each in fields.values()):
            return False
    if _has_type(node, "array") and not isinstance(node.get("items"), dict):
        return False
    return bool(node.keys() & _SHAPES) and not node.keys() & _INEXPRESSIBLE


def _constraints_in_words(node: Schema) -> Schema:
    kept = _UNDERSTOOD | ({"format"} if node.get("format") in _FORMATS else set())
    if node.get("minItems") in (0, 1):
        kept.add("minItems")
    node = {key: value for key, value in node.items() if key not in ("discriminator", "$schema")}
    return move_to_description(node, [keyword for keyword in node if keyword not in kept])


def _enum_by_type(node: Schema) -> Schema:
    """Split an enum that stands beside a list of types, as a nullable one does, into a union."""
    if "enum" not in node or not isinstance(node.get("type"), list):
        return node
    values, branches = node.pop("enum"), list[Schema]()
    for name in node.pop("type"):
        if fitting := [value for value in values if type(value) in _PYTHON_TYPES.get(name, ())]:
            branches.append({"type": name} if name == "null" else {"type": name, "enum": fitting})
    return {**node, "anyOf": branches}


def _is_finite(schema: Schema) -> bool:
    """Whether every reference leads to a definition, and none back to itself."""
    graph = {
        f"#/{section}/{name}": _references(definition)
        for section in ("$defs", "definitions")
        for name, definition in schema.get(section, {}).items()
    }
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        return False
    return _references(schema) <= graph.keys()


def _references(schema: Schema) -> set[str]:
    found: set[str] = set()

    def collect(node: Schema) -> Schema:
        if "$ref" in node:
            found.add(node["$ref"])
        return node

    rewrite_schema(schema, collect)
    return found
