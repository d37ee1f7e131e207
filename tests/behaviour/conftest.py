"""These tests hold wherever a run happens: `config` makes the settings for one such place."""

import uuid

import pytest
from stage import RelayEngine
from temporal_server import TemporalServer

from crewmaster import ExecutionConfig
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.plugins import load_journal

DURABLE = ["journal", "relay", pytest.param("temporal", marks=pytest.mark.servers)]


class TemporalWithWorker:
    """Gives each run a queue and a worker in this process, where the test's stand-ins are."""

    def __init__(self, address):
        self._address = address

    async def run(self, job):
        from crewmaster_temporal import TemporalEngine, create_worker

        engine = TemporalEngine(address=self._address, task_queue=uuid.uuid4().hex, heartbeat=0.1)
        settings = job.config.replace(engine=engine)
        # The worker outlives its grace, so that only the engine can have stopped a task.
        async with await create_worker(job.plan.sources.operation, settings, grace=600):
            return await engine.run(job)


@pytest.fixture(scope="session")
def temporal_address(tmp_path_factory):
    with TemporalServer(tmp_path_factory.mktemp("temporal")) as server:
        yield server.address


def _factory(request):
    place = {} if request.param == "plain" else {"journal": MemoryJournal()}
    if request.param == "relay":
        place["engine"] = RelayEngine()
    if request.param == "temporal":
        place["journal"] = load_journal(f"sqlite:///{request.getfixturevalue('tmp_path')}/runs.db")
        place["engine"] = TemporalWithWorker(request.getfixturevalue("temporal_address"))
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
