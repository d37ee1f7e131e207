"""JSON Schemas and their digests that stay the same when CrewMaster's own types are edited.

Digests of schemas are stored with runs and results. A schema holds the docstring and the fields
of each type in it, such as `Message`, so editing one of ours would strand users' paused runs.
Schemas therefore show our types as ``released_types.json`` lists them. Never edit that file.
"""

import json
from functools import cache
from importlib.resources import files
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import DataclassSchema, ModelSchema

from crewmaster._names import type_name
from crewmaster._values import adapter, cached_by_type, digest


class StableSchema(GenerateJsonSchema):
    """Gives each of CrewMaster's types its released description and fields."""

    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        return _as_released(schema["cls"], super().model_schema(schema))

    def dataclass_schema(self, schema: DataclassSchema) -> JsonSchemaValue:
        return _as_released(schema["cls"], super().dataclass_schema(schema))


def json_schema_of(annotation: Any) -> dict[str, Any]:
    return adapter(annotation).json_schema(schema_generator=StableSchema)


@cached_by_type
def schema_digest(annotation: Any) -> str:
    """Return a fingerprint of a type's schema, or its name if it has none, as a resource does."""
    try:
        return digest(json_schema_of(annotation))
    except Exception:
        return type_name(annotation)


def _as_released(kind: type, schema: JsonSchemaValue) -> JsonSchemaValue:
    """A user's subclass keeps its own description and fields, and loses those that we add."""
    ours = next((each for each in kind.__mro__ if each.__module__.startswith("crewmaster.")), None)
    if ours is None or (released := _released_types().get(ours.__name__)) is None:
        return schema
    fields = getattr(ours, "__pydantic_fields__", None) or getattr(ours, "__dataclass_fields__", {})
    for name in fields.keys() - released["fields"]:
        schema.get("properties", {}).pop(name, None)
    if kind is ours:
        schema.pop("description", None)
        schema.update({"description": released["description"]} if released["description"] else {})
    return schema


@cache
def _released_types() -> dict[str, Any]:
    text = files(__package__).joinpath("released_types.json").read_text(encoding="utf-8")
    return dict(json.loads(text))
