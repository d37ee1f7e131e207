"""A CrewMaster protocol in which one agent drafts and the others probe."""

from collections.abc import Callable, Mapping

from crewmaster.plugins import hookimpl
from crewmaster_protocol_grillme.config import GrillMeConfig
from crewmaster_protocol_grillme.protocol import GrillMeProtocol

__all__ = ["GrillMeConfig", "GrillMeProtocol"]


@hookimpl
def crewmaster_protocols() -> Mapping[str, Callable[..., GrillMeProtocol]]:
    return {"grillme": GrillMeProtocol}
