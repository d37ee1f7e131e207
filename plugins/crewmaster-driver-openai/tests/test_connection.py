import asyncio
import subprocess
import sys

import openai
import pytest
from aiohttp import web

from crewmaster.errors import ConfigurationError, DriverError, LimitExceededError
from crewmaster.execution.runtime import RuntimeRequest
from crewmaster.plugins import load_driver
from crewmaster_driver_openai import OpenAIDriver

OK = {"choices": [{"message": {"content": "ok"}}]}
TEXT = 'data: {"choices": [{"delta": {"content": "a"}}]}'
HI = RuntimeRequest("Hi")


@pytest.mark.parametrize(
    ("url", "api"),
    [
        (None, "responses"),
        ("https://eu.api.openai.com/v1", "responses"),
        ("https://acme.openai.azure.com/openai/v1/", "responses"),
        ("https://api.openai.com.example/v1", "chat"),
    ],
)
def test_the_host_picks_the_api(url, api):
    assert load_driver("openai:m", base_url=url, api_key="k").api == api


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({}, "Set OPENAI_API_KEY"),
        ({"base_url": "https://acme.openai.azure.com/openai/v1"}, "Set AZURE_OPENAI_API_KEY"),
        ({"base_url": "localhost:8080"}, "must look like http://"),
        ({"base_url": "http://localhost:port"}, "must look like http://"),
        ({"api": "completions"}, "'chat' or 'responses'"),
        ({"client": object()}, "AsyncOpenAI"),
    ],
)
def test_a_bad_setting_is_refused_at_construction(options, fix):
    with pytest.raises(ConfigurationError, match=fix):
        OpenAIDriver("m", **options)


def test_the_endpoint_holds_no_credentials():
    driver = OpenAIDriver("m", base_url="http://me:pw@127.0.0.1:1/v1/?key=k")
    assert (driver.endpoint, driver.model) == ("http://127.0.0.1:1/v1", "m")


def test_loading_the_driver_does_not_import_the_sdk():
    code = "from crewmaster.plugins import load_driver; load_driver('openai:m', api_key='k');"
    code += "import sys; print({'openai', 'aiohttp'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


async def test_a_call_does_not_import_the_sdk(server):
    server.replies.append(OK)
    code = f"""
import asyncio, sys
from crewmaster.execution.runtime import RuntimeRequest
from crewmaster.plugins import load_driver
reply = asyncio.run(load_driver('openai:m', base_url='{server.url}').execute(RuntimeRequest('Hi')))
print(reply.text, {{'openai', 'httpx2'}} & set(sys.modules))
"""
    said = await asyncio.to_thread(subprocess.check_output, [sys.executable, "-c", code], text=True)
    assert said.strip() == "ok set()"


async def test_a_missing_model_is_named(server):
    with pytest.raises(ConfigurationError, match="openai:MODEL"):
        await OpenAIDriver(base_url=server.url).execute(HI)


async def test_the_environment_gives_the_url_and_the_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "from-the-environment\n")
    server.replies.append(OK)
    server.drivers.append(OpenAIDriver("m"))
    await server.drivers[0].execute(HI)
    assert server.requests[0].headers["Authorization"] == "Bearer from-the-environment"


async def test_a_ready_azure_client_is_used_without_retries_and_left_open(server):
    root = server.url.removesuffix("/v1")
    async with openai.AsyncAzureOpenAI(azure_endpoint=root, api_key="k", api_version="1") as client:
        driver = OpenAIDriver("m", client=client, api="chat")
        server.replies += [web.Response(status=500), OK]
        with pytest.raises(DriverError):
            await driver.execute(HI)
        await driver.aclose()
        assert (await driver.execute(HI)).text == "ok"
    assert server.requests[1].path_qs == "/openai/deployments/m/chat/completions?api-version=1"
    assert server.requests[1].headers["api-key"] == "k"


@pytest.mark.parametrize(
    ("status", "code", "retryable"),
    [
        *((status, None, True) for status in (408, 409, 429, 500, 503)),
        *((status, None, False) for status in (400, 401, 404)),
        (429, "insufficient_quota", False),
        (200, 502, True),
        (200, 400, False),
    ],
)
async def test_errors_are_classified_after_one_request(server, status, code, retryable):
    body = {"error": {"message": "No luck with sk-very-secret", "code": code}}
    with pytest.raises(DriverError, match=r"No luck with \*\*\*") as caught:
        await server.ask(web.json_response(body, status=status), api_key="sk-very-secret")
    assert (caught.value.retryable, len(server.requests)) == (retryable, 1)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "7", "retry-after-ms": "250"}, 0.25),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"Retry-After": "nan"}, None),
    ],
)
async def test_retry_after_is_read(server, headers, seconds):
    with pytest.raises(DriverError) as caught:
        await server.ask(web.Response(status=429, text="<html>", headers=headers))
    assert (caught.value.status, caught.value.retry_after) == (429, seconds)


@pytest.mark.parametrize("started", [False, True])
async def test_a_reset_is_retryable(server, started):
    async def reset(request):
        response = web.StreamResponse()
        if started:
            await response.prepare(request)
            await response.write(f"{TEXT}\n\n".encode())
        request.transport.abort()
        return response

    with pytest.raises(DriverError) as caught:
        await server.stream(reset)
    assert caught.value.retryable


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
async def test_an_endless_reply_stops_at_the_limit(server, kind):
    async def endless(request):
        response = web.StreamResponse(headers={"content-type": kind})
        await response.prepare(request)
        while True:
            await response.write(b"x" * 2**20)

    with pytest.raises(LimitExceededError, match="32 MiB"):
        await server.ask(endless)


@pytest.mark.parametrize("leave_early", [True, False])
async def test_a_stream_that_is_left_or_done_does_not_wait_for_the_server(server, leave_early):
    hung_up = asyncio.Event()

    async def linger(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(f"{TEXT}\n\ndata: [DONE]\n\n".encode())
        try:
            await asyncio.Future()
        finally:
            hung_up.set()

    server.replies.append(linger)
    stream = server.driver().astream(HI)
    assert (await anext(stream)).content == "a"
    if not leave_early:
        assert (await anext(stream)).kind == "final"
    await stream.aclose()
    await hung_up.wait()


async def test_each_loop_has_one_pool_which_reopens_after_closing(server):
    driver = server.driver()
    server.replies += [[TEXT, "data: [DONE]"], OK, OK, OK]
    await driver.execute(HI)
    await driver.execute(HI)
    assert len(server.peers) == 1
    await asyncio.to_thread(asyncio.run, driver.execute(HI))
    await driver.aclose()
    await driver.execute(HI)
    assert len(server.peers) == 3
