import json
import os

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from crewmaster.execution.runtime import RuntimeRequest
from crewmaster_driver_openai import OpenAIDriver

SAID = {"type": "message", "content": [{"type": "output_text", "text": "ok"}]}
OK = {"choices": [{"message": {"content": "ok"}}], "output": [SAID]}  # for either API


class Server:
    """Answers with the queued replies: a dict as JSON, a list as events, or a handler."""

    def __init__(self):
        self.replies, self.requests, self.bodies, self.peers = [], [], [], set()
        self.drivers = []

    async def handle(self, request):
        self.requests.append(request)
        self.bodies.append(await request.json())
        self.peers.add(request.transport.get_extra_info("peername"))
        reply = self.replies.pop(0)
        if isinstance(reply, dict):
            return web.json_response(reply)
        if isinstance(reply, list):
            lines = [x if isinstance(x, str) else f"data: {json.dumps(x)}" for x in reply]
            return web.Response(text="\n\n".join([*lines, ""]), content_type="text/event-stream")
        return await reply(request) if callable(reply) else reply

    def driver(self, **options):
        self.drivers.append(OpenAIDriver("m", base_url=self.url, **options))
        return self.drivers[-1]

    async def ask(self, reply, request=None, **options):
        self.replies.append(reply)
        return await self.driver(**options).execute(request or RuntimeRequest("Hi"))

    async def stream(self, reply, request=None, **options):
        self.replies.append(reply)
        chunks = self.driver(**options).astream(request or RuntimeRequest("Hi"))
        *deltas, final = [chunk async for chunk in chunks]
        self.reasoning = [delta.content for delta in deltas if delta.kind == "reasoning_delta"]
        return [delta.content for delta in deltas if delta.kind == "text_delta"], final.output

    async def sent(self, request, **options):
        """The body that a request becomes."""
        await self.ask(OK, request, **options)
        return self.bodies[-1]


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch):
    for name in [name for name in os.environ if "OPENAI" in name]:
        monkeypatch.delenv(name)


@pytest.fixture
async def server():
    scripted = Server()
    async with RawTestServer(scripted.handle, host="127.0.0.1") as listening:
        scripted.url = str(listening.make_url("/v1"))
        yield scripted
        for driver in scripted.drivers:
            await driver.aclose()
