"""Adapts JSON Schemas, so that what the server then produces is valid for the original type."""

import re
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from pydantic_core import from_json, to_json

from crewmaster.execution.runtime import RuntimeRequest
from crewmaster.execution.schemas import move_to_description, rewrite_schema, schema_instruction
from crewmaster.tools.models import ToolSchema
from crewmaster_http import OptionalParts, merge_root_branches

__all__ = ["Dialect"]

Schema = dict[str, Any]

_MAX_PROPERTIES, _MAX_ENUM_VALUES, _MAX_LEVELS = 5000, 1000, 10
_MAX_REPEATS = 1000  # a grammar spells out each repetition, and servers refuse long ones
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_KEPT = {
    *("type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs", "definitions"),
    *("properties", "required", "additionalProperties", "items", "format", "pattern", *_COUNTS),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_STRUCTURAL = {"allOf", "not", "if", "patternProperties", "prefixItems", "dependentSchemas"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_NO_STRICT_LITERAL = re.compile(r'["\n\r]')
_EXOTIC_PATTERN = re.compile(r"\(\?[^:]|\\[pPAZzbB1-9]")


@dataclass(frozen=True)
class Dialect:
    """What a server can be told about schemas."""

    hosted: bool
    enforce: bool

    def output(self, request: RuntimeRequest, parts: OptionalParts) -> tuple[Schema | None, str]:
        """Return the format for the server to enforce, and the words for the prompt."""
        if (schema := request.json_schema) is None:
            return None, ""
        loose, strict, instruction = _output(to_json(schema), self.hosted)
        # A compatible server's grammar would suppress tool calls.
        wanted = self.enforce and (self.hosted or not request.tools)
        if not (wanted and parts.keep("response_format", schema)):
            return None, instruction
        output_format = strict if strict and parts.keep("strict", schema) else loose
        return output_format, "" if self.hosted else instruction

    def function(self, tool: ToolSchema, parts: OptionalParts) -> Schema:
        loose, strict = _parameters(to_json(tool.input_schema), self.hosted, self.enforce)
        function = {"name": tool.name, "description": tool.description, "parameters": loose}
        if strict and parts.keep("strict", strict):
            return {**function, "parameters": strict, "strict": True}
        return function


class _NotStrict(Exception):
    """Strict mode cannot express the schema without losing values."""


@lru_cache(maxsize=1024)
def _output(source: bytes, hosted: bool) -> tuple[Schema, Schema | None, str]:
    """Return the output format, its strict form if it has one, and the schema in words."""
    schema = from_json(source)
    name = re.sub(r"[^A-Za-z0-9_-]", "_", str(schema.get("title") or "Answer"))[:64]
    accepted = rewrite_schema(schema, _for_openai if hosted else _for_grammar)
    strict = _strict(accepted, keep_optional=False)
    return (
        {"name": name, "schema": accepted, "strict": False},
        strict and {"name": name, "schema": strict, "strict": True},
        schema_instruction(schema),
    )


@lru_cache(maxsize=4096)
def _parameters(source: bytes, hosted: bool, enforce: bool) -> tuple[Schema, Schema | None]:
    """Return a tool's parameters, and their strict form if they have one."""
    given = merge_root_branches(from_json(source))
    schema = {"type": "object", "properties": {}, **given}
    if not hosted:
        return rewrite_schema(schema, _for_grammar), None
    accepted = rewrite_schema(schema, _for_openai)
    wanted = enforce and "properties" in given
    return accepted, _strict(accepted, keep_optional=True) if wanted else None


def _for_openai(node: Schema) -> Schema:
    members = node.get("prefixItems")
    if members and node.get("maxItems") == len(members) == members.count(members[0]):
        node["items"] = node.pop("prefixItems")[0]
    if node.get("type") == "array":
        node.setdefault("items", {})  # demanded even outside strict mode
    rejected = ["minLength", "maxLength"]
    if _EXOTIC_PATTERN.search(node.get("pattern", "")):
        rejected.append("pattern")
    return move_to_description(node, rejected)


def _for_grammar(node: Schema) -> Schema:
    too_long = [keyword for keyword in _COUNTS if node.get(keyword, 0) > _MAX_REPEATS]
    return move_to_description(node, ["pattern", *too_long])


def _strict(schema: Schema, *, keep_optional: bool) -> Schema | None:
    if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "enum"}:
        return None
    if schema.get("properties") == {}:
        schema = {"additionalProperties": False, **schema}
    nodes: list[Schema] = []
    try:
        strict = rewrite_schema(schema, partial(_close, nodes=nodes, keep_optional=keep_optional))
        fits = (
            sum(len(node.get("properties", ())) for node in nodes) <= _MAX_PROPERTIES
            and sum(len(node.get("enum", ())) for node in nodes) <= _MAX_ENUM_VALUES
            and _levels(strict, strict, {"#": 0}) <= _MAX_LEVELS
        )
    except _NotStrict:
        return None
    return strict if fits else None


def _close(node: Schema, *, nodes: list[Schema], keep_optional: bool) -> Schema:
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    if node.keys() & _STRUCTURAL or not node.keys() & {"type", "anyOf", "$ref"}:
        raise _NotStrict
    literals = [*node.get("enum", ()), node.get("const"), *node.get("properties", ())]
    if any(isinstance(each, str) and _NO_STRICT_LITERAL.search(each) for each in literals):
        raise _NotStrict
    types = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    if "array" in types and not isinstance(node.get("items"), dict):
        raise _NotStrict
    if "object" in types:
        _require_all(node, keep_optional)
    for annotation in ("discriminator", "$schema"):
        node.pop(annotation, None)
    unknown = [keyword for keyword in node if keyword not in _KEPT]
    move_to_description(node, unknown if node.get("format") in _FORMATS else [*unknown, "format"])
    if "$ref" in node and len(node) > 1:  # a reference may have no siblings
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    nodes.append(node)
    return node


def _require_all(node: Schema, keep_optional: bool) -> None:
    properties, required = node.setdefault("properties", {}), set(node.get("required", ()))
    if node.get("additionalProperties", not properties) is not False:
        raise _NotStrict
    if required - properties.keys() or not all(isinstance(x, dict) for x in properties.values()):
        raise _NotStrict
    # Leaving an argument out can mean something to a tool, so the model must stay free to.
    if keep_optional and properties.keys() - required:
        raise _NotStrict
    node.update(required=list(properties), additionalProperties=False)


def _levels(node: Any, root: Schema, known: dict[str, int]) -> int:
    if not isinstance(node, dict):
        raise _NotStrict
    if reference := node.get("$ref"):
        if reference not in known:
            known[reference] = 0  # recursion is allowed, and adds no level
            section, _, name = reference.removeprefix("#/").partition("/")
            known[reference] = _levels(root.get(section, {}).get(name), root, known)
        return known[reference]
    if "anyOf" in node:
        return max((_levels(each, root, known) for each in node["anyOf"]), default=0)
    inner = [node["items"]] if "items" in node else node.get("properties", {}).values()
    return max((1 + _levels(each, root, known) for each in inner), default=0)
