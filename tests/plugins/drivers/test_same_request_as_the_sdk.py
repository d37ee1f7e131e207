"""A driver's own transport sends what the provider's SDK would, given the same settings."""

from functools import partial

import anthropic
import openai
import pytest
from pydantic import BaseModel
from scripted_provider import Provider

from crewmaster.execution.runtime import Attachment, RuntimeRequest
from crewmaster.tools.models import ToolSchema
from crewmaster_driver_anthropic import AnthropicDriver
from crewmaster_driver_openai import OpenAIDriver

ABOUT_THE_CLIENT = ("user-agent", "accept-encoding", "connection", "content-length")
ENVIRONMENTS = {
    "a key": {"OPENAI_API_KEY": "key-1", "ANTHROPIC_API_KEY": "key-1"},
    "everything": {
        "OPENAI_API_KEY": "key-2",
        "OPENAI_ORG_ID": "org",
        "OPENAI_PROJECT_ID": "project",
        "OPENAI_CUSTOM_HEADERS": "X-Team: a:b\nno header\nX-Given: loses",
        "ANTHROPIC_AUTH_TOKEN": "token",
        "ANTHROPIC_CUSTOM_HEADERS": "anthropic-beta: one\nX-Given: loses",
    },
}


class Answer(BaseModel):
    word: str


REQUEST = RuntimeRequest(
    "Me\n\n¿Qué? 🙂",
    identity="Me",
    output_schema=Answer,
    tools=[ToolSchema("f")],
    attachments=[Attachment(media_type="image/png", data=b"x" * 2**19)],
    runtime_hints={"max_tokens": 5, "stop": ("a", "b"), "metadata": {"none": None}},
)


class Recorder(Provider):
    async def answer(self, request):
        headers = {
            name.lower(): request.headers.getall(name)
            for name in request.headers
            if name.lower() not in ABOUT_THE_CLIENT and not name.lower().startswith("x-stainless")
        }
        self.seen = request.method, request.path_qs, headers, await request.json()
        return await super().answer(request)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("environment", ENVIRONMENTS)
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_both_paths_send_one_request_and_read_one_reply(
    monkeypatch, api, environment, streamed
):
    async def call(**options):
        create = AnthropicDriver if api == "messages" else partial(OpenAIDriver, api=api)
        provider.drivers.append(driver := create("m", hosted=True, **options))
        if streamed:
            reply = [chunk async for chunk in driver.astream(REQUEST)]
        else:
            reply = await driver.execute(REQUEST)
        return driver.endpoint, provider.seen, reply

    async with Recorder().say("Yes", thought="Hmm").serving() as provider:
        urls = dict.fromkeys(["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"], f"{provider.url}/base/")
        for name, value in (ENVIRONMENTS[environment] | urls).items():
            monkeypatch.setenv(name, value)
        headers = {"X-Given": "wins"}
        sdk = anthropic.AsyncAnthropic if api == "messages" else openai.AsyncOpenAI
        async with sdk(default_headers=headers) as client:
            assert await call(headers=headers) == await call(client=client)
    assert provider.seen[2]["x-given"] == ["wins"]
