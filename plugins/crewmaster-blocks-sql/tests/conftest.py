import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import uuid

import pytest
import sqlalchemy as sa

from crewmaster_blocks_sql import SqlBlockStore


def execute(url, statement):
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        result = connection.exec_driver_sql(statement)
        rows = result.scalars().all() if result.returns_rows else None
    engine.dispose()
    return rows


@pytest.fixture(scope="session")
def server():
    """The URL of a PostgreSQL server, less the database's name."""
    with contextlib.closing(socket.create_server(("127.0.0.1", 0))) as free:
        port = free.getsockname()[1]
    owner = "nobody" if os.geteuid() == 0 else None  # PostgreSQL will not run as root
    with tempfile.TemporaryDirectory() as data:

        def pg_ctl(*args):
            subprocess.run(["pg_ctl", "-wD", data, *args], check=True, cwd=data, user=owner)

        if owner:
            shutil.chown(data, owner)
        pg_ctl("initdb", "-o", "--no-sync --username=app --auth=trust --encoding=UTF8")
        pg_ctl("start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k ''")
        yield f"postgresql://app@127.0.0.1:{port}"
        pg_ctl("stop", "-m", "immediate")


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.servers)])
def url(request, tmp_path):
    if request.param == "postgresql":
        server, database = request.getfixturevalue("server"), f"blocks_{uuid.uuid4().hex}"
        execute(f"{server}/postgres", f"CREATE DATABASE {database}")
        return f"{server}/{database}"
    return f"sqlite:///{tmp_path}/new/blocks.db"


@pytest.fixture
def sql(url):
    return lambda statement: execute(url, statement)


@pytest.fixture
async def open_store(url):
    async with contextlib.AsyncExitStack() as stack:

        def make(query="", **options):
            store = SqlBlockStore(url + query, **options)
            stack.push_async_callback(store.aclose)
            return store

        yield make


@pytest.fixture
def store(open_store):
    return open_store()
