"""Rewrites a tool's schema into the one shape that every provider takes at its root."""

import json
from typing import Any

__all__ = ["merge_root_branches"]

Schema = dict[str, Any]

_BRANCHING = ("allOf", "anyOf", "oneOf")


def merge_root_branches(schema: Schema) -> Schema:
    """Return a schema without `oneOf`, `anyOf`, `allOf` or `$ref` at its root.

    The result is one open object with every branch's properties, so it admits all that the
    original does. The alternatives are stated in its description, and the kernel checks them.
    A schema that has none is returned itself.
    """
    if not schema.keys() & {*_BRANCHING, "$ref"}:
        return schema
    properties, required = _fields(schema, schema, {})
    merged = {
        keyword: value
        for keyword, value in schema.items()
        if keyword not in (*_BRANCHING, "$ref", "discriminator", "required")
    }
    merged.update(type="object", properties=properties, additionalProperties=True)
    if required:
        merged["required"] = required
    if rules := {keyword: schema[keyword] for keyword in ("anyOf", "oneOf") if keyword in schema}:
        words = f"The arguments must fit: {json.dumps(rules, ensure_ascii=False)}"
        merged["description"] = f"{schema.get('description', '')} {words}".strip()
    return merged


def _fields(
    node: Any, root: Schema, known: dict[str, tuple[Schema, list[str]]]
) -> tuple[Schema, list[str]]:
    """Collect the properties that a schema may have, and those that it always needs."""
    if not isinstance(node, dict):
        return {}, []
    parts = [(node.get("properties", {}), node.get("required", []))]
    parts += [_fields(each, root, known) for each in node.get("allOf", ())]
    if reference := node.get("$ref"):
        if reference not in known:
            known[reference] = {}, []  # ends a reference to itself
            section, _, name = reference.removeprefix("#/").partition("/")
            known[reference] = _fields(root.get(section, {}).get(name), root, known)
        parts.append(known[reference])
    for keyword in ("anyOf", "oneOf"):
        if branches := [_fields(each, root, known) for each in node.get(keyword, ())]:
            parts.append(_either(branches))
    # Where parts that all hold describe one property, any one description admits enough.
    properties = {name: each for found, _ in reversed(parts) for name, each in found.items()}
    return properties, list(dict.fromkeys(name for _, needed in parts for name in needed))


def _either(branches: list[tuple[Schema, list[str]]]) -> tuple[Schema, list[str]]:
    forms: dict[str, dict[str, Any]] = {}
    for properties, _ in branches:
        for name, each in properties.items():
            forms.setdefault(name, {})[json.dumps(each, sort_keys=True)] = each
    merged = {
        name: next(iter(each.values())) if len(each) == 1 else {"anyOf": list(each.values())}
        for name, each in forms.items()
    }
    always = set(branches[0][1]).intersection(*(needed for _, needed in branches))
    return merged, [name for name in branches[0][1] if name in always]
