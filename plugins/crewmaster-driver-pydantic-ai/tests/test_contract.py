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


class Api(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # connections stay open, and so may outlive their event loop
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        kind, body = "application/json", json.dumps(WHOLE)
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
