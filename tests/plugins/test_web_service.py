"""The web service example, with a real server and a real client on loopback."""

import asyncio
import contextlib
import importlib
import json
import socket
import sys
from pathlib import Path

import httpx2
import pytest
import uvicorn

import crewmaster_host
from crewmaster import DriverError, ToolCall, errors
from crewmaster.testing import ScriptedDriver

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "web_service"
TICKET = {"order": "A-17", "complaint": "It leaks.\n\ndata: {{ x }} <b>ü</b>"}
REFUND = ToolCall("1", "refund", {"order": "A-17", "euros": 30})
TRIAGE = {"topic": "damage"}
BOLT = {"Authorization": "Bearer b"}


class Model(ScriptedDriver):
    """Plays `replies`. One that is "stall" stops after its first words, until it is cancelled."""

    def __init__(self):
        self.replies, self.cancelled = [], asyncio.Event()
        super().__init__(lambda _: self.replies.pop(0))

    async def astream(self, request):
        async for chunk in super().astream(request):
            try:
                yield chunk
                if chunk.content == "stall":
                    await asyncio.Event().wait()
            finally:
                if chunk.content == "stall":
                    self.cancelled.set()


@pytest.fixture
def service(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    yield importlib.import_module("service")
    for file in EXAMPLE.glob("*.py"):
        sys.modules.pop(file.stem, None)


@pytest.fixture
def model():
    return Model()


@contextlib.asynccontextmanager
async def serving(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        task = asyncio.create_task(server.serve([listener]))
        options = {"headers": {"Authorization": "Bearer a"}, "timeout": 60, "trust_env": False}
        try:
            async with httpx2.AsyncClient(base_url=url, **options) as client:
                yield client
        finally:
            server.should_exit = True
            await task


@pytest.fixture
async def client(service, model, tmp_path, monkeypatch):
    # Or sse-starlette would take the first server's shutdown for that of all the later ones.
    monkeypatch.setattr("sse_starlette.sse.AppStatus.enable_automatic_graceful_drain", False)
    app = service.create_app(model, f"sqlite:///{tmp_path}/runs.db", "acme=a, bolt=b")
    async with serving(app) as client:
        yield client
    await app.state.config.journal.aclose()


async def events_of(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    kind = None
    async for line in response.aiter_lines():
        field, _, value = line.partition(": ")
        if field == "event":
            kind = value
        elif field == "data":
            yield kind, json.loads(value)


async def post(client, path, body):
    """The last event of each kind, with the closing one last."""
    events = {}
    async with client.stream("POST", path, json=body) as response:
        async for kind, data in events_of(response):
            events.pop(kind, None)
            events[kind] = data
    return events


@contextlib.asynccontextmanager
async def stalled(client, path, body):
    async with client.stream("POST", path, json=body) as response:
        events = events_of(response)
        while "stall" not in (await anext(events))[1].values():
            pass
        yield response


async def settled_runs(client):
    while True:
        statuses = [run["status"] for run in (await client.get("/data")).json()["runs"]]
        if "running" not in statuses:
            return statuses


async def test_every_route_needs_a_known_token(client):
    paths = (await client.get("/openapi.json")).json()["paths"]
    calls = [(method, path) for path, methods in paths.items() for method in methods]
    assert len(calls) == 8
    for header in (b"", b"Bearer wrong", "Bearer ü".encode()):
        for method, path in calls:
            response = await client.request(method, path, headers={"Authorization": header})
            assert response.status_code == 401, (method, path)


async def test_a_pipeline_streams_pauses_and_resumes_for_its_tenant_only(client, model):
    model.replies += [TRIAGE, REFUND, "Sorry.\n\nRefunded."]
    events = await post(client, "/runs", TICKET)
    assert list(events)[-2:] == ["interrupt", "paused"]
    assert json.dumps(TICKET["complaint"], ensure_ascii=False) in model.requests[0].instructions
    resume, key = f"/runs/{events['paused']['run_id']}/resume", events["interrupt"]["output"]["id"]

    theirs = await client.post(resume, json={"answers": {key: True}}, headers=BOLT)
    unknown = await client.post("/runs/none/resume", json={})
    assert (theirs.status_code, theirs.json()) == (404, unknown.json())
    wrong = await client.post(resume, json={"answers": {key: "maybe"}})
    assert (wrong.status_code, wrong.json()["code"]) == (422, "invalid_answer")

    events = await post(client, resume, {"answers": {key: True}})
    assert events["tool_result"]["tool_output"] == "Refunded 30 euros for order A-17."
    assert (list(events)[-1], events["final"]["output"]) == ("final", "Sorry.\n\nRefunded.")
    assert len(model.requests) == 3


async def test_a_client_that_leaves_cancels_the_run_and_can_resume_it(client, model):
    model.replies += [TRIAGE, "stall", "Sorry."]
    async with stalled(client, "/runs", TICKET) as response:
        resume = f"{response.headers['location']}/resume"
        early = await client.post(resume, json={})
        assert (early.status_code, early.json()["code"]) == (409, "run_locked")
        assert not model.cancelled.is_set()
    await model.cancelled.wait()
    assert await settled_runs(client) == ["cancelled"]
    assert (await post(client, resume, {}))["final"]["output"] == "Sorry."
    assert ["triage" in each.path for each in model.requests] == [True, False, False]


async def test_a_chat_remembers_pauses_and_takes_an_answer_once(client, model):
    model.replies += ["Hello.", REFUND, "Done."]
    assert (await post(client, "/chats/1", {"text": "Hi"}))["done"]["result"]["text"] == "Hello."
    events = await post(client, "/chats/1", {"text": "Refund it"})
    body = {"answers": {events["interrupt"]["interrupt"]["id"]: True}}

    meanwhile = await client.post("/chats/1", json={"text": "Well?"})
    assert (meanwhile.status_code, meanwhile.json()["code"]) == (409, "conversation_paused")
    as_a_run = f"/runs/{events['done']['result']['run_id']}/resume"
    assert (await client.post(as_a_run, json=body)).status_code == 404
    assert (await client.post("/chats/1/resume", json=body, headers=BOLT)).status_code == 404
    assert (await client.get("/chats/1", headers=BOLT)).status_code == 404

    assert (await client.post("/chats/1/resume", json=body)).json()["text"] == "Done."
    assert (await client.post("/chats/1/resume", json=body)).json()["code"] == "continuation"
    said = [each["content"] for each in (await client.get("/chats/1")).json()["messages"]]
    assert said == ["Hi", "Hello.", "Refund it", "", "Refunded 30 euros for order A-17.", "Done."]


async def test_a_chat_goes_on_once_its_paused_turn_is_abandoned(client, model):
    model.replies += [REFUND, "Fine."]
    assert "interrupt" in await post(client, "/chats/1", {"text": "Refund it"})
    assert (await client.post("/chats/1/abandon")).json() == {"abandoned": True}
    assert (await post(client, "/chats/1", {"text": "Leave it"}))["text_delta"]["text"] == "Fine."


async def test_a_client_that_leaves_a_chat_cancels_the_turn_and_frees_it(client, model):
    model.replies += ["stall", "Here."]
    async with stalled(client, "/chats/1", {"text": "Hi"}):
        assert not model.cancelled.is_set()
    await model.cancelled.wait()
    assert await settled_runs(client) == ["cancelled"]
    assert "done" in await post(client, "/chats/1", {"text": "Hello?"})
    assert [each.content for each in model.requests[-1].messages[1:]] == ["Hello?"]


async def test_a_failure_is_a_status_or_an_event_and_its_details_stay_in_the_log(
    client, model, caplog
):
    model.replies += [DriverError("internal detail"), TRIAGE, DriverError("internal detail")]
    before = await client.post("/chats/1", json={"text": "Hi"})
    during = await post(client, "/runs", TICKET)
    assert (before.status_code, before.json()["code"]) == (502, "model_call")
    assert (list(during)[-1], during["error"]) == ("error", before.json())
    assert "internal detail" not in before.text + str(during)
    assert "internal detail" in caplog.text


async def test_a_tenant_exports_and_erases_only_its_own(client, model):
    model.replies += ["Hello.", TRIAGE, "Sorry."]
    await post(client, "/chats/1", {"text": "Hi"})
    await post(client, "/runs", TICKET)
    assert (await client.get("/data", headers=BOLT)).json()["runs"] == []
    assert (await client.delete("/data", headers=BOLT)).status_code == 204
    assert await settled_runs(client) == ["completed", "completed"]
    await client.delete("/data")
    assert (await settled_runs(client), (await client.get("/chats/1")).status_code) == ([], 404)


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/chats/1", {"text": "cut \ud83d"}, 422, "body.text"),
        ("/runs", TICKET | {"complaint": "cut \ud83d"}, 422, "body.complaint"),
        ("/chats/1/resume", {"answers": "\ud83d"}, 422, "body.answers"),
        ("/chats/1/resume", {"answers": {"\ud83d": True}}, 404, "no open interrupt"),
    ],
)
async def test_half_a_character_is_the_clients_mistake(client, path, body, status, cause):
    headers = {"Content-Type": "application/json"}
    response = await client.post(path, content=json.dumps(body), headers=headers)
    assert response.status_code == status
    assert cause in response.json()["message"]


async def test_half_a_character_in_an_answer_or_in_the_journal_is_no_server_error(
    client, model, service, tmp_path
):
    model.replies += [TRIAGE, REFUND]
    events = await post(client, "/runs", TICKET)
    resume, key = f"/runs/{events['paused']['run_id']}/resume", events["interrupt"]["output"]["id"]
    for answers in ({key: "\ud83d"}, {"\ud83d": True}):
        body, headers = json.dumps({"answers": answers}), {"Content-Type": "application/json"}
        assert (await client.post(resume, content=body, headers=headers)).status_code == 422
    journal = service.load_journal(f"sqlite:///{tmp_path}/runs.db")
    await journal.write("tenant:acme", "note", "\ud83d", 0)
    assert (await client.get("/data")).json()["documents"] == {"note": "\ud83d"}


def test_each_mapped_code_is_one_that_an_error_has(service):
    classes = [getattr(each, name) for each in (errors, crewmaster_host) for name in each.__all__]
    assert set(service.failures.STATUSES) <= {getattr(each, "code", None) for each in classes}


@pytest.mark.parametrize("tokens", ["", "acme", "acme=", "acme=a,bolt=a"])
def test_the_service_does_not_start_without_sound_tokens(service, monkeypatch, tokens):
    monkeypatch.setenv("TOKENS", tokens)
    monkeypatch.setenv("JOURNAL", "memory")
    with pytest.raises(ValueError, match="Set TOKENS"):
        service.from_environment()
