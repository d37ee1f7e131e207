import copy

import pytest
from jsonschema import Draft202012Validator

from crewmaster_http import merge_root_branches


def closed(**properties):
    fields = {name: {"type": kind} for name, kind in properties.items()}
    return {"properties": fields, "required": list(fields), "additionalProperties": False}


@pytest.mark.parametrize(
    ("schema", "values", "required"),
    [
        (
            {"oneOf": [closed(id="integer", r="number"), closed(id="string")]},
            [{"id": 1, "r": 2}, {"id": "a"}],
            ["id"],
        ),
        (
            {"properties": {"a": {}, "b": {}}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
            [{"a": 1}, {"b": 1}],
            None,
        ),
        (
            {
                "allOf": [{"$ref": "#/$defs/A"}, {"required": ["x"]}],
                "$defs": {"A": closed(x="null")},
            },
            [{"x": None}],
            ["x"],
        ),
    ],
)
def test_the_merged_root_admits_what_the_branches_did(schema, values, required):
    before, merged = copy.deepcopy(schema), merge_root_branches(schema)
    assert not merged.keys() & {"oneOf", "anyOf", "allOf"}
    assert (merged["type"], merged.get("required"), schema) == ("object", required, before)
    for value in values:
        Draft202012Validator(schema).validate(value)
        Draft202012Validator(merged).validate(value)
        assert value.keys() <= merged["properties"].keys()


def test_a_reference_to_itself_ends():
    node = {"anyOf": [{"$ref": "#/$defs/A"}, closed(x="null")]}
    assert list(merge_root_branches({**node, "$defs": {"A": node}})["properties"]) == ["x"]
