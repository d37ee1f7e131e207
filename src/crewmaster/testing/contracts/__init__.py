"""What each kind of plugin must do, as pytest suites.

Subclass one under a name that starts with ``Test``, and give it its one fixture. The tests are
synchronous and run their own event loops, so they need no pytest plugin.
"""

# ruff: noqa: E402
from pkgutil import iter_modules

import pytest

for _suite in iter_modules(__path__):  # before the imports, or it is too late
    pytest.register_assert_rewrite(f"{__name__}.{_suite.name}")

from crewmaster.testing.contracts.block_store import BlockStoreContract
from crewmaster.testing.contracts.driver import DriverContract
from crewmaster.testing.contracts.journal import JournalContract
from crewmaster.testing.contracts.middleware import MiddlewareContract
from crewmaster.testing.contracts.projector import ProjectorContract
from crewmaster.testing.contracts.protocol import ProtocolContract
from crewmaster.testing.contracts.tool_registry import ToolRegistryContract

__all__ = [
    "BlockStoreContract",
    "DriverContract",
    "JournalContract",
    "MiddlewareContract",
    "ProjectorContract",
    "ProtocolContract",
    "ToolRegistryContract",
]
