"""A CrewMaster protocol in which one agent assigns work and reviews it."""

from collections.abc import Callable, Mapping

from crewmaster.plugins import hookimpl
from crewmaster_protocol_supervisor.config import SupervisorConfig
from crewmaster_protocol_supervisor.protocol import SupervisorProtocol

__all__ = ["SupervisorConfig", "SupervisorProtocol"]


@hookimpl
def crewmaster_protocols() -> Mapping[str, Callable[..., SupervisorProtocol]]:
    return {"supervisor": SupervisorProtocol}
