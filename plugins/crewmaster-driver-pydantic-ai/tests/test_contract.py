import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from crewmaster.plugins import load_driver
from crewmaster.testing import DriverContract


def reply(kind, **choice):
    return {
        "id": "1",
        "object": kind,
        "created": 1,
        "model": "m",
        "choices": [{"index": 0, **choice}],
    }


WHOLE = reply(
    "chat.completion", message={"role": "assistant", "content": "Yes."}, finish_reason="stop"
)
EVENTS = [
    reply("chat.completion.chunk", delta={"content": "Yes"}),
    reply("chat.completion.chunk", delta={"content": "."}, finish_reason="stop"),
]
CALL = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}
CALLED = reply(
    "chat.completion",
    message={"role": "assistant", "tool_calls": [CALL]},
    finish_reason="tool_calls",
)
OVERLOADED = []


class Api(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # connections stay open, and so may outlive their event loop
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.startswith("/overloaded"):
            OVERLOADED.append(request)
            self.send_error(503)
            return
        whole = CALLED if self.path.startswith("/calling") else WHOLE
        kind, body = "application/json", json.dumps(whole)
        if request.get("stream"):
            kind = "text/event-stream"
            body = "".join(f"data: {json.dumps(each)}\n\n" for each in EVENTS)
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def url():
    """A server on a thread, as the suite runs event loops of its own."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class TestPydanticAIDriver(DriverContract):
    @pytest.fixture
    def driver(self, url):
        url = url.replace("//", "//me:hunter2@")
        return load_driver("pydantic-ai:openai-chat:gpt-4o", base_url=url, api_key="unused")

    @pytest.fixture
    def failing_driver(self, url):
        OVERLOADED.clear()
        driver = load_driver(
            "pydantic-ai:openai-chat:gpt-4o", base_url=f"{url}/overloaded", api_key="unused"
        )
        return driver, lambda: len(OVERLOADED)

    @pytest.fixture
    def tool_calling_driver(self, url):
        url = url.replace("//", "//me:hunter2@")
        return load_driver(
            "pydantic-ai:openai-chat:gpt-4o", base_url=f"{url}/calling", api_key="unused"
        )
