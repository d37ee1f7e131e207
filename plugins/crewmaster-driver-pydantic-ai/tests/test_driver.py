import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from pydantic import BaseModel
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as MadeUpModel

from crewmaster import Agent
from crewmaster.errors import ConfigurationError, DriverError, LimitExceededError
from crewmaster.execution.runtime import Attachment, Citation, Message, RuntimeRequest, TokenLogprob
from crewmaster.plugins import load_driver
from crewmaster.tools.models import ToolSchema
from crewmaster_driver_pydantic_ai import PydanticAIDriver

HI = RuntimeRequest("Hi")
GEMINI = "google:gemini-flash-latest"
OPENAI = "openai-chat:gpt-4o"


class City(BaseModel):
    name: str


class Node(BaseModel):
    children: list["Node"]


def gemini(*parts, finish="STOP", **extra):
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": finish}
    return {"candidates": [candidate], "modelVersion": "gemini", **extra}


def chunk(text, finish=None):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish}
    return {"id": "1", "created": 1, "model": "m", "choices": [choice]}


class Provider:
    reply, status, calls = gemini({"text": "ok"}), 200, 0

    async def __call__(self, request):
        self.calls, self.path, self.body = self.calls + 1, request.path, await request.json()
        if self.reply is None:
            request.transport.abort()
        if isinstance(self.reply, list):
            events = "".join(f"data: {json.dumps(event)}\n\n" for event in self.reply)
            return web.Response(text=events, content_type="text/event-stream")
        return web.json_response(self.reply, status=self.status, headers={"Retry-After": "4"})

    def driver(self, name=GEMINI):
        return PydanticAIDriver(name, base_url=self.url, api_key="unused")


@pytest.fixture
async def provider():
    handler = Provider()
    async with RawTestServer(handler.__call__, host="127.0.0.1") as server:
        handler.url = str(server.make_url(""))
        yield handler


async def test_hints_attachments_and_usage(provider):
    provider.reply = gemini(
        {"text": "ok"}, usageMetadata={"promptTokenCount": 5, "candidatesTokenCount": 2}
    )
    driver = load_driver(f"pydantic-ai:{GEMINI}", base_url=provider.url, api_key="unused")
    hints = {"model": "gemini-other", "max_tokens": 9, "stop": "END", "top_k": 3}
    files = [Attachment(media_type=kind, data=b"abc") for kind in ("image/png", "application/pdf")]
    response = await driver.execute(RuntimeRequest("Hi", runtime_hints=hints, attachments=files))
    assert (driver.endpoint, driver.model) == (provider.url, "gemini-flash-latest")
    assert (response.text, response.token_usage.total_tokens) == ("ok", 7)
    assert provider.path.endswith("/gemini-other:generateContent")
    config = provider.body["generationConfig"]
    assert (config["maxOutputTokens"], config["stopSequences"], config["topK"]) == (9, ["END"], 3)
    parts = provider.body["contents"][0]["parts"]
    assert [part["inlineData"]["data"] for part in parts[1:]] == ["YWJj", "YWJj"]


@pytest.mark.parametrize(
    ("fields", "constrained"),
    [
        ({"output_schema": City}, True),
        ({"output_schema": list[City], "withheld_tools": [ToolSchema("f")]}, True),
        ({"output_schema": City, "tools": [ToolSchema("f")]}, False),
        ({"output_schema": dict[str, str]}, False),
        ({"output_schema": Node}, False),
    ],
)
async def test_the_schema_is_always_stated_and_enforced_where_safe(provider, fields, constrained):
    await provider.driver().execute(RuntimeRequest("Hi", **fields))
    assert ("responseJsonSchema" in provider.body["generationConfig"]) is constrained
    assert "with this schema" in provider.body["systemInstruction"]["parts"][0]["text"]


async def test_thoughts_are_not_text_and_their_signature_goes_back(provider):
    call = {"functionCall": {"name": "f", "args": {"x": 1}}, "thoughtSignature": "c2ln"}
    provider.reply = [gemini({"text": "hmm", "thought": True}, finish=None), gemini(call)]
    driver, tools = provider.driver(), [ToolSchema("f")]
    thought, final = [each async for each in driver.astream(RuntimeRequest("Hi", tools=tools))]
    assert (thought.kind, thought.content, final.output.reasoning) == (
        "reasoning_delta",
        "hmm",
        "hmm",
    )
    reply = final.output
    assert (reply.text, reply.stop_reason) == ("", "tool_calls")
    assert reply.tool_calls[0].arguments == {"x": 1}
    assert reply.token_usage.total_tokens is None

    stored = json.loads(json.dumps(reply.provider_data))
    history = [
        Message("assistant", tool_calls=reply.tool_calls, provider_data=stored),
        Message("tool", "2", tool_call_id=reply.tool_calls[0].id),
    ]
    provider.reply = gemini({"text": "ok"})
    await driver.execute(RuntimeRequest("Hi", tools=tools, conversation_history=history))
    _, said, result = provider.body["contents"]
    assert said["parts"][-1]["thoughtSignature"] == "c2ln"
    assert result["parts"][0]["functionResponse"]["name"] == "f"


@pytest.mark.parametrize(("finish", "stop"), [("MAX_TOKENS", "length"), ("SAFETY", "refusal")])
async def test_cuts_and_refusals_are_reported(provider, finish, stop):
    provider.reply = gemini({"text": "{"}, finish=finish)
    assert (await provider.driver().execute(HI)).stop_reason == stop


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        (GEMINI, gemini({"text": "a"}, finish=None), gemini({"text": "b"})),
        (OPENAI, chunk("a"), chunk("b", "stop")),
    ],
)
async def test_a_stream_needs_its_end(provider, name, first, last):
    provider.reply, driver = [first, last], provider.driver(name)
    assert [each.content async for each in driver.astream(HI)] == ["a", "b", ""]
    for provider.reply in ([first], [first, {"error": {"message": "boom", "code": 500}}], None):
        with pytest.raises(DriverError) as caught:
            _ = [each async for each in driver.astream(HI)]
        assert caught.value.retryable


@pytest.mark.parametrize(
    ("status", "code", "retryable"),
    [
        *((status, None, True) for status in (408, 409, 429, 503)),
        *((status, None, False) for status in (400, 401)),
        (429, "insufficient_quota", False),
    ],
)
async def test_errors_are_classified_after_one_request(provider, status, code, retryable):
    provider.status, provider.reply = status, {"error": {"message": "Not now", "code": code}}
    with pytest.raises(DriverError, match="Not now") as caught:
        await provider.driver(OPENAI).execute(HI)
    error = caught.value
    assert (error.retryable, error.status, error.retry_after) == (retryable, status, 4)
    assert provider.calls == 1


async def test_one_driver_serves_several_loops_and_reopens(provider):
    driver = provider.driver()
    texts = [(await driver.execute(HI)).text]
    texts.append((await asyncio.to_thread(asyncio.run, driver.execute(HI))).text)
    await driver.aclose()
    assert [*texts, (await driver.execute(HI)).text] == ["ok"] * 3


async def test_a_model_instance_is_called_and_held_to_the_size_limit():
    async def endless(messages, info):
        while True:
            yield "x" * 2**23

    model = FunctionModel(lambda *_: ModelResponse([TextPart("ok")]), stream_function=endless)
    driver = PydanticAIDriver(model)
    assert (await driver.execute(HI)).text == "ok"
    with pytest.raises(LimitExceededError, match="32 MiB"):
        _ = [each async for each in driver.astream(HI)]
    with pytest.raises(ConfigurationError, match="cannot apply to a FunctionModel"):
        await driver.execute(RuntimeRequest("Hi", runtime_hints={"model": "other"}))


@pytest.mark.parametrize(
    ("name", "fix"),
    [(None, "pydantic-ai:google:MODEL"), ("nobody:m", "Unknown model"), (GEMINI, "GOOGLE_API_KEY")],
)
def test_a_bad_setting_is_refused_at_construction(monkeypatch, name, fix):
    monkeypatch.delenv("GOOGLE_API_KEY", raising=False)
    monkeypatch.delenv("GEMINI_API_KEY", raising=False)
    with pytest.raises(ConfigurationError, match=fix):
        PydanticAIDriver(name)


def test_the_test_model_makes_up_an_output_type_with_or_without_tools():
    ran = []

    def look() -> str:
        ran.append(True)
        return "Paris"

    for tools in ([], [look]):
        agent = Agent(PydanticAIDriver(MadeUpModel()), tools=tools)
        assert isinstance(agent.run_sync("Where?", output_type=City).output, City)
        assert isinstance(agent.run_sync("Where?", output_type=list[int]).output, list)
    assert ran == [True, True]
    given = PydanticAIDriver(MadeUpModel(custom_output_args={"name": "Rome"}))
    assert Agent(given).run_sync("Where?", output_type=City).output == City(name="Rome")


async def test_a_hint_that_cannot_be_passed_on_is_reported_with_one_warning(provider, caplog):
    provider.reply = {**chunk(""), "choices": [{"index": 0, "message": {"content": "ok"}}]}
    provider.reply["choices"][0]["message"]["role"] = "assistant"
    provider.reply["object"] = "chat.completion"
    hints = {"min_p": 0.1, "top_k": 3, "openai_user": "me", "seed": 1}
    driver = provider.driver(OPENAI)
    for _ in range(2):
        reply = await driver.execute(RuntimeRequest("Hi", runtime_hints=hints))
    assert (reply.dropped, provider.body["user"]) == (["min_p", "top_k"], "me")
    assert caplog.text.count("'min_p'") == 1


async def test_citations_and_logprobs_have_the_same_shape_as_on_other_drivers(provider):
    provider.reply = gemini({"text": "Yes"})
    provider.reply["candidates"][0] |= {
        "logprobsResult": {"chosenCandidates": [{"token": "Yes", "logProbability": -0.5}]},
        "groundingMetadata": {
            "groundingChunks": [{"web": {"uri": "https://a.example", "title": "A"}}],
            "groundingSupports": [
                {"segment": {"endIndex": 3, "text": "Yes"}, "groundingChunkIndices": [0]}
            ],
        },
    }
    driver = provider.driver()
    reply = await driver.execute(RuntimeRequest("Hi", runtime_hints={"logprobs": True}))
    assert provider.body["generationConfig"]["responseLogprobs"] is True
    assert (reply.logprobs, reply.dropped) == ([TokenLogprob("Yes", -0.5)], [])
    assert reply.citations == [Citation(url="https://a.example", title="A", start=0, end=3)]
    assert driver.supports_logprobs
    assert not PydanticAIDriver(MadeUpModel()).supports_logprobs


@pytest.mark.parametrize(
    ("name", "error", "reason", "retryable"),
    [
        (OPENAI, {"code": "context_length_exceeded"}, "prompt_too_long", False),
        (GEMINI, {"message": "The input token count (9) exceeds"}, "prompt_too_long", False),
        (OPENAI, {"code": "invalid_image_format"}, "invalid_input", False),
        (OPENAI, {"code": "tool_use_failed"}, "invalid_input", True),
        (GEMINI, {"message": "API key not valid."}, None, False),
    ],
)
async def test_a_fault_of_one_request_has_a_reason(provider, name, error, reason, retryable):
    provider.status, provider.reply = 400, {"error": error}
    with pytest.raises(DriverError) as caught:
        await provider.driver(name).execute(HI)
    assert (caught.value.reason, caught.value.retryable) == (reason, retryable)


@pytest.mark.parametrize("reply", [[chunk("half", "abort")], [chunk("", "stop")]])
async def test_an_aborted_or_empty_reply_is_a_failed_call(provider, reply):
    provider.reply = reply
    with pytest.raises(DriverError) as caught:
        _ = [each async for each in provider.driver(OPENAI).astream(HI)]
    assert caught.value.retryable


async def test_think_tags_and_commentary_are_reasoning():
    async def tagged(messages, info):
        for text in ("<think>H", "m</think> ", "Yes"):
            yield text

    parts = [
        TextPart(text, provider_name="openai", provider_details={"phase": phase})
        for text, phase in [("Hm", "commentary"), ("Yes", "final_answer")]
    ]
    driver = PydanticAIDriver(
        FunctionModel(lambda *_: ModelResponse(parts), stream_function=tagged)
    )
    *deltas, final = [each async for each in driver.astream(HI)]
    assert [each.content for each in deltas if each.kind == "text_delta"] == ["Yes"]
    for reply in (final.output, await driver.execute(HI)):
        assert (reply.text, reply.reasoning) == ("Yes", "Hm")


async def test_streamed_commentary_is_not_part_of_the_text(provider):
    response = {"id": "r", "model": "m", "created_at": 1, "output": [], "status": "completed"}
    provider.reply = [{"type": "response.created", "response": response}]
    for text, phase in [("Hm", "commentary"), ("Yes", "final_answer")]:
        item = {"type": "message", "id": phase, "phase": phase, "role": "assistant", "content": []}
        place = {"item_id": phase, "content_index": 0}
        provider.reply += [
            {"type": "response.output_item.added", "item": item},
            {"type": "response.output_text.delta", "delta": text, **place},
        ]
    provider.reply.append({"type": "response.completed", "response": response})
    *deltas, final = [each async for each in provider.driver("openai-responses:m").astream(HI)]
    assert [(x.kind, x.content) for x in deltas] == [
        ("reasoning_delta", "Hm"),
        ("text_delta", "Yes"),
    ]
    assert final.output.text == "Yes"
