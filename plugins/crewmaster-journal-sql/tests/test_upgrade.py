"""A database of format 1 opens whole, whatever happens during its upgrade."""

import asyncio
import json
import random
import signal
import subprocess
import sys
import tracemalloc
from dataclasses import asdict

import pytest
import sqlalchemy as sa

from crewmaster.errors import JournalError
from crewmaster.execution.journal import Document, Record

FORMAT_1 = """
CREATE TABLE crewmaster_journal_schema (version INTEGER NOT NULL);
INSERT INTO crewmaster_journal_schema VALUES (1);
CREATE TABLE crewmaster_journal_runs (
    id {serial} PRIMARY KEY, run_id {name} NOT NULL UNIQUE, name TEXT NOT NULL,
    status TEXT NOT NULL, scope {name} NOT NULL, created DOUBLE PRECISION NOT NULL,
    updated DOUBLE PRECISION NOT NULL, holder TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL);
CREATE INDEX ix_crewmaster_journal_runs_scope ON crewmaster_journal_runs (scope);
CREATE TABLE crewmaster_journal_records (
    id {serial} PRIMARY KEY, run_id {name} NOT NULL, path {name} NOT NULL, slot {name},
    key {name} NOT NULL, body TEXT NOT NULL);
CREATE INDEX crewmaster_journal_records_path ON crewmaster_journal_records (run_id, path);
CREATE INDEX crewmaster_journal_records_slot ON crewmaster_journal_records (slot, id)
    WHERE slot IS NOT NULL;
CREATE TABLE crewmaster_journal_documents (
    scope {name}, name {name}, version BIGINT NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (scope, name))
"""
PICTURE = random.Random(0).randbytes(3000).hex()
SCOPES = {"a": "acme", "b": "other"}
RECORDS = [
    Record("turn", f"p[{n}]", "done", slot="s", key=str(n % 7), data={"$cm": [n, "\0ñ", PICTURE]})
    for n in range(1100)
]
NOTES = {f"note {n:03}": Document({"said": [n, PICTURE]}, n + 1) for n in range(3)}
sqlite_only = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


def insert(sql, table, rows):
    quoted = ("(" + ",".join(map(literal, row)) + ")" for row in rows)
    sql(f"INSERT INTO crewmaster_journal_{table} VALUES {','.join(quoted)}")


def literal(value):
    return "NULL" if value is None else f"'{value}'"


def add_records(sql, run_id, records):
    rows = [(run_id, r.path, r.slot or None, r.key, json.dumps(asdict(r))) for r in records]
    insert(sql, "records (run_id, path, slot, key, body)", rows)


@pytest.fixture(autouse=True)
def format_1(url, sql, tmp_path):
    (tmp_path / "new").mkdir()
    types = {"serial": "BIGSERIAL", "name": 'TEXT COLLATE "C"'}
    if url.startswith("sqlite"):
        types = {"serial": "INTEGER", "name": "TEXT"}
        sql("PRAGMA journal_mode = WAL")
    sql(*FORMAT_1.format(**types).split(";"))
    runs = [(run_id, "p", "paused", scope, 1, 2, "", 0) for run_id, scope in SCOPES.items()]
    insert(sql, "runs (run_id, name, status, scope, created, updated, holder, expires)", runs)
    add_records(sql, "a", RECORDS[:400])
    add_records(sql, "b", RECORDS[400:700])
    add_records(sql, "a", RECORDS[700:])
    notes = [("acme", name, each.version, json.dumps(each.value)) for name, each in NOTES.items()]
    insert(sql, "documents", notes)


async def assert_whole(journal):
    assert {run.run_id: run.scope for run in await journal.runs()} == SCOPES
    assert await journal.records("a") == RECORDS[:400] + RECORDS[700:]
    assert await journal.records("b") == RECORDS[400:700]
    assert await journal.records("b", "p[555]") == [RECORDS[555]]
    assert await journal.recall("s") == RECORDS[-1]
    assert await journal.recall("s", RECORDS[-3].key) == RECORDS[-3]
    assert await journal.documents("acme") == NOTES


async def test_everything_is_kept_and_the_journal_goes_on(journal, count):
    await assert_whole(journal)
    assert count("values") == len(SCOPES)
    newer = Record("turn", "newer", "done", slot="s")
    await journal.open_run("b", "p", "other")
    await journal.close_run("b", "completed", [newer])
    assert await journal.recall("s") == newer
    assert await journal.write("acme", "note 002", "changed", 3)
    for scope in SCOPES.values():
        await journal.erase(scope)
    assert count("values") == count("links") == count("records") == count("documents") == 0


UPGRADE = """
import asyncio, sys
import sqlalchemy as sa
from crewmaster_journal_sql import SqlJournal

url, stop_at, times = sys.argv[1], sys.argv[2], [int(sys.argv[3])]

@sa.event.listens_for(sa.Engine, "after_cursor_execute")
def wait(connection, cursor, statement, *_):
    times[0] -= stop_at in statement
    if times[0] == 0:
        times[0] = -1
        if url.startswith("sqlite"):  # put unfinished work on the disk, as a large upgrade does
            connection.exec_driver_sql("PRAGMA cache_size = 1")
            connection.exec_driver_sql("CREATE TABLE filler AS SELECT zeroblob(1000000)")
        print("stopped", flush=True)
        sys.stdin.readline()

asyncio.run(SqlJournal(url).runs())
"""


@pytest.fixture
def upgrade_until(url):
    """Starts an upgrade in another process, which waits after some statement for a line."""
    processes = []

    def start(statement, times=1):
        command = [sys.executable, "-c", UPGRADE, url, statement, str(times)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, **pipes))
        assert processes[-1].stdout.readline() == "stopped\n"
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


async def test_an_upgrade_that_is_killed_leaves_format_1(upgrade_until, journal, sql):
    for moment in [("length(", 2), ("DROP TABLE", 1), ("UPDATE crewmaster_journal_schema", 1)]:
        process = upgrade_until(*moment)
        process.kill()
        assert process.wait() == -signal.SIGKILL
        assert sql("SELECT version FROM crewmaster_journal_schema") == [(1,)]
        assert sql("SELECT count(body) FROM crewmaster_journal_records") == [(len(RECORDS),)]
    await assert_whole(journal)


async def test_those_who_open_it_during_an_upgrade_wait_for_it(upgrade_until, connect):
    process = upgrade_until("length(", 2)
    others = asyncio.gather(*(assert_whole(connect()) for _ in range(2)))
    done, _ = await asyncio.wait([others], timeout=0.3)
    assert not done
    print(file=process.stdin, flush=True)
    await others
    assert await asyncio.to_thread(process.wait) == 0


@sqlite_only
async def test_the_wait_for_an_upgrade_ends_when_it_stops_writing(connect, sql):
    sql("PRAGMA cache_size = 1", "BEGIN IMMEDIATE", "CREATE TABLE filler (content)")
    opening = asyncio.ensure_future(connect(timeout=0.5).runs())
    for _ in range(40):
        sql("INSERT INTO filler VALUES (zeroblob(100000))")
        await asyncio.sleep(0.02)
    assert not opening.done()
    with pytest.raises(JournalError, match="keeps it locked"):
        await opening


async def test_it_is_not_upgraded_under_an_older_release_that_is_at_work(journal, sql):
    sql("UPDATE crewmaster_journal_runs SET holder = 'x 1 elsewhere', expires = 1e12")
    with pytest.raises(JournalError, match="an older release is working on run"):
        await journal.runs()
    add_records(sql, "a", [Record("turn", "late", "done")])
    sql("UPDATE crewmaster_journal_runs SET expires = 1")
    assert await journal.records("a", "late") == [Record("turn", "late", "done")]


async def test_an_older_release_that_is_still_connected_can_store_nothing(journal, sql):
    await journal.runs()
    assert sql("SELECT version FROM crewmaster_journal_schema") == [(2,)]
    for statement in (
        "INSERT INTO crewmaster_journal_records (run_id, path, key, body) VALUES ('a', '', '', '')",
        "DELETE FROM crewmaster_journal_records WHERE run_id IN ('a')",
        "UPDATE crewmaster_journal_documents SET body = '1', version = 9",
    ):
        with pytest.raises(sa.exc.DBAPIError, match="column"):
            sql(statement)
    await assert_whole(journal)


async def test_what_was_damaged_spoils_nothing_else(journal, sql):
    sql("UPDATE crewmaster_journal_records SET body = '{' WHERE run_id = 'b' AND key = '3'")
    sql("UPDATE crewmaster_journal_documents SET body = '{' WHERE name = 'note 001'")
    assert len(await journal.records("a")) == 800
    assert await journal.read("acme", "note 002") == NOTES["note 002"]
    with pytest.raises(JournalError, match="damaged: a record of run b"):
        await journal.records("b")
    with pytest.raises(JournalError, match="damaged: the document note 001"):
        await journal.read("acme", "note 001")


@sqlite_only
async def test_memory_does_not_grow_with_the_database(journal, sql):
    for number in range(60):
        add_records(sql, "a", [Record("turn", "big", "done", data={"": str(number) * 500_000})])
    tracemalloc.start()
    try:
        await journal.runs()
        assert tracemalloc.get_traced_memory()[1] < 25_000_000  # of 60 MB
    finally:
        tracemalloc.stop()


@sqlite_only
async def test_the_old_text_leaves_the_files(journal, tmp_path):
    def is_there():
        return any(PICTURE[:40].encode() in f.read_bytes() for f in (tmp_path / "new").iterdir())

    assert is_there()
    await journal.runs()
    assert not is_there()
