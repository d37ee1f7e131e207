import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest
import sqlalchemy as sa

from crewmaster_journal_sql import SqlJournal


class Postgres:
    password = "s3cret"

    def __init__(self, folder):
        self.data = folder / "data"
        self.user = {"user": "nobody"} if os.geteuid() == 0 else {}  # initdb refuses root
        (folder / "password").write_text(self.password)
        if self.user:
            shutil.chown(folder, **self.user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.run("initdb", "-N", "-U", "app", "-A", "scram-sha-256", "--pwfile", "password")

    def run(self, program, *args):
        command = [program, "-D", self.data, *args]
        subprocess.run(command, check=True, cwd=self.data.parent, **self.user)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k ''"
        self.run("pg_ctl", "-w", "-l", "log", "-o", options, "start")

    def stop(self):
        self.run("pg_ctl", "-w", "-m", "immediate", "stop")

    def url(self, database):
        return f"postgresql://app:{self.password}@127.0.0.1:{self.port}/{database}"


def engine_for(url):
    url = url.replace("postgresql:", "postgresql+psycopg:")
    return sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")


@pytest.fixture(scope="session")
def postgres():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(folder))
        server.start()
        yield server
        server.stop()


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.servers)])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/new/runs.db"
    server, name = request.getfixturevalue("postgres"), f"test_{uuid.uuid4().hex}"
    with engine_for(server.url("postgres")).connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    return server.url(name)


@pytest.fixture
def sql(url):
    """Runs statements on a connection of the test's own, and returns the last one's rows."""
    connections = []

    def execute(*statements):
        if not connections:
            connections.append(engine_for(url).connect())
        for statement in statements:
            result = connections[0].exec_driver_sql(statement)
        return [tuple(row) for row in result] if result.returns_rows else None

    yield execute
    for connection in connections:
        connection.close()


@pytest.fixture
def stall(url, sql):
    """Makes every writer wait, until the test runs COMMIT."""
    if url.startswith("sqlite"):
        return lambda: sql("BEGIN IMMEDIATE")
    return lambda: sql("BEGIN", "LOCK crewmaster_journal_runs IN EXCLUSIVE MODE")


@pytest.fixture
def count(sql):
    """Counts the rows of one of the journal's tables."""
    return lambda table: sql(f"SELECT count(*) FROM crewmaster_journal_{table}")[0][0]


@pytest.fixture
async def connect(url):
    journals = []

    def make(**options):
        journals.append(SqlJournal(url, **options))
        return journals[-1]

    yield make
    for journal in journals:
        await journal.aclose()


@pytest.fixture
def journal(connect):
    return connect()
