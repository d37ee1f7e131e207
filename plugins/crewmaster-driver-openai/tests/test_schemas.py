import copy
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, create_model

from crewmaster.execution.runtime import RuntimeRequest
from crewmaster.tools.models import ToolSchema


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Node(BaseModel):
    children: list["Node"]


class Order(BaseModel):
    limit: int | None = None
    tone: str = "calm"
    code: str = Field(max_length=3, pattern=r"^\d+$")
    cat: Cat = Field(description="The cat")
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]


async def hosted_format(server, output):
    body = await server.sent(RuntimeRequest("Hi", output_schema=output), hosted=True)
    assert len(body["input"]) == 1
    return body["text"]["format"]


async def test_strict_mode_requires_defaulted_fields_without_making_them_nullable(server):
    before = copy.deepcopy(RuntimeRequest("", output_schema=Order).json_schema)
    sent = await hosted_format(server, Order)
    fields = sent["schema"]["properties"]
    assert sent["strict"]
    assert sent["schema"]["required"] == list(Order.model_fields)
    assert fields["tone"] == {"title": "Tone", "type": "string", "description": '(default: "calm")'}
    assert fields["code"]["description"] == "(maxLength: 3)"
    assert fields["cat"] == {"description": "The cat", "anyOf": [{"$ref": "#/$defs/Cat"}]}
    assert fields["pet"].keys() == {"title", "anyOf"}
    assert RuntimeRequest("", output_schema=Order).json_schema == before


@pytest.mark.parametrize("output", [Node, list[Cat], tuple[int, int], int])
async def test_recursion_and_wrapped_roots_stay_strict(server, output):
    sent = await hosted_format(server, output)
    assert (sent["strict"], sent["schema"]["type"]) == (True, "object")


@pytest.mark.parametrize("field", [dict[str, str], dict, Any, tuple[int, str], list[Any]])
async def test_what_strict_mode_would_empty_is_sent_as_not_strict(server, field):
    sent = await hosted_format(server, create_model("Open", field=(field, ...)))
    assert not sent["strict"]
    assert sent["schema"]["properties"]["field"].get("additionalProperties") is not False


@pytest.mark.parametrize(("levels", "strict"), [(10, True), (11, False)])
async def test_strict_mode_ends_at_its_depth_limit(server, levels, strict):
    output = int
    for level in range(levels):
        output = create_model(f"Level{level}", inner=(output, ...))
    assert (await hosted_format(server, output))["strict"] is strict


async def test_a_tools_optional_argument_stays_optional(server):
    schema = {"type": "object", "properties": {"q": {"type": "string"}}}
    tools = [
        ToolSchema("loose", "", schema),
        ToolSchema("tight", "", {**schema, "required": ["q"]}),
    ]
    loose, tight = (await server.sent(RuntimeRequest("Hi", tools=tools), hosted=True))["tools"]
    assert (loose["strict"], loose["parameters"], tight["strict"]) == (False, schema, True)


async def test_a_compatible_server_gets_a_grammar_only_without_tools(server):
    tools = [ToolSchema("f")]
    first = await server.sent(RuntimeRequest("Hi", output_schema=Order, tools=tools))
    last = await server.sent(RuntimeRequest("Hi", output_schema=Order, withheld_tools=tools))
    assert first.keys() == {"model", "messages", "tools"}
    assert last.keys() == {"model", "messages", "response_format"}
    assert first["messages"] == last["messages"]
    assert '"tone"' in last["messages"][0]["content"]
    assert "pattern" not in last["response_format"]["json_schema"]["schema"]["properties"]["code"]


async def test_enforcement_can_be_turned_off(server):
    body = await server.sent(RuntimeRequest("Hi", output_schema=Cat), enforce_schemas=False)
    assert "response_format" not in body
    assert '"kind"' in body["messages"][0]["content"]
