"""The drivers against stand-ins that enforce each provider's rules."""

import asyncio
import json
from typing import Literal

import pytest
from pydantic import BaseModel, Field
from stand_ins import CONTEXT, KINDS

from crewmaster import Agent, ExecutionConfig
from crewmaster.errors import DriverError
from crewmaster.execution.runtime import Attachment, Message, RuntimeRequest, ToolCall
from crewmaster.tools.models import ToolSchema

PICTURE = Attachment(media_type="image/png", data=b"picture", name="a.png")
HINTS = {"temperature": 0.2, "seed": 1, "max_tokens": 500, "reasoning_effort": "low"}
REFUSALS = {
    "openai": ["temperature"],
    "openai-plain": ["Encrypted content"],
    "openai-chat": ["temperature"],
    "azure": ["temperature", "summaries"],
    "claude": ["signature"],
    "bedrock": ["custom.strict", "output_config.format", "signature"],
    "deepseek": ["response_format"],
    "groq": ["response format", "reasoning_content"],
    "mistral": ["seed", "stream_options"],
    "gemini": ["seed"],
}
"""All that each refuses in the conversation. Everything else has to be right the first time."""


class Laptop(BaseModel):
    size: Literal['13"', '15"']
    stars: int = Field(le=5)


class Order(BaseModel):
    stars: int = Field(le=5)


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def shape(kind, **properties):
    fields = {"kind": {"type": "string", "const": kind}, **properties}
    return {"type": "object", "properties": fields, "required": list(fields)}


AREA = {"oneOf": [shape("circle", r={"type": "number"}), shape("square", a={"type": "number"})]}
COLOUR = shape("paint", colour={"type": ["string", "null"], "enum": ["red", None]})
AWKWARD_TOOLS = [ToolSchema("area", "", AREA), ToolSchema("paint", "", COLOUR)]


async def ask(driver, request, streamed):
    if not streamed:
        return await driver.execute(request)
    return [chunk async for chunk in driver.astream(request)][-1].output


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("name", "through"),
    [
        *((name, None) for name in KINDS),
        *((name, "pydantic-ai") for name in ("openai-chat", "deepseek", "groq", "gemini")),
    ],
)
async def test_one_conversation_goes_through_with_no_retry(stand_in, name, through, streamed):
    provider = await stand_in(name)
    config = ExecutionConfig(max_retries=0)
    agent = Agent(
        provider.driver(through), "Help.", tools=[add], runtime_hints=HINTS, config=config
    )
    history = []

    async def say(prompt, **options):
        nonlocal history
        if streamed:
            events = agent.stream(prompt, history=history, **options)
            *_, last = [event async for event in events]
            assert last.kind == "done", last
            result = last.result
        else:
            result = await agent.run(prompt, history=history, **options)
        history = list(result.messages)
        return result.output

    provider.say("Hello.", thought="greet")
    assert await say("Hi.") == "Hello."

    provider.say(json.dumps({"size": '13"', "stars": 4}), thought="choose")
    assert await say("Which laptop?", output_type=Laptop) == Laptop(size='13"', stars=4)

    provider.say(calls=[("a", "add", '{"a":20,"b":22}')], thought="sum").say("42.", thought="read")
    assert await say("Add them.") == "42."
    assert '"42"' in json.dumps(provider.bodies[-1])

    provider.say('{"stars": 9}', thought="rate").say("Five.").say('{"stars": 5}')
    assert await say("Rate it.", output_type=Order) == Order(stars=5)

    if name != "deepseek":  # which takes no pictures
        provider.say("A cat.", thought="look")
        assert await say("What is this?", attachments=[PICTURE]) == "A cat."
        assert PICTURE.base64 in json.dumps(provider.bodies[-1])

    history = history[2:]
    provider.say("Still here.", thought="resume").say("Yes.")
    assert [await say("Go on."), await say("Sure?")] == ["Still here.", "Yes."]
    assert "Hi." not in json.dumps(provider.bodies[-1])

    expected = [x for x in REFUSALS.get(name, []) if streamed or x != "stream_options"]
    assert all(any(word in said for word in expected) for said in provider.refusals)
    assert all(any(word in said for said in provider.refusals) for word in expected)
    lasting = [said for said in provider.refusals if "signature" not in said]
    assert len(lasting) == len(set(lasting)), "A refusal is met once."


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("name", KINDS)
async def test_a_prompt_that_is_too_long_says_so(stand_in, name, streamed):
    driver = (await stand_in(name)).driver()
    with pytest.raises(DriverError) as caught:
        await ask(driver, RuntimeRequest("x" * CONTEXT, runtime_hints=HINTS), streamed)
    assert (caught.value.reason, caught.value.retryable) == ("prompt_too_long", False)


@pytest.mark.parametrize("name", ["openai", "openai-chat", "claude"])
async def test_awkward_schemas_are_taken_the_first_time(stand_in, name):
    provider = (await stand_in(name)).say("{}")
    request = RuntimeRequest("Hi", tools=AWKWARD_TOOLS, output_schema=Laptop)
    assert (await provider.driver().execute(request)).dropped == provider.refusals == []
    assert json.dumps(provider.bodies[0]["tools"]).count('"strict": true') == 1


@pytest.mark.parametrize("name", ["openai", "claude", "mistral", "deepseek"])
@pytest.mark.parametrize("thought", ["only thinking", ""])
async def test_a_reply_that_said_nothing_is_not_sent_back(stand_in, name, thought):
    provider = (await stand_in(name)).say(calls=[("a", "add", '{"a":1,"b":2}')])
    provider.say(thought=thought).say('{"stars": 3}')
    agent = Agent(provider.driver(), tools=[add], config=ExecutionConfig(max_retries=0))
    assert (await agent.run("Rate it.", output_type=Order)).output == Order(stars=3)
    assert "only thinking" not in json.dumps(provider.bodies[-1])
    assert not any("message" in said for said in provider.refusals if "signature" not in said)


@pytest.mark.parametrize("name", ["openai", "azure"])
async def test_reasoning_goes_back_with_its_content_wherever_that_arrived(stand_in, name):
    provider = (await stand_in(name)).say("One.", thought="sealed").say("Two.")
    driver = provider.driver()
    first = await ask(driver, RuntimeRequest("Hi"), streamed=True)
    history = [Message("assistant", first.text, provider_data=first.provider_data)]
    await driver.execute(RuntimeRequest("Hi", conversation_history=history))
    assert provider.bodies[-1]["input"][1]["encrypted_content"] == "sealed"


@pytest.mark.parametrize("change", [{"identity": "New"}, {"tools": [ToolSchema("found")]}])
async def test_only_the_thinking_that_went_stale_is_left_out(stand_in, change):
    provider, history = await stand_in("claude"), []
    driver = provider.driver(thinking=True)
    for thought, fields in [("old", {}), ("new", change), ("newer", change)]:
        provider.say("Yes.", thought=thought)
        reply = await driver.execute(RuntimeRequest("New", conversation_history=history, **fields))
        said = Message("assistant", reply.text, provider_data=reply.provider_data)
        history = [*history, said, Message("user", "More.")]
    sent = json.dumps(provider.bodies[-1])
    assert ('"old"' in sent, '"new"' in sent) == (False, True)
    assert (len(provider.refusals), reply.dropped) == (1, ["earlier_reasoning"])


async def test_a_grammar_that_is_too_large_costs_only_those_tools_their_strictness(stand_in):
    provider = await stand_in("claude")
    provider.say("{}").say("{}").say("{}")
    tools = [ToolSchema(f"t{i}", "", shape(str(i), x={"type": "string"})) for i in range(10)]
    driver = provider.driver()
    for _ in range(2):
        reply = await driver.execute(RuntimeRequest("Hi", tools=tools, output_schema=Order))
        assert reply.dropped == ["strict"]
        assert "format" in provider.bodies[-1]["output_config"]
    assert len(provider.refusals) == 1
    await driver.execute(RuntimeRequest("Hi", tools=AWKWARD_TOOLS[1:]))
    assert provider.bodies[-1]["tools"][0]["strict"]


async def test_a_model_that_always_thinks_is_not_told_to_stop(stand_in):
    driver = (await stand_in("claude")).say("ok").driver(thinking=False)
    assert (await driver.execute(RuntimeRequest("Hi"))).dropped == ["thinking_off"]


@pytest.mark.parametrize("name", ["bedrock", "deepseek", "groq"])
async def test_a_schema_that_cannot_be_enforced_is_stated(stand_in, name):
    provider = (await stand_in(name)).say("{}")
    reply = await provider.driver().execute(RuntimeRequest("Hi", output_schema=Order))
    assert reply.dropped == ["response_format"]
    assert "with this schema" in json.dumps(provider.bodies[-1])


@pytest.mark.parametrize("through", [None, "pydantic-ai"])
async def test_a_refusal_is_warned_of_once_and_remembered_for_that_model(stand_in, caplog, through):
    provider = await stand_in("openai-chat")
    for _ in range(7):
        provider.say("ok")
    request = RuntimeRequest("Hi", runtime_hints={"temperature": 0})
    replies = await asyncio.gather(*(provider.driver(through).execute(request) for _ in range(5)))
    assert [reply.dropped for reply in replies] == [["temperature"]] * 5
    assert caplog.text.count("refused 'temperature'") == 1

    provider.refusals.clear()
    assert (await provider.driver(through).execute(request)).dropped == ["temperature"]
    assert not provider.refusals
    provider.model += "-other"
    await provider.driver(through).execute(request)
    assert len(provider.refusals) == 1


@pytest.mark.parametrize(
    ("name", "through"), [("groq", None), ("groq", "pydantic-ai"), ("bedrock", None)]
)
async def test_learning_can_be_turned_off(stand_in, name, through):
    provider, request = (await stand_in(name)).say("{}"), RuntimeRequest("Hi", output_schema=Order)
    await provider.driver(through).execute(request)
    with pytest.raises(DriverError, match="format") as caught:
        await provider.driver(through, learn_from_refusals=False).execute(request)
    assert (caught.value.retryable, caught.value.reason, len(provider.refusals)) == (False, None, 2)


@pytest.mark.parametrize(
    ("name", "through"), [*((name, None) for name in KINDS), ("vllm", "pydantic-ai")]
)
async def test_a_tools_picture_is_shown_or_else_mentioned(stand_in, name, through):
    provider = (await stand_in(name)).say("A cat.")
    history = [
        Message("assistant", tool_calls=[ToolCall("a", "look"), ToolCall("b", "look")]),
        Message("tool", "Here.", tool_call_id="a", name="look", attachments=[PICTURE]),
        Message("tool", "Nothing.", tool_call_id="b", name="look"),
    ]
    request = RuntimeRequest("Look.", tools=[ToolSchema("look")], conversation_history=history)
    reply = await provider.driver(through).execute(request)
    sent, is_blind = json.dumps(provider.bodies[-1]), name == "deepseek"
    assert (PICTURE.base64 not in sent) is ("a.png (image/png)" in sent) is is_blind
    assert ("tool_attachments" in reply.dropped) is is_blind
    if provider.kind.api == "chat" and not is_blind:
        assert sent.index("Nothing.") < sent.index(PICTURE.base64), "Results stay together."


async def test_a_users_picture_is_never_dropped(stand_in):
    with pytest.raises(DriverError, match="image_url") as caught:
        await (
            (await stand_in("deepseek")).driver().execute(RuntimeRequest("", attachments=[PICTURE]))
        )
    assert caught.value.reason == "invalid_input"
