"""These tests hold wherever a run happens: `config` makes the settings for one such place."""

import uuid

import pytest
from stage import RelayEngine

from crewmaster import ExecutionConfig
from crewmaster.execution.memory_journal import MemoryJournal

DURABLE = ["journal", "relay"]


def _factory(request):
    place = {} if request.param == "plain" else {"journal": MemoryJournal()}
    if request.param == "relay":
        place["engine"] = RelayEngine()
    return lambda runtime, **settings: ExecutionConfig(
        **{"runtime": runtime, "retry_delay": 0, **place, **settings}
    )


@pytest.fixture(params=["plain", *DURABLE])
def config(request):
    return _factory(request)


@pytest.fixture(params=DURABLE)
def durable(request):
    """Like `config`, where there is a journal."""
    return _factory(request)


@pytest.fixture
def run_id():
    return uuid.uuid4().hex
