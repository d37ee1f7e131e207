"""For tests: a driver that needs no model, and a pytest suite for each kind of plugin."""

from typing import TYPE_CHECKING

from crewmaster._lazy import lazy_exports
from crewmaster.testing.samples import sample_reply
from crewmaster.testing.scripted import ScriptedDriver

if TYPE_CHECKING:
    from crewmaster.testing.contracts import BlockStoreContract as BlockStoreContract
    from crewmaster.testing.contracts import DriverContract as DriverContract
    from crewmaster.testing.contracts import JournalContract as JournalContract
    from crewmaster.testing.contracts import MiddlewareContract as MiddlewareContract
    from crewmaster.testing.contracts import ProjectorContract as ProjectorContract
    from crewmaster.testing.contracts import ProtocolContract as ProtocolContract
    from crewmaster.testing.contracts import ToolRegistryContract as ToolRegistryContract
else:  # the suites import pytest, which a user of the driver may not have
    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "testing.contracts": "BlockStoreContract DriverContract JournalContract "
            "MiddlewareContract ProjectorContract ProtocolContract ToolRegistryContract"
        },
    )

__all__ = ["ScriptedDriver", "sample_reply"]
