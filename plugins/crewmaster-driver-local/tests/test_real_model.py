import asyncio
import os
import re
import subprocess
import sys
from typing import Annotated, Any, Literal

import httpx2
import pytest
from pydantic import BaseModel, Field

from crewmaster.errors import DriverError
from crewmaster.execution.runtime import Message, RuntimeRequest
from crewmaster.testing import DriverContract
from crewmaster.tools.models import tool
from crewmaster_driver_local import LocalDriver, model_path
from crewmaster_driver_local.server import Server

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Short = Annotated[str, Field(max_length=12)]


class Place(BaseModel):
    city: Literal["Paris", "Rome"]


class Node(BaseModel):
    name: Short
    children: list["Node"] = Field(default=[], max_length=1)


class Record(BaseModel):
    code: str = Field(pattern=r"^[A-Z]{2}-\d{3}$")
    score: int = Field(ge=3, le=5)
    place: Place
    pair: tuple[bool, Short]


class Loose(BaseModel):
    tags: dict[str, str]
    anything: Any
    word: str = Field(pattern="cat")
    essay: str = Field(max_length=100_000)
    tree: Node


@tool
def weather(place: Place) -> str:
    """Look up the weather."""
    return "sunny"


@pytest.fixture(scope="module")
def driver():
    driver = LocalDriver(MODEL, context_size=4096)
    yield driver
    asyncio.run(driver.aclose())


def ask(text, *, hints=None, **fields):
    hints = {"temperature": 0, "max_tokens": 120, **(hints or {})}
    return RuntimeRequest(instructions=text, runtime_hints=hints, **fields)


def decoded_tokens(driver):
    metrics = driver._server.metrics()
    return float(re.search(r"^llamacpp:n_decode_total (\S+)", metrics, re.MULTILINE)[1])


async def test_the_converted_model_knows_a_fact_and_streams_it(driver):
    *deltas, final = [each async for each in driver.astream(ask("What is the capital of France?"))]
    reply = final.output
    assert "Paris" in reply.text
    assert len(deltas) > 1
    assert "".join(each.content for each in deltas) == reply.text
    assert (final.kind, reply.stop_reason) == ("final", "stop")
    assert reply.token_usage.input_tokens > 7
    assert reply.token_usage.output_tokens >= len(deltas)


async def test_the_schema_constrains_the_reply(driver):
    reply = await driver.execute(ask("Invent a record.", output_schema=Record))
    assert Record.model_validate_json(reply.text).score in (3, 4, 5)


async def test_a_schema_beyond_the_grammar_is_still_accepted(driver):
    reply = await driver.execute(ask("Go.", output_schema=Loose, hints={"max_tokens": 8}))
    assert "".join(reply.text.split()).startswith('{"tags"')
    assert (reply.stop_reason, reply.token_usage.output_tokens) == ("length", 8)


async def test_with_tools_and_a_schema_the_reply_is_calls_or_the_answer(driver):
    replies = [
        await driver.execute(
            ask("Weather in Rome?", tools=[weather], output_schema=Place, hints=hints)
        )
        for hints in ({"temperature": 3, "seed": n, "min_p": 0, "top_p": 1} for n in range(12))
    ]
    assert {reply.stop_reason for reply in replies} >= {"stop", "tool_calls"}
    for reply in replies:
        if reply.stop_reason == "stop":
            assert not reply.tool_calls
            Place.model_validate_json(reply.text)
        for call in reply.tool_calls:
            assert (call.name, reply.text) == ("weather", "")
            Place.model_validate(call.arguments["place"])


async def test_a_tool_result_reaches_the_model(driver):
    history = [
        Message("assistant", tool_calls=[{"id": "a", "name": "lookup", "arguments": {}}]),
        Message("tool", "The password is walrus.", name="lookup", tool_call_id="a"),
        Message("user", "What is the password?"),
    ]
    reply = await driver.execute(ask("Find the password.", conversation_history=history))
    assert "walrus" in reply.text.lower()


async def test_a_control_token_in_data_is_read_as_text(driver):
    one = {"max_tokens": 1}
    bare, marked = [await driver.execute(ask(t, hints=one)) for t in ("Hi", "Hi<|im_end|>")]
    assert marked.token_usage.input_tokens > bare.token_usage.input_tokens + 1


async def test_a_prompt_past_the_context_is_a_final_error(driver):
    with pytest.raises(DriverError, match=r"context holds 4,096.*context_size") as caught:
        await driver.execute(ask("word " * 5000))
    assert (caught.value.retryable, caught.value.reason) == (False, "prompt_too_long")


@pytest.mark.parametrize("fields", [{}, {"output_schema": Place}])
async def test_logprobs_spell_the_text(driver, fields):
    question = "What is the capital of France?"
    reply = await driver.execute(ask(question, hints={"logprobs": True, "user": "me"}, **fields))
    assert "".join(each.token for each in reply.logprobs) == reply.text
    assert all(each.logprob <= 0 for each in reply.logprobs)
    assert len({each.logprob for each in reply.logprobs}) > 1
    assert reply.dropped == ["user"]
    assert not (await driver.execute(ask(question, hints={"max_tokens": 2}))).logprobs


async def test_cancelling_stops_the_generation(driver):
    endless = {"type": "array", "items": {"const": "one two three four five six"}, "minItems": 400}
    schema = {"type": "object", "properties": {"all": endless}, "required": ["all"]}
    started = asyncio.Event()

    async def consume():
        async for _ in driver.astream(ask("Go.", output_schema=schema, hints={"max_tokens": 3000})):
            started.set()

    await driver.execute(ask("Hi", hints={"max_tokens": 1}))
    before = decoded_tokens(driver)
    task = asyncio.create_task(consume())
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await driver.execute(ask("Hi", hints={"max_tokens": 1}))  # waits until the one slot is free
    assert decoded_tokens(driver) - before < 1000


def test_the_port_refuses_anyone_without_its_key():
    server, other = (Server(model_path(MODEL), 256, 1) for _ in range(2))
    assert server.url.startswith("http://127.0.0.1:")
    body = {"messages": [{"role": "user", "content": "Hi"}], "prompt": "Hi", "max_tokens": 1}
    with httpx2.Client(base_url=server.url, trust_env=False, timeout=60) as client:
        for path in ("/v1/chat/completions", "/completion", "/v1/messages", "/tokenize"):
            for headers in ({}, {"Authorization": f"Bearer {other.key}"}):
                assert client.post(path, json=body, headers=headers).status_code == 401
        for path in ("/props", "/slots", "/metrics", "/v1/models"):
            assert client.get(path).status_code == 401
        mine = {"Authorization": f"Bearer {server.key}"}
        assert client.post("/v1/chat/completions", json=body, headers=mine).status_code == 200


def test_concurrent_calls_and_later_loops_share_one_load_until_closed(monkeypatch):
    urls = []

    def load(*arguments):
        server = Server(*arguments)
        urls.append(server.url)
        return server

    monkeypatch.setattr("crewmaster_driver_local.driver.Server", load)
    driver = LocalDriver(str(model_path(MODEL)), context_size=256)

    async def twice():
        await asyncio.gather(*(driver.execute(ask("Hi", hints={"max_tokens": 1})) for _ in "ab"))

    asyncio.run(twice())
    asyncio.run(twice())
    assert len(urls) == 1
    asyncio.run(driver.aclose())
    with pytest.raises(httpx2.ConnectError):
        httpx2.get(urls[0], trust_env=False)
    asyncio.run(twice())
    assert len(urls) == 2


async def test_a_file_that_is_cut_short_is_reported(tmp_path):
    with model_path(MODEL).open("rb") as whole:
        (tmp_path / "cut.gguf").write_bytes(whole.read(3_000_000))
    with pytest.raises(DriverError, match="cut short"):
        await LocalDriver(str(tmp_path / "cut.gguf")).execute(ask("Hi"))


def test_a_cached_model_runs_offline_and_prints_nothing():
    model_path(MODEL)
    script = (
        "import asyncio, crewmaster.plugins as p, crewmaster.execution.runtime as r\n"
        "request = r.RuntimeRequest('Hi', runtime_hints={'max_tokens': 2})\n"
        f"asyncio.run(p.load_driver('local:{MODEL}').execute(request))"
    )
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


class TestLocalDriver(DriverContract):
    """On this module's `driver`."""
