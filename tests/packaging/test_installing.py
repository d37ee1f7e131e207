"""The manual's install lines, each followed by a new project and a run."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from workspace import DIST, run

WANTED = "crewmaster-kernel[standard,openai]"
ANSWER = {"sentence": "It saves time.", "slogan": "Time, saved."}


class Handler(BaseHTTPRequestHandler):
    """To installers, an empty index that notes what it is asked for. To drivers, a model."""

    def do_GET(self):
        self.server.asked.add(self.path.strip("/").split("/")[-1])
        self.send_error(404)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        streamed = request.get("stream")
        choice = {"delta" if streamed else "message": {"content": json.dumps(ANSWER)}}
        body = json.dumps({"choices": [{**choice, "finish_reason": "stop"}]})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if streamed else "application/json")
        self.end_headers()
        self.wfile.write((f"data: {body}\n\ndata: [DONE]\n\n" if streamed else body).encode())


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.asked = f"http://127.0.0.1:{server.server_port}", set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["pip", "uv"])
def install(request, clean):
    return getattr(clean, request.param)


def assert_a_new_project_runs(clean, server):
    clean.run("crewmaster", "new", "launch", "--runtime", "openai:stub")
    model = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "unused"}
    assert json.loads(clean.run("crewmaster", "run", cwd=clean.cwd / "launch", **model)) == {
        "benefit": {"sentence": ANSWER["sentence"]},
        "headline": {"slogan": ANSWER["slogan"]},
    }


def test_from_the_wheels(install, clean, server):
    install("--find-links", DIST, WANTED)
    assert_a_new_project_runs(clean, server)


@pytest.mark.parametrize("origin", ["folder", "git"])
def test_from_a_clone_without_asking_an_index_for_our_names(install, clean, server, clone, origin):
    index = ["--extra-index-url", f"{server.url}/simple"]
    if origin == "folder":
        install(*index, ".[standard,openai]", cwd=clone)
    else:
        install(*index, f"{WANTED} @ git+{clone.as_uri().replace('///', '//localhost/')}")
    assert "pydantic" in server.asked
    assert [name for name in server.asked if name.startswith("crewmaster")] == []
    if (install, origin) != (clean.uv, "folder"):  # uv installs a workspace's members as editable
        clone.rename(clone.with_name("moved away"))
    assert_a_new_project_runs(clean, server)


@pytest.mark.parametrize("tool", ["uv", "hatch"])
def test_a_project_tool_runs_commands_and_tests_in_a_clone(tool, clone, tmp_path):
    def in_clone(*command):
        return run(tool, "run", *command, cwd=clone, HATCH_DATA_DIR=str(tmp_path / "hatch"))

    assert "crewmaster-driver-openai" in in_clone("crewmaster", "plugins", "--check")
    assert " passed" in in_clone("pytest", "-q", "tests/kernel/test_plugins.py")
    assert run("git", "status", "--porcelain", cwd=clone) == ""
