import json
import os
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from crewmaster_driver_anthropic import AnthropicDriver

OK = {"type": "message", "content": [{"type": "text", "text": "ok"}], "stop_reason": "end_turn"}


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "AWS_", "XDG_CONFIG")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
async def api():
    """A Messages server. Its `reply` is a message, a list of events, or a handler."""
    state, drivers = SimpleNamespace(reply=OK, seen=[]), []

    async def answer(request):
        state.seen.append(request)
        state.body = await request.json()
        if callable(state.reply):
            return await state.reply(request)
        if isinstance(state.reply, dict):
            return web.json_response(state.reply)
        text = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in state.reply)
        return web.Response(text=f": keep-alive\n\n{text}", content_type="text/event-stream")

    def driver(**options):
        drivers.append(AnthropicDriver("m", base_url=state.url, **{"hosted": True, **options}))
        return drivers[-1]

    async with RawTestServer(answer, host="127.0.0.1") as server:
        state.url, state.driver = str(server.make_url("")), driver
        yield state
        for each in drivers:
            await each.aclose()
