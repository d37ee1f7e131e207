"""Histograms of time and tokens. Their attributes hold no ids or paths, so series stay few."""

from opentelemetry.metrics import Histogram, Meter

from crewmaster.execution.journal import Record
from crewmaster_otel.attributes import Attributes

_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4**power for power in range(14)]
_DIMENSIONS = (
    "gen_ai.operation.name",
    "gen_ai.provider.name",
    "gen_ai.request.model",
    "server.address",
    "server.port",
    "error.type",
)


class Metrics:
    def __init__(self, meter: Meter) -> None:
        def histogram(name: str, unit: str, about: str) -> Histogram:
            buckets = _SECONDS if unit == "s" else _TOKENS
            return meter.create_histogram(
                name, unit, about, explicit_bucket_boundaries_advisory=buckets
            )

        self._calls = histogram("gen_ai.client.operation.duration", "s", "Time of a model call.")
        self._tokens = histogram("gen_ai.client.token.usage", "{token}", "Tokens of a model call.")
        self._work = {
            "run": histogram("crewmaster.run.duration", "s", "Time of a run."),
            "operation": histogram("crewmaster.operation.duration", "s", "Time of an operation."),
        }

    def measure(self, record: Record, attributes: Attributes) -> None:
        seconds = max((record.ended or 0.0) - record.started, 0.0)
        if record.kind in self._work:
            about = {"crewmaster.name": record.name, "crewmaster.status": record.status}
            self._work[record.kind].record(seconds, about)
        elif record.kind == "model":
            about = {name: attributes[name] for name in _DIMENSIONS if name in attributes}
            if record.status != "cancelled":
                self._calls.record(seconds, about)
            for side in ("input", "output"):
                if (tokens := attributes.get(f"gen_ai.usage.{side}_tokens")) is not None:
                    self._tokens.record(tokens, about | {"gen_ai.token.type": side})
