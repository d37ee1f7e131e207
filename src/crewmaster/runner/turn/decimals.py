"""Keeps every digit of a `Decimal` in a reply. Pydantic reads JSON numbers through a float."""

import json
from typing import Any

Schema = dict[str, Any]


class _Number(float):
    """A float that remembers how it was written."""

    def __init__(self, text: str) -> None:
        self.text = text


def with_exact_decimals(text: str, schema: Schema, definitions: Schema) -> str:
    """Return JSON with each number quoted where the schema has a `Decimal`."""

    def options(node: Schema) -> list[Schema]:
        node = definitions.get(node.get("$ref", "").rpartition("/")[2], node)
        inner = [*node.get("anyOf", ()), *node.get("oneOf", ())]
        return [node, *(option for each in inner for option in options(each))]

    def visit(data: Any, nodes: list[Any]) -> Any:
        nodes = [each for node in nodes if isinstance(node, dict) for each in options(node)]
        if isinstance(data, _Number):  # Pydantic's schema of a Decimal is a number or a string
            kinds = [[option.get("type") for option in each.get("anyOf", ())] for each in nodes]
            return data.text if any(each[:2] == ["number", "string"] for each in kinds) else data
        if isinstance(data, list):
            return [
                visit(item, [_item(n, index) for n in nodes]) for index, item in enumerate(data)
            ]
        if isinstance(data, dict):
            return {
                key: visit(item, [_member(n, key) for n in nodes]) for key, item in data.items()
            }
        return data

    try:
        return json.dumps(visit(json.loads(text, parse_float=_Number), [schema]))
    except (ValueError, RecursionError):
        return text


def _item(node: Schema, index: int) -> Any:
    leading = node.get("prefixItems", ())
    return leading[index] if index < len(leading) else node.get("items")


def _member(node: Schema, key: str) -> Any:
    return node.get("properties", {}).get(key, node.get("additionalProperties"))
