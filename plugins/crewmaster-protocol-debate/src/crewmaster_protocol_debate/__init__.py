"""A CrewMaster protocol in which agents argue until they agree or a judge decides."""

from collections.abc import Callable, Mapping

from crewmaster.plugins import hookimpl
from crewmaster_protocol_debate.config import DebateConfig
from crewmaster_protocol_debate.protocol import DebateProtocol

__all__ = ["DebateConfig", "DebateProtocol"]


@hookimpl
def crewmaster_protocols() -> Mapping[str, Callable[..., DebateProtocol]]:
    return {"debate": DebateProtocol}
