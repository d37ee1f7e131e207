"""For applications that come from the legacy API."""

from typing import TYPE_CHECKING

from crewmaster._lazy import lazy_exports
from crewmaster.migration.legacy import LEGACY, LegacyName, LegacyPattern

if TYPE_CHECKING:
    from crewmaster.migration.translation import agent_from_config
else:
    __getattr__, __dir__ = lazy_exports(globals(), {"migration.translation": "agent_from_config"})

__all__ = ["LEGACY", "LegacyName", "LegacyPattern", "agent_from_config"]
