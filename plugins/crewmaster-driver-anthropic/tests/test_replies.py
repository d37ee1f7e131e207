import asyncio
import base64
import json
import struct
import subprocess
import sys
import zlib

import anthropic
import pytest
from aiohttp import web

from crewmaster.errors import ConfigurationError, DriverError, LimitExceededError
from crewmaster.execution.runtime import Attachment, Citation, Message, RuntimeRequest, ToolCall
from crewmaster.plugins import load_driver
from crewmaster_driver_anthropic import AnthropicDriver

HI = RuntimeRequest("Hi")
USAGE = {"input_tokens": 3, "cache_read_input_tokens": 10, "cache_creation_input_tokens": 5}
START = {"type": "message_start", "message": {"usage": {**USAGE, "output_tokens": 1}}}


def block(index, start, *deltas):
    yield {"type": "content_block_start", "index": index, "content_block": start}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}


def stop(reason):
    usage = {"output_tokens": 9, "input_tokens": None}
    return {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}


TEXT = [*block(2, {"type": "text", "text": ""}, {"text": "a"}, {"text": "b"})]


async def streamed(driver):
    chunks = [chunk async for chunk in driver.astream(HI)]
    return [chunk.content for chunk in chunks if chunk.kind == "text_delta"], chunks[-1].output


async def test_thinking_goes_back_unchanged_and_is_never_text(api):
    hidden = {"type": "redacted_thinking", "data": "xyz"}
    use = {"type": "tool_use", "id": "t", "name": "f", "input": {}}
    api.reply = [
        START,
        *block(0, {"type": "thinking", "thinking": ""}, {"thinking": "hmm"}, {"signature": "sig"}),
        *block(1, hidden),
        {"type": "novelty"},
        *TEXT,
        *block(3, use, {"partial_json": '{"x"'}, {"partial_json": ":1}"}),
        stop("end_turn"),
    ]
    deltas, reply = await streamed(api.driver())
    assert (deltas, reply.text, reply.stop_reason) == (["a", "b"], "ab", "tool_calls")
    assert reply.reasoning == "hmm"
    assert reply.tool_calls == [ToolCall("t", "f", {"x": 1})]
    used = reply.token_usage
    assert (used.input_tokens, used.output_tokens) == (18, 9)
    assert (used.cached_tokens, used.cache_write_tokens) == (10, 5)

    api.reply = {"content": []}
    said = Message(
        "assistant", "ab", tool_calls=reply.tool_calls, provider_data=reply.provider_data
    )
    unmetered = await api.driver().execute(RuntimeRequest("Hi", conversation_history=[said]))
    assert unmetered.token_usage.total_tokens is None
    assert api.body["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "hmm", "signature": "sig"},
        hidden,
        {"type": "text", "text": "ab"},
        {**use, "input": {"x": 1}},
    ]


@pytest.mark.parametrize(
    ("reason", "read"),
    [
        ("max_tokens", "length"),
        ("model_context_window_exceeded", "length"),
        ("refusal", "refusal"),
        ("pause_turn", "pause"),
        ("brand_new", "stop"),
    ],
)
async def test_stop_reasons(api, reason, read):
    api.reply = [START, *TEXT, stop(reason)]
    assert (await streamed(api.driver()))[1].stop_reason == read


@pytest.mark.parametrize(
    ("reply", "retryable"),
    [
        ([START, *TEXT], True),
        ([START, *TEXT, stop("schema_enforcement_failed")], True),
        ([START, *TEXT, {"type": "error", "error": {"type": "overloaded_error"}}], True),
        ({"type": "error", "error": {"type": "invalid_request_error"}}, False),
        ({"unrelated": "json"}, True),
    ],
)
async def test_a_failure_under_200_is_a_failure(api, reply, retryable):
    api.reply = reply
    with pytest.raises(DriverError) as caught:
        await streamed(api.driver())
    assert caught.value.retryable is retryable


@pytest.mark.parametrize(
    ("status", "code", "wait"),
    [
        *((status, "", 3) for status in (408, 409, 429, 500, 529)),
        *((status, "", None) for status in (400, 401)),
        (429, "enforced_spend_limit_reached", None),
    ],
)
async def test_statuses_are_classified_after_one_request(api, status, code, wait):
    async def refuse(_):
        error = {"message": "Not now", "details": {"error_code": code}}
        headers = {"retry-after": "3"} if wait else {}
        return web.json_response({"error": error}, status=status, headers=headers)

    api.reply = refuse
    with pytest.raises(DriverError, match="Not now") as caught:
        await api.driver().execute(HI)
    error = caught.value
    assert (error.retryable, error.retry_after, error.status) == (bool(wait), wait, status)
    assert len(api.seen) == 1


@pytest.mark.parametrize("megabytes", [None, 1, 64])
async def test_a_reset_is_retryable_unless_the_limit_came_first(api, megabytes):
    async def reset(request):
        response = web.StreamResponse()
        if megabytes:
            await response.prepare(request)
            for _ in range(megabytes):
                await response.write(b"x" * 2**20)
        request.transport.abort()
        return response

    api.reply = reset
    with pytest.raises(LimitExceededError if megabytes == 64 else DriverError) as caught:
        await streamed(api.driver())
    assert "32 MiB" in str(caught.value) or caught.value.retryable


def aws_frame(event):
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    headers = b"\x0d:message-type\x07\x00\x05event\x0b:event-type\x07\x00\x05chunk"
    frame = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


async def test_a_bedrock_client_signs_and_streams(api):
    async def frames(_):
        body = b"".join(map(aws_frame, [START, *TEXT, stop("end_turn")]))
        return web.Response(body=body, content_type="application/vnd.amazon.eventstream")

    api.reply = frames
    keys = {"aws_access_key": "a", "aws_secret_key": "s", "aws_region": "us-east-1"}
    async with anthropic.AsyncAnthropicBedrock(base_url=api.url, **keys) as client:
        assert (await streamed(AnthropicDriver("m", client=client)))[0] == ["a", "b"]
    assert api.seen[0].path == "/model/m/invoke-with-response-stream"
    assert api.seen[0].headers["Authorization"].startswith("AWS4-HMAC")
    assert api.body["anthropic_version"] == "bedrock-2023-05-31"


async def test_a_vertex_client_routes_and_stays_open(api):
    project = {"region": "r", "project_id": "p", "access_token": "t"}
    async with anthropic.AsyncAnthropicVertex(base_url=api.url, **project) as client:
        driver = AnthropicDriver("m", client=client)
        await driver.aclose()
        assert (await driver.execute(HI)).text == "ok"
    assert api.seen[0].path.endswith(
        "/projects/p/locations/r/publishers/anthropic/models/m:rawPredict"
    )


async def test_the_environment_gives_the_url_and_the_key(api, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", api.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "from-the-environment")
    driver = AnthropicDriver("m")
    for _ in range(2):
        await driver.execute(HI)
        await driver.aclose()
    assert [seen.headers["Authorization"] for seen in api.seen] == [
        "Bearer from-the-environment"
    ] * 2
    assert (driver.endpoint, driver.model) == (api.url, "m")


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({}, "Set ANTHROPIC_API_KEY"),
        ({"base_url": "localhost"}, "http://localhost:8080"),
        ({"cache": "2h"}, "'1h'"),
        ({"thinking": "lots"}, "token budget"),
        ({"client": object()}, "AsyncAnthropic"),
    ],
)
def test_a_bad_setting_is_refused_at_construction(options, fix):
    with pytest.raises(ConfigurationError, match=fix):
        load_driver("anthropic:m", **options)


async def test_thinking_is_streamed_and_citations_point_into_the_text(api):
    source = {"type": "char_location", "cited_text": "It is.", "document_title": "a.txt"}
    api.reply = [
        START,
        *block(0, {"type": "thinking", "thinking": ""}, {"thinking": "h"}, {"thinking": "m"}),
        *TEXT,
        *block(3, {"type": "text", "text": ""}, {"citation": source}, {"text": "yes"}),
        stop("end_turn"),
    ]
    file = Attachment(media_type="text/plain", data=b"It is.", name="a.txt")
    hints = {"citations": True, "logprobs": True}
    request = RuntimeRequest("Hi", attachments=[file], runtime_hints=hints, output_schema=bool)
    *deltas, final = [chunk async for chunk in api.driver().astream(request)]
    assert [each.content for each in deltas if each.kind == "reasoning_delta"] == ["h", "m"]
    assert final.output.citations == [Citation(title="a.txt", quote="It is.", start=2, end=5)]
    assert final.output.dropped == ["logprobs"]
    assert api.body["messages"][0]["content"][0]["citations"] == {"enabled": True}
    assert not api.body.keys() & {"output_config", "citations", "logprobs"}


async def test_a_first_reply_without_content_is_a_failed_call(api):
    api.reply = {"content": [], "stop_reason": "end_turn"}
    with pytest.raises(DriverError, match="no content"):
        await api.driver().execute(HI)


async def test_an_error_in_a_bedrock_stream_is_classified(api):
    async def frames(_):
        error = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
        body = b"".join(map(aws_frame, [START, error]))
        return web.Response(body=body, content_type="application/vnd.amazon.eventstream")

    api.reply = frames
    keys = {"aws_access_key": "a", "aws_secret_key": "s", "aws_region": "us-east-1"}
    async with anthropic.AsyncAnthropicBedrock(base_url=api.url, **keys) as client:
        with pytest.raises(DriverError, match="Busy") as caught:
            await streamed(AnthropicDriver("m", client=client))
    assert (caught.value.status, caught.value.retryable) == (529, True)


async def test_without_a_key_the_sdks_own_credentials_are_used(api, monkeypatch, tmp_path):
    profile = {"base_url": api.url, "authentication": {"type": "user_oauth"}}
    token = {"type": "oauth_token", "access_token": "from-the-profile"}
    for folder, content in {"configs": profile, "credentials": token}.items():
        (tmp_path / folder).mkdir()
        (file := tmp_path / folder / "default.json").write_text(json.dumps(content))
        file.chmod(0o600)
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path))
    assert anthropic.default_credentials().base_url == api.url, "Nothing may leave loopback."
    driver = AnthropicDriver("m")
    assert (await driver.execute(HI)).text == "ok"
    await driver.aclose()
    assert api.seen[0].headers["Authorization"] == "Bearer from-the-profile"


async def test_a_call_with_a_key_does_not_import_the_sdk(api):
    code = f"""
import asyncio, sys
from crewmaster.execution.runtime import RuntimeRequest
from crewmaster_driver_anthropic import AnthropicDriver
call = AnthropicDriver('m', base_url='{api.url}', api_key='k').execute(RuntimeRequest('Hi'))
print(asyncio.run(call).text, {{'anthropic', 'httpx2'}} & set(sys.modules))
"""
    said = await asyncio.to_thread(subprocess.check_output, [sys.executable, "-c", code], text=True)
    assert said.strip() == "ok set()"
