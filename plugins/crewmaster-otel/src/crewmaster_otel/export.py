"""Builds OTLP providers for a process that has set up none."""

import os
from collections.abc import Mapping
from urllib.parse import urlsplit

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from crewmaster import ConfigurationError

_QUEUE = 32_768
"""The SDK's 2,048 spans are fewer than a run of 1,000 operations makes in a burst."""


def otlp_providers(
    endpoint: str | None, headers: Mapping[str, str] | None, timeout: float
) -> tuple[TracerProvider, MeterProvider]:
    """What is left out comes from the standard ``OTEL_*`` variables."""
    resource, extra = Resource.create(), dict(headers) if headers else None
    if str(resource.attributes.get("service.name")).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "crewmaster"}))
    urls = {signal: _url(endpoint, signal) for signal in ("traces", "metrics")}
    traces = TracerProvider(resource=resource, shutdown_on_exit=False)
    spans = OTLPSpanExporter(urls["traces"], headers=extra, timeout=timeout)
    traces.add_span_processor(BatchSpanProcessor(spans, max_queue_size=_QUEUE))
    readers = []
    if _sends_metrics(endpoint):
        exporter = OTLPMetricExporter(urls["metrics"], headers=extra, timeout=timeout)
        readers.append(PeriodicExportingMetricReader(exporter))
    return traces, MeterProvider(readers, resource, shutdown_on_exit=False)


def _url(endpoint: str | None, signal: str) -> str | None:
    if endpoint is None:
        if os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL") == "grpc":
            raise ConfigurationError(
                "The otel observer exports over HTTP, and OTEL_EXPORTER_OTLP_PROTOCOL is grpc. "
                "Give it the collector's HTTP endpoint, or set up a gRPC provider in your code."
            )
        return None
    parts = urlsplit(endpoint)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ConfigurationError(
            "The otel observer's endpoint must be an OTLP/HTTP URL, such as http://localhost:4318."
        )
    return parts._replace(
        path=f"{parts.path.rstrip('/').removesuffix('/v1/traces')}/v1/{signal}"
    ).geturl()


def _sends_metrics(endpoint: str | None) -> bool:
    """Say whether metrics have an address. Without one, the SDK would use its default."""
    names = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT")
    has_address = bool(endpoint) or any(map(os.environ.get, names))
    return has_address and os.environ.get("OTEL_METRICS_EXPORTER") != "none"
