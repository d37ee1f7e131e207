"""For generated Pydantic models, what is sent fits the SDKs' types and the strict-mode rules."""

import asyncio
import datetime
import enum
import functools
import re
import types
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pytest
from anthropic.types.message_create_params import MessageCreateParams
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from openai.types.chat import CompletionCreateParams
from openai.types.responses import ResponseCreateParams
from provider_rules import subschemas
from pydantic import BaseModel, Field, create_model
from pydantic_core import to_jsonable_python
from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict  # noqa: UP035

from crewmaster.execution.runtime import Attachment, Message, RuntimeRequest, ToolCall
from crewmaster.tools.models import ToolSchema


class Colour(enum.Enum):
    RED = "red"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Node(BaseModel):
    children: list["Node"] = []


# Each is a type and one of its values.
LEAVES = [
    (str, "é"),
    (bool, True),
    (Any, {"free": [1]}),
    (Decimal, "1.5"),
    (datetime.date, "2020-01-02"),
    (bytes, "abc"),
    (Colour, "red"),
    (Literal["a", "b"], "b"),
    (Annotated[int, Field(gt=0, multiple_of=2)], 4),
    (Annotated[str, Field(pattern=r"^\d+$", min_length=1)], "12"),
    (Annotated[set[int], Field(min_length=2)], [1, 2]),
    (Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": "dog"}),
    (Node, {"children": [{"children": []}]}),
]
NAMES = ["a", "b", "type", "properties", "default", "items", "pattern", "title", "año"]


@st.composite
def models(draw, members):
    chosen = draw(st.dictionaries(st.sampled_from(NAMES), members, max_size=4))
    fields = {
        name: (kind, Field(value if draw(st.booleans()) else ..., description=f"The {name}"))
        for name, (kind, value) in chosen.items()
    }
    return create_model("My model", **fields), {name: value for name, (_, value) in chosen.items()}


def containers(inner):
    return st.one_of(
        models(inner),
        inner.map(lambda x: (list[x[0]], [x[1]])),
        inner.map(lambda x: (x[0] | None, x[1])),
        inner.map(lambda x: (dict[str, x[0]], {"key": x[1]})),
        inner.map(lambda x: (tuple[x[0], bool], [x[1], True])),
    )


MODELS = models(st.recursive(st.sampled_from(LEAVES), containers, max_leaves=3))
hints_of = functools.cache(functools.partial(get_type_hints, include_extras=True))


def fits(value, kind):
    """Whether JSON is of a type of the SDK's, with no unknown and no missing keys."""
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Required, NotRequired, Annotated):
        return fits(value, args[0])
    if origin in (Union, types.UnionType):
        return any(fits(value, each) for each in args)
    if origin is Literal:
        return value in args
    if is_typeddict(kind):
        fields = hints_of(kind)
        required = {name for name, each in fields.items() if get_origin(each) is Required}
        if not isinstance(value, dict) or not required <= value.keys() <= fields.keys():
            return False
        return all(fits(each, fields[name]) for name, each in value.items())
    if origin is dict:
        return isinstance(value, dict) and all(fits(each, args[1]) for each in value.values())
    if origin is not None and issubclass(origin, Iterable):
        return isinstance(value, list) and all(fits(each, args[0]) for each in value)
    return isinstance(value, origin or ((int, float) if kind is float else kind))


def depth(node, root, limit=40):
    assert limit, "the schema is recursive"
    if "$ref" in node:
        return depth(root["$defs"][node["$ref"].rpartition("/")[2]], root, limit - 1)
    inner = [*node.get("properties", {}).values(), *node.get("anyOf", ())]
    inner += filter(None, [node.get("items")])
    return 1 + max((depth(each, root, limit - 1) for each in inner), default=0)


def check_strict(schemas, kind):
    nodes = [node for schema in schemas for node in subschemas(schema)]
    banned = {"oneOf", "allOf", "prefixItems", "discriminator", "default", "uniqueItems"}
    if kind == "anthropic":
        banned |= {"exclusiveMinimum", "multipleOf", "minLength", "maxItems", "pattern"}
        assert all(depth(schema, schema) for schema in schemas)
        assert sum(len(n.get("properties", ())) - len(n.get("required", ())) for n in nodes) <= 24
        assert sum("anyOf" in node for node in nodes) <= 16
    assert all(schema["type"] == "object" for schema in schemas)
    for node in nodes:
        assert node.keys() & {"type", "anyOf", "$ref"}
        assert not node.keys() & banned
        assert "(?" not in node.get("pattern", "").replace("(?:", "")
        assert node.get("format") != "binary"
        assert kind == "anthropic" or "$ref" not in node or len(node) == 1
        if node.get("type") == "object":
            assert node["additionalProperties"] is False
            assert kind == "anthropic" or node["required"] == list(node["properties"])


def schemas_in(body):
    """Each schema that the request holds, and whether it is strict."""
    tools = [tool.get("function", tool) for tool in body["tools"]]
    found = [(t.get("parameters") or t["input_schema"], t.get("strict")) for t in tools]
    holder = body.get("response_format") or body.get("text") or body.get("output_config") or {}
    if output := holder.get("json_schema") or holder.get("format"):
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", output.get("name", "none"))
        found.append((output["schema"], output.get("strict", True)))
    return found


def full_request(model, with_tools):
    tools = [ToolSchema("f", "A tool", model.model_json_schema())]
    return RuntimeRequest(
        "Me\n\nTask",
        identity="Me",
        output_schema=model,
        tools=tools if with_tools else [],
        withheld_tools=[] if with_tools else tools,
        runtime_hints={"max_tokens": 5, "stop": ["x"], "top_p": 0.5, "reasoning_effort": "low"},
        attachments=[
            Attachment(media_type=kind, data=b"x")
            for kind in ("image/png", "application/pdf", "text/plain")
        ],
        conversation_history=[
            Message("assistant", "Wait", tool_calls=[ToolCall("a", "f", "{")]),
            Message("tool", "Malformed", tool_call_id="a", name="f", is_error=True),
            Message("assistant", "Done"),
            Message("user", "Again"),
        ],
    )


PARAMETERS = {
    "chat": CompletionCreateParams,
    "compatible": CompletionCreateParams,
    "responses": ResponseCreateParams,
    "anthropic": MessageCreateParams,
}


@pytest.mark.parametrize("kind", PARAMETERS)
async def test_requests_conform_and_admit_the_types_values(provider, kind):
    driver, strictness = provider.say("{}").driver(kind), set()

    @settings(
        max_examples=40,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(MODELS, st.booleans())
    def holds(generated, with_tools):
        model, value = generated
        model.model_validate(value)
        call = driver.execute(full_request(model, with_tools))
        asyncio.run_coroutine_threadsafe(call, provider.loop).result()
        body = provider.bodies[-1]
        assert fits(body, PARAMETERS[kind])
        assert not fits({**body, "unheard_of": 1}, PARAMETERS[kind])
        schemas = schemas_in({"tools": [], **body})
        check_strict([schema for schema, strict in schemas if strict], kind)
        for schema, strict in schemas:
            Draft202012Validator(schema).validate(to_jsonable_python(value))
            strictness.add(bool(strict))

    await asyncio.to_thread(holds)
    assert strictness == {True, False}
