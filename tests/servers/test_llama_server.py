"""Each HTTP driver against a real llama.cpp server with SmolLM2-135M-Instruct."""

import shutil
import socket
import subprocess
import time
from http.client import HTTPConnection
from typing import Any, Literal

import pytest
from pydantic import BaseModel, Field

from crewmaster import AgentConfig, Operation, execute_sync
from crewmaster.errors import DriverError
from crewmaster.execution.runtime import RuntimeRequest
from crewmaster.plugins import load_driver

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]

KEY = "key-of-the-test-server"
DRIVERS = {
    "chat": ("openai:smol", "/v1", {}),
    "responses": ("openai:smol", "/v1", {"api": "responses"}),
    "anthropic": ("anthropic:smol", "", {}),
    "pydantic-ai": ("pydantic-ai:ollama:smol", "/v1", {}),
}
QUESTION = "What is the capital of France?"


class Capital(BaseModel):
    city: Literal["Paris", "Rome"]
    country: str = Field(max_length=12)
    large: bool = True


class Awkward(BaseModel):
    pair: tuple[bool, Literal["x"]]
    tags: dict[str, bool]
    anything: Any
    code: str = Field(pattern=r"\d", max_length=5000)


def is_ready(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    from crewmaster_driver_local import model_path

    program = shutil.which("llama-server")
    assert program, "llama-server is not on PATH: run `python3 noxfile.py -s servers`"
    model = model_path("HuggingFaceTB/SmolLM2-135M-Instruct")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = tmp_path_factory.mktemp("llama") / "server.log"
    options = f"--host 127.0.0.1 --port {port} --api-key {KEY} --jinja --temp 0 -t 1 -c 2048 -np 1"
    with log.open("w") as output:
        command = [program, "-m", str(model), *options.split()]
        server = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        while not is_ready(port):
            assert server.poll() is None, log.read_text()
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


def connect(url, kind, key=KEY):
    spec, path, options = DRIVERS[kind]
    return load_driver(spec, base_url=url + path, api_key=key, **options)


@pytest.mark.parametrize("kind", DRIVERS)
async def test_text_is_the_same_whole_and_streamed(url, kind):
    driver = connect(url, kind)
    request = RuntimeRequest(QUESTION, runtime_hints={"max_tokens": 40})
    whole = await driver.execute(request)
    *deltas, final = [chunk async for chunk in driver.astream(request)]
    assert "Paris" in whole.text
    assert "Paris" in final.output.text
    assert len(deltas) > 1
    assert "".join(delta.content for delta in deltas) == final.output.text
    assert whole.token_usage.input_tokens == final.output.token_usage.input_tokens > 0
    assert final.output.token_usage.output_tokens > 0


@pytest.mark.parametrize("kind", ["chat", "anthropic", "pydantic-ai"])
async def test_a_cut_reply_says_so(url, kind):
    request = RuntimeRequest(QUESTION, runtime_hints={"max_tokens": 2})
    assert (await connect(url, kind).execute(request)).stop_reason == "length"


@pytest.mark.parametrize("kind", ["chat", "pydantic-ai"])
def test_an_operation_returns_its_type_through_the_servers_grammar(url, kind):
    agent = AgentConfig("geographer", runtime_hints={"max_tokens": 80})
    operation = Operation("capital", Capital, agent=agent, task=QUESTION)
    assert execute_sync(operation, default_runtime=connect(url, kind)).city == "Paris"


async def test_the_server_accepts_the_schema_of_an_awkward_type(url):
    request = RuntimeRequest(QUESTION, output_schema=Awkward, runtime_hints={"max_tokens": 48})
    reply = await connect(url, "chat").execute(request)
    assert "".join(reply.text.split()).startswith(('{"pair":[true,"x"]', '{"pair":[false,"x"]'))


@pytest.mark.parametrize("kind", DRIVERS)
async def test_a_wrong_key_is_not_worth_a_retry(url, kind):
    with pytest.raises(DriverError) as caught:
        await connect(url, kind, key="wrong").execute(RuntimeRequest(QUESTION))
    assert (caught.value.status, caught.value.retryable) == (401, False)


@pytest.mark.parametrize("kind", DRIVERS)
async def test_a_prompt_past_the_context_is_too_long(url, kind):
    with pytest.raises(DriverError) as caught:
        await connect(url, kind).execute(RuntimeRequest("word " * 3000))
    assert (caught.value.reason, caught.value.retryable) == ("prompt_too_long", False)


@pytest.mark.parametrize("kind", ["chat", "pydantic-ai"])
async def test_logprobs_spell_the_text_whole_and_streamed(url, kind):
    driver = connect(url, kind)
    request = RuntimeRequest(QUESTION, runtime_hints={"max_tokens": 8, "logprobs": True})
    whole = await driver.execute(request)
    *_, final = [chunk async for chunk in driver.astream(request)]
    for reply in (whole, final.output):
        assert "".join(each.token for each in reply.logprobs) == reply.text != ""


async def test_one_stream_can_follow_another_at_once(url):
    driver, request = connect(url, "chat"), RuntimeRequest("Hi", runtime_hints={"max_tokens": 8})
    for _ in range(10):
        assert [chunk async for chunk in driver.astream(request)][-1].output.text
