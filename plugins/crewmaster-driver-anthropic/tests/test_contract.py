import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from crewmaster.plugins import load_driver
from crewmaster.testing import DriverContract

WHOLE = {
    "type": "message",
    "content": [{"type": "text", "text": "Yes."}],
    "stop_reason": "end_turn",
}
EVENTS = [
    {"type": "message_start", "message": {"usage": {"input_tokens": 5}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    *({"type": "content_block_delta", "index": 0, "delta": {"text": x}} for x in ("Yes", ".")),
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
    {"type": "message_stop"},
]
CALLED = {
    "type": "message",
    "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}],
    "stop_reason": "tool_use",
}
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
        if self.headers["Authorization"] != f"Basic {base64.b64encode(b'me:hunter2').decode()}":
            self.send_error(401)
            return
        whole = CALLED if self.path.startswith("/calling") else WHOLE
        kind, body = "application/json", json.dumps(whole)
        if request.get("stream"):
            kind = "text/event-stream"
            body = "".join(
                f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in EVENTS
            )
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


class TestAnthropicDriver(DriverContract):
    @pytest.fixture(params=[True, False], ids=["hosted", "compatible"])
    def driver(self, request, url):
        url = url.replace("//", "//me:hunter2@")
        return load_driver("anthropic:m", base_url=url, api_key="unused", hosted=request.param)

    @pytest.fixture
    def failing_driver(self, url):
        OVERLOADED.clear()
        driver = load_driver("anthropic:m", base_url=f"{url}/overloaded", api_key="unused")
        return driver, lambda: len(OVERLOADED)

    @pytest.fixture
    def tool_calling_driver(self, url):
        url = url.replace("//", "//me:hunter2@")
        return load_driver("anthropic:m", base_url=f"{url}/calling", api_key="unused")
