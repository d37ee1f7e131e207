"""Serving agents to many tenants, lent by ``crewmaster-host``."""

from typing import TYPE_CHECKING

from crewmaster.facade.continuation import RecoveredContinuation
from crewmaster.plugins.catalog import door

if TYPE_CHECKING:
    from crewmaster_host import AgentHost
else:
    __getattr__ = door(__name__)

__all__ = ["AgentHost", "RecoveredContinuation"]
