"""The journal and the block store through PgBouncer in transaction mode."""

import asyncio
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest
from temporal_server import free_port

from crewmaster import AgentConfig, ExecutionConfig, Operation, execute
from crewmaster.plugins import load_journal
from crewmaster.testing import ScriptedDriver
from crewmaster_blocks_sql import SqlBlockStore

pytestmark = pytest.mark.servers

SETTINGS = """
[databases]
* = host=127.0.0.1 port={server} user=app
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 1
log_connections = 0
log_disconnections = 0
"""


@pytest.fixture
def url(empty_database):
    """All clients share one connection to the server, so each meets what the others leave."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    assert program, "Install PgBouncer: apt-get install pgbouncer"
    server, port = urlsplit(empty_database), free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        file = Path(folder, "pgbouncer.ini")
        file.write_text(SETTINGS.format(server=server.port, port=port))
        user = "nobody" if os.geteuid() == 0 else None  # it refuses root
        with subprocess.Popen([program, file], stderr=subprocess.PIPE, user=user) as process:
            try:
                assert any(b"process up" in line for line in process.stderr)
                yield f"postgres://app@127.0.0.1:{port}{server.path}"
            finally:
                process.kill()


def left_in_the_session(url):
    with psycopg.connect(url, autocommit=True) as connection:
        return connection.execute(
            "SELECT name FROM pg_settings WHERE source = 'session' AND name LIKE '%timeout' "
            "UNION ALL SELECT statement FROM pg_prepared_statements "
            "UNION ALL SELECT mode FROM pg_locks WHERE locktype = 'advisory'"
        ).fetchall()


async def test_runs_are_stored_and_reused_with_blocks_from_the_same_database(url):
    store = SqlBlockStore(url)
    store.push("blocks://ask.j2", "Say something long.")
    operation = Operation("ask", str, agent=AgentConfig("a"), task_blocks="blocks://ask.j2")
    model, answer = ScriptedDriver(["long " * 100]), "long " * 100
    journals = [load_journal(url, lease=30 + number) for number in range(2)]
    for number in range(16):  # psycopg prepares a statement on its sixth use
        config = ExecutionConfig(
            runtime=model, journal=journals[number % 2], blocks=url, reuse=True
        )
        assert (await execute(operation, config=config)).strip() == answer.strip()
    assert len(model.requests) == 1
    await asyncio.gather(*(journals[0].delete_run(run.run_id) for run in await journals[1].runs()))
    assert await journals[1].runs() == []
    assert left_in_the_session(url) == []
    for each in (store, *journals):
        await each.aclose()


async def test_block_stores_take_turns(url):
    stores = [SqlBlockStore(url), SqlBlockStore(url)]
    for number in range(1, 17):
        assert stores[number % 2].push("blocks://a.j2", f"Text {number}.") == number
        assert stores[0].resolve("blocks://a.j2").content == f"Text {number}."
    assert left_in_the_session(url) == []
    for store in stores:
        await store.aclose()
