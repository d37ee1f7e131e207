import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from crewmaster.plugins import load_driver
from crewmaster.testing import DriverContract

SAID = {
    "type": "message",
    "role": "assistant",
    "content": [{"type": "output_text", "text": "Yes."}],
}
RESPONSE = {"status": "completed", "output": [SAID], "usage": {"input_tokens": 5}}
REPLIES = {
    "/chat/completions": (
        {"choices": [{"message": {"content": "Yes."}, "finish_reason": "stop"}]},
        [
            {"choices": [{"delta": {"content": "Yes"}}]},
            {"choices": [{"delta": {"content": "."}, "finish_reason": "stop"}]},
        ],
    ),
    "/responses": (
        RESPONSE,
        [
            *({"type": "response.output_text.delta", "delta": text} for text in ("Yes", ".")),
            {"type": "response.output_item.done", "item": SAID},
            {"type": "response.completed", "response": RESPONSE},
        ],
    ),
}
CALL = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}
REPLIES["/calling/chat/completions"] = (
    {"choices": [{"message": {"tool_calls": [CALL]}, "finish_reason": "tool_calls"}]},
    [],
)
ITEM = {"type": "function_call", "call_id": "a", **CALL["function"]}
REPLIES["/calling/responses"] = ({**RESPONSE, "output": [ITEM]}, [])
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
        whole, events = REPLIES[self.path]
        if self.headers["Authorization"] != f"Basic {base64.b64encode(b'me:hunter2').decode()}":
            self.send_error(401)
            return
        kind, body = "application/json", json.dumps(whole)
        if request.get("stream"):
            kind = "text/event-stream"
            body = "".join(f"data: {json.dumps(each)}\n\n" for each in events)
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


class TestOpenAIDriver(DriverContract):
    @pytest.fixture(params=["chat", "responses"])
    def driver(self, request, url):
        return load_driver(
            "openai:m", base_url=url.replace("//", "//me:hunter2@"), api=request.param
        )

    @pytest.fixture(params=["chat", "responses"])
    def failing_driver(self, request, url):
        OVERLOADED.clear()
        driver = load_driver("openai:m", base_url=f"{url}/overloaded", api=request.param)
        return driver, lambda: len(OVERLOADED)

    @pytest.fixture(params=["chat", "responses"])
    def tool_calling_driver(self, request, url):
        url = url.replace("//", "//me:hunter2@")
        return load_driver("openai:m", base_url=f"{url}/calling", api=request.param)
