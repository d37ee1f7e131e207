"""A CrewMaster protocol in which agents build an answer on a shared board."""

from collections.abc import Callable, Mapping

from crewmaster.plugins import hookimpl
from crewmaster_protocol_blackboard.config import BlackboardConfig
from crewmaster_protocol_blackboard.protocol import BlackboardProtocol

__all__ = ["BlackboardConfig", "BlackboardProtocol"]


@hookimpl
def crewmaster_protocols() -> Mapping[str, Callable[..., BlackboardProtocol]]:
    return {"blackboard": BlackboardProtocol}
