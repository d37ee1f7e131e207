from typing import Any

import pytest
from pydantic import BaseModel, Field, create_model

from crewmaster.errors import DriverError
from crewmaster.execution.runtime import Attachment, Message, RuntimeRequest, ToolCall
from crewmaster.tools.models import ToolSchema


class Review(BaseModel):
    stars: int = Field(ge=1, le=5)
    tone: str = "calm"


class Node(BaseModel):
    children: list["Node"]


@pytest.fixture
def sent(api):
    async def body_of(options=None, prompt="Hi", **fields):
        await api.driver(**options or {}).execute(RuntimeRequest(prompt, **fields))
        return api.body

    return body_of


async def test_only_the_required_cap_is_sent_unasked(sent):
    assert await sent(prompt="Be brief.\n\nHi", identity="Be brief.") == {
        "model": "m",
        "max_tokens": 8192,
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}],
    }


async def test_hints_are_translated_and_sampling_is_dropped_with_one_warning(api, caplog):
    hints = {"model": "x", "stop": "END", "reasoning_effort": "low", "temperature": 0, "speed": "f"}
    driver = api.driver()
    await driver.execute(RuntimeRequest("Hi", runtime_hints=hints))
    await driver.execute(RuntimeRequest("Hi", runtime_hints=hints))
    assert {key: api.body[key] for key in api.body.keys() - {"messages", "max_tokens"}} == {
        "model": "x",
        "stop_sequences": ["END"],
        "output_config": {"effort": "low"},
        "speed": "f",
    }
    assert caplog.text.count("'temperature'") == 1


async def test_a_thinking_budget_leaves_room_for_the_answer_and_long_calls_stream(sent):
    adaptive = {"type": "adaptive", "display": "summarized"}
    assert (await sent({"thinking": True}))["thinking"] == adaptive
    assert (await sent({"thinking": 2000}, runtime_hints={"max_tokens": 50}))["max_tokens"] == 2050
    body = await sent({"thinking": 20_000})
    assert body["thinking"] == {"type": "enabled", "budget_tokens": 20_000}
    assert (body["max_tokens"], body["stream"]) == (28_192, True)


async def test_caching_marks_the_system_prompt_and_the_end_of_the_history(sent):
    body = await sent({"cache": "1h"}, "Me\n\nHi", identity="Me")
    marks = [
        body["system"][-1]["cache_control"],
        body["messages"][0]["content"][0]["cache_control"],
    ]
    assert marks == [{"type": "ephemeral", "ttl": "1h"}] * 2


async def test_bounds_move_to_the_description(sent):
    body = await sent(output_schema=Review)
    schema = body["output_config"]["format"]["schema"]
    assert schema["properties"]["stars"]["description"] == "(maximum: 5, minimum: 1)"
    assert (schema["required"], schema["additionalProperties"]) == (["stars"], False)
    assert "system" not in body


@pytest.mark.parametrize("output", [Node, dict[str, str], list[Any], tuple[int, str]])
async def test_what_the_grammar_cannot_express_is_asked_for_in_the_prompt(sent, output):
    body = await sent(output_schema=output)
    assert "output_config" not in body
    assert "schema" in body["system"][0]["text"]


async def test_the_output_and_the_tools_share_the_requests_allowance(sent):
    def optional(count):
        return create_model("Wide", **{f"f{i}": (int, 0) for i in range(count)})

    tools = [ToolSchema(name, "", optional(10).model_json_schema()) for name in "ab"]
    body = await sent(output_schema=optional(10), tools=tools)
    assert [tool.get("strict") for tool in body["tools"]] == [True, None]
    body = await sent(output_schema=optional(25))
    assert len(body["output_config"]["format"]["schema"]["required"]) == 25


async def test_withheld_tools_stay_declared_and_the_prefix_stays_the_same(sent):
    tools, compatible = [ToolSchema("f")], {"hosted": False}
    first = await sent(compatible, output_schema=Review, tools=tools)
    last = await sent(compatible, output_schema=Review, withheld_tools=tools)
    assert (first["system"], first["tools"]) == (last["system"], last["tools"])
    assert last.keys() - first.keys() == {"tool_choice", "output_config"}
    assert last["tool_choice"] == {"type": "none"}


async def test_a_rounds_results_share_one_message(sent):
    history = [
        Message("assistant", " ", tool_calls=[ToolCall("a.1", "f", "{oops"), ToolCall("b", "f")]),
        Message("tool", "bad", tool_call_id="a.1", is_error=True),
        Message("tool", "", tool_call_id="b"),
    ]
    _, calls, results = (await sent(conversation_history=history))["messages"]
    assert [block["input"] for block in calls["content"]] == [{"malformed": "{oops"}, {}]
    assert calls["content"][0]["id"] == "a_2e1"
    assert results["content"] == [
        {"type": "tool_result", "tool_use_id": "a_2e1", "content": "bad", "is_error": True},
        {"type": "tool_result", "tool_use_id": "b"},
    ]


async def test_attachments_come_before_the_text(api, sent):
    files = [
        Attachment(media_type="image/png", url=api.url),
        Attachment(media_type="application/pdf", data=b"pdf"),
    ]
    image, pdf, _ = (await sent(attachments=files))["messages"][0]["content"]
    assert image == {"type": "image", "source": {"type": "url", "url": api.url}}
    assert (pdf["type"], pdf["source"]["data"]) == ("document", "cGRm")
    with pytest.raises(DriverError, match=r"a\.zip is application/zip"):
        await sent(attachments=[Attachment(media_type="application/zip", data=b"", name="a.zip")])


async def test_a_tools_file_that_the_api_cannot_take_is_mentioned(sent):
    files = [
        Attachment(media_type="audio/wav", data=b"wav", name="a.wav"),
        Attachment(media_type="application/pdf", data=b"pdf"),
    ]
    history = [Message("tool", "Two files", tool_call_id="a", attachments=files)]
    note, pdf = (await sent(conversation_history=history))["messages"][0]["content"][1]["content"]
    assert note["text"] == "Two files\n[a.wav (audio/wav) cannot be shown to you.]"
    assert pdf["source"]["data"] == "cGRm"
