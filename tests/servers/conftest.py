import contextlib
import uuid

import psycopg
import pytest


@pytest.fixture(scope="session")
def temporal(tmp_path_factory):
    from temporal_server import TemporalServer

    with TemporalServer(tmp_path_factory.mktemp("temporal")) as server:
        yield server


@pytest.fixture(scope="session")
def journal_url():
    from fleet import postgres

    with postgres() as url:
        yield url


@pytest.fixture
def empty_database(journal_url):
    """The URL of a new database on the journal's server."""
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(journal_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{journal_url.rpartition('/')[0]}/{name}"


@pytest.fixture
def fleet_for(temporal, journal_url, tmp_path):
    """Makes a `Fleet` for a pipeline of fleet_pipelines.py, and kills its processes afterwards."""
    from fleet import Fleet

    with contextlib.ExitStack() as stack:
        yield lambda pipeline, **engine: stack.enter_context(
            Fleet(
                tmp_path, engine.pop("address", temporal.address), journal_url, pipeline, **engine
            )
        )
