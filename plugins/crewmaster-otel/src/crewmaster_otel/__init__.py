"""OpenTelemetry spans and metrics for CrewMaster runs."""

from collections.abc import Callable, Mapping

from crewmaster.plugins import hookimpl
from crewmaster_otel.observer import OtelObserver

__all__ = ["OtelObserver"]


@hookimpl
def crewmaster_observers() -> Mapping[str, Callable[..., OtelObserver]]:
    return {"otel": OtelObserver}
