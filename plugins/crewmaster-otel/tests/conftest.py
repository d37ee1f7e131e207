import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from crewmaster import ExecutionConfig, run
from crewmaster_otel import OtelObserver


def decoded(value):
    inner = getattr(value, value.WhichOneof("value"))
    return [decoded(each) for each in inner.values] if value.HasField("array_value") else inner


def attributes(message):
    return {each.key: decoded(each.value) for each in message.attributes}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.reached.set()
        self.server.gate.wait(30)
        self.server.posts.append((self.path, self.headers, body))
        self.send_response(self.server.status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args):
        """Keep the test output clean."""


class Collector(ThreadingHTTPServer):
    """Receives OTLP/HTTP on loopback, and decodes it with the protocol's own messages."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.url, self.posts, self.status = f"http://127.0.0.1:{self.server_port}", [], 200
        self.gate, self.reached = threading.Event(), threading.Event()
        self.gate.set()

    def bodies(self, signal=""):
        return [body for path, _, body in self.posts if path.startswith(f"/v1/{signal}")]

    def spans(self, prefix=""):
        found = {
            span.span_id: SimpleNamespace(
                name=span.name, raw=span, attributes=attributes(span), of=attributes(group.resource)
            )
            for body in self.bodies("traces")
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        }
        for span in found.values():
            span.parent = found.get(span.raw.parent_span_id)
        return [span for span in found.values() if span.name.startswith(prefix)]

    def points(self, name):
        return [
            (attributes(point), point)
            for group in ExportMetricsServiceRequest.FromString(
                self.bodies("metrics")[-1]
            ).resource_metrics
            for scope in group.scope_metrics
            for metric in scope.metrics
            for point in metric.histogram.data_points
            if metric.name == name
        ]


@pytest.fixture(autouse=True)
def no_settings_from_the_machine(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def collector():
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.gate.set()
        server.shutdown()


@pytest.fixture
def traced(collector):
    """Runs an operation, and returns once the collector has all of it."""

    async def trace(operation, runtime, *, tools=None, otel=None, **settings):
        observer = OtelObserver(endpoint=collector.url, **otel or {})
        config = ExecutionConfig(observers=[observer], retry_delay=0, **settings)
        try:
            return await run(operation, default_runtime=runtime, tool_registry=tools, config=config)
        finally:
            await observer.aclose()

    return trace
