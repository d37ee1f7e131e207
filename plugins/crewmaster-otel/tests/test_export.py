import asyncio
import subprocess
import sys

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from crewmaster import AgentConfig, ConfigurationError, ExecutionConfig, Operation, execute
from crewmaster.execution.journal import Record
from crewmaster.testing import ScriptedDriver
from crewmaster_otel import OtelObserver

ASK = Operation("ask", str, agent=AgentConfig("ana"), task="Hello")
SCRIPT = """
from crewmaster import AgentConfig, ExecutionConfig, Operation, execute_sync
from crewmaster.testing import ScriptedDriver

ask = Operation("ask", str, agent=AgentConfig("ana"), task="Hello")
execute_sync(ask, default_runtime=ScriptedDriver(["hi"]), config=ExecutionConfig(observers="otel"))
"""
OWN_PROVIDER = """
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider(resource=Resource({"service.name": "shop"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
"""


@pytest.fixture
def provider(collector):
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{collector.url}/v1/traces")))
    yield provider
    provider.shutdown()


def ask(observer, reply="hi", **settings):
    config = ExecutionConfig(observers=[observer], **settings)
    return execute(ASK, default_runtime=ScriptedDriver([reply]), config=config)


async def test_overlapping_runs_nest_under_their_own_application_spans(collector, provider):
    observer, everyone = OtelObserver(tracer_provider=provider), asyncio.Barrier(3)

    async def reply(request):
        await everyone.wait()
        return "hi"

    async def handle(name):
        with provider.get_tracer("shop").start_as_current_span(name):
            await ask(observer, reply, run_id=name)

    await asyncio.gather(*map(handle, ["GET a", "GET b", "GET c"]))
    await observer.aclose()
    requests = {span.name: span.raw for span in collector.spans("GET")}
    ours = [span for span in collector.spans() if span.name not in requests]
    assert len(ours) == 12
    for span in ours:
        request = requests[span.attributes["crewmaster.run.id"]]
        assert span.raw.trace_id == request.trace_id
        assert (span.raw.parent_span_id == request.span_id) == ("workflow" in span.name)
    provider.get_tracer("shop").start_span("after").end()
    assert collector.spans("after"), "the application's provider stays open"


async def test_a_collector_that_hangs_does_not_hold_up_a_run(collector, provider):
    collector.gate.clear()
    observer = OtelObserver(tracer_provider=provider)
    await ask(observer)
    assert await asyncio.to_thread(collector.reached.wait, 30)
    assert await ask(observer) == "hi"
    assert collector.posts == []
    collector.gate.set()
    await observer.aclose()
    assert len(collector.spans()) == 8


async def test_a_collector_that_refuses_does_not_harm_a_run(collector, traced):
    collector.status = 400
    assert (await traced(ASK, ScriptedDriver(["hi"]))).output == "hi"
    assert collector.bodies("traces")


@pytest.mark.parametrize(("setup", "service"), [("", "crewmaster"), (OWN_PROVIDER, "shop")])
def test_a_script_exports_before_it_exits(collector, monkeypatch, setup, service):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    done = subprocess.run([sys.executable, "-c", setup + SCRIPT], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert [span.of["service.name"] for span in collector.spans()] == [service] * 4


@pytest.mark.parametrize("suffix", ["/", "/v1/traces"])
async def test_an_endpoint_may_be_written_as_vendors_give_it(collector, suffix):
    observer = OtelObserver(endpoint=collector.url + suffix, headers={"x-team": "a"})
    await ask(observer)
    await asyncio.to_thread(observer.flush)
    sent = {(path, headers["x-team"]) for path, headers, _ in collector.posts}
    await observer.aclose()
    assert sent == {("/v1/traces", "a"), ("/v1/metrics", "a")}


async def test_lost_records_leave_no_span_open(collector, provider):
    observer = OtelObserver(tracer_provider=provider)
    observer.observe("r", Record("run", "", "started", name="ask", started=1.0))
    observer.observe("r", Record("turn", "ask@ana", "started", "ask", "an\ud83d", started=2.0))
    observer.observe("r", Record("run", "", "done", name="ask", started=1.0, ended=3.0))
    (turn,) = collector.spans("invoke_agent an?")
    await observer.aclose()
    assert (turn.parent.name, turn.attributes["crewmaster.status"]) == (
        "invoke_workflow ask",
        "unknown",
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"endpoint": "localhost:4318"}, "OTLP/HTTP URL"),
        ({"capture_content": "maybe"}, "true or false"),
        ({"capture_contents": True}, "capture_content'"),
    ],
)
async def test_bad_settings_name_their_cause(options, cause):
    with pytest.raises(ConfigurationError, match=cause):
        await ask({"use": "otel", **options})
