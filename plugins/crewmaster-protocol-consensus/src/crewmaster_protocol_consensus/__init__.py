"""A CrewMaster protocol in which agents propose independently and vote."""

from collections.abc import Callable, Mapping

from crewmaster.plugins import hookimpl
from crewmaster_protocol_consensus.config import ConsensusConfig
from crewmaster_protocol_consensus.protocol import ConsensusProtocol

__all__ = ["ConsensusConfig", "ConsensusProtocol"]


@hookimpl
def crewmaster_protocols() -> Mapping[str, Callable[..., ConsensusProtocol]]:
    return {"consensus": ConsensusProtocol}
