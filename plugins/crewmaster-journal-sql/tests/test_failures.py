import asyncio
import random
import shutil
import subprocess
import sys

import pytest

from crewmaster.errors import ConfigurationError, JournalError
from crewmaster.execution.journal import Record
from crewmaster.plugins import load_journal
from crewmaster_journal_sql import SqlJournal, _schema

RECORD = Record("model", "a", "done")
sqlite_only = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
postgresql_only = pytest.mark.parametrize("url", ["postgresql"], indirect=True)


async def test_a_journal_is_made_on_first_use_where_its_url_pointed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    journal = load_journal("sqlite:///.crewmaster/runs.db")
    assert list(tmp_path.iterdir()) == []
    monkeypatch.chdir(tmp_path.parent)
    assert await journal.runs() == []
    await journal.aclose()
    assert [path.name for path in (tmp_path / ".crewmaster").iterdir()] == ["runs.db"]


@pytest.mark.parametrize(
    "bad",
    [
        "sqlite://",
        "sqlite:///:memory:",
        "sqlite://runs.db",
        "postgresql:hunter2",
        "postgresql://app:x@hunter2@127.0.0.1/db",
        "postgresql://app:hunter2/db",
    ],
)
def test_a_malformed_url_is_refused_without_its_password(bad):
    with pytest.raises(ConfigurationError, match="sqlite:///") as caught:
        SqlJournal(bad)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("lease", [0, "30", float("inf")])
def test_a_lease_is_a_positive_number(lease):
    with pytest.raises(ConfigurationError, match="lease must be"):
        SqlJournal("sqlite:///runs.db", lease=lease)


async def test_a_write_that_the_database_rejects_fails_alone_and_whole(journal, url, sql, stall):
    run_ids = [str(number) for number in range(20)]
    await asyncio.gather(*(journal.open_run(run_id, "p") for run_id in run_ids))
    sql("CREATE UNIQUE INDEX once ON crewmaster_journal_records (run, path)")
    stall()
    writes = asyncio.gather(
        *(journal.close_run(each, "completed", [RECORD] * (1 + (each == "7"))) for each in run_ids),
        return_exceptions=True,
    )
    await asyncio.sleep(0)
    sql("COMMIT")
    assert [each for each, error in zip(run_ids, await writes, strict=True) if error] == ["7"]
    stored = sql(
        "SELECT run_id FROM crewmaster_journal_records AS record "
        "JOIN crewmaster_journal_runs AS run ON run.id = record.run ORDER BY record.id"
    )
    assert stored == [(each,) for each in run_ids if each != "7"]
    assert sql("SELECT DISTINCT holder FROM crewmaster_journal_runs") == [("",)]


async def test_a_database_that_stays_locked_is_reported(connect, stall, sql):
    await connect().runs()
    journal = connect(timeout=0.1)
    stall()
    with pytest.raises(JournalError, match="keeps it locked"):
        await journal.open_run("r", "p")
    sql("COMMIT")
    assert await journal.open_run("r", "p") == []


async def test_a_newer_database_is_refused_and_left_alone(connect, sql):
    await connect().runs()
    sql("UPDATE crewmaster_journal_schema SET version = 99")
    with pytest.raises(JournalError, match=r"version 99, newer .* Upgrade"):
        await connect().open_run("r", "p")
    assert sql("SELECT version FROM crewmaster_journal_schema") == [(99,)]


async def test_a_migration_runs_once_and_a_failed_one_changes_nothing(connect, sql, monkeypatch):
    await connect().write("s", "n", "kept", 0)
    version = len(_schema.MIGRATIONS) + 1
    steps = [
        *_schema.MIGRATIONS,
        lambda db, _: db.exec_driver_sql("ALTER TABLE crewmaster_journal_runs ADD note TEXT"),
        lambda db, _: db.exec_driver_sql("SELECT nonsense"),
    ]
    monkeypatch.setattr(_schema, "MIGRATIONS", steps)
    with pytest.raises(JournalError, match="nonsense"):
        await connect().runs()
    assert sql("SELECT version FROM crewmaster_journal_schema") == [(version,)]

    steps.pop()
    found = await asyncio.gather(*(connect().read("s", "n") for _ in range(4)))
    assert [document.value for document in found] == ["kept"] * 4
    assert sql("SELECT version FROM crewmaster_journal_schema") == [(version + 1,)]


@pytest.mark.parametrize("body", ["{", "[]"])
async def test_a_run_with_a_damaged_record_is_named_and_can_be_deleted(journal, sql, body):
    await journal.open_run("r", "p")
    await journal.close_run("r", "paused", [RECORD])
    sql(f"UPDATE crewmaster_journal_records SET content = '{body}'")
    with pytest.raises(JournalError, match="damaged: a record of run r"):
        await journal.open_run("r", "p")
    await journal.delete_run("r")
    assert await journal.runs() == []


@sqlite_only
@pytest.mark.parametrize("kept", [0, 4096])
async def test_a_damaged_file_is_reported_and_not_overwritten(journal, tmp_path, kept):
    await journal.write("s", "n", 1, 0)
    await journal.aclose()
    file = tmp_path / "new/runs.db"
    whole = file.read_bytes()
    damaged = whole[:kept] + random.Random(0).randbytes(len(whole) - kept)
    file.write_bytes(damaged)
    with pytest.raises(JournalError, match=r"runs\.db.*damaged"):
        await journal.open_run("r", "p")
    assert file.read_bytes() == damaged
    file.write_bytes(whole)
    assert (await journal.read("s", "n")).value == 1


@sqlite_only
async def test_writes_do_not_vanish_into_a_deleted_file(journal, connect, tmp_path):
    await journal.runs()
    shutil.rmtree(tmp_path / "new")
    await journal.write("s", "n", 1, 0)
    assert (await connect().read("s", "n")).value == 1


FULL_DISK = """
import asyncio, os, resource, sys
from crewmaster.execution.journal import Record
from crewmaster.plugins import load_journal

async def main(journal):
    await journal.open_run("r", "p")
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, 2**19))
    sizes = {"before": 1, "big": 2**20, "after": 1}
    texts = {path: os.urandom(size).hex() for path, size in sizes.items()}
    records = [Record("model", path, "done", data={"": text}) for path, text in texts.items()]
    writes = [journal.append("r", [record]) for record in records]
    print(*await asyncio.gather(*writes, return_exceptions=True), sep="\\n")

asyncio.run(main(load_journal(sys.argv[1])))
"""


@sqlite_only
async def test_a_write_that_finds_no_room_fails_alone(journal, url):
    command = [sys.executable, "-c", FULL_DISK, url]
    output = await asyncio.to_thread(subprocess.check_output, command, text=True)
    before, big, after = output.splitlines()
    assert before == after == "None"
    assert "free space" in big
    assert [record.path for record in await journal.open_run("r", "p")] == ["before", "after"]


@pytest.mark.servers
@postgresql_only
async def test_an_outage_is_reported_without_the_password_and_the_run_goes_on(connect, postgres):
    journal = connect(timeout=0.5)
    await journal.open_run("r", "p")
    await journal.append("r", [RECORD])
    postgres.stop()
    try:
        with pytest.raises(JournalError, match=r"127\.0\.0\.1.*Check the server") as caught:
            await journal.append("r", [RECORD])
    finally:
        postgres.start()
    assert postgres.password not in f"{caught.value} {caught.value.__cause__} {journal!r}"
    await journal.close_run("r", "completed", [RECORD])
    assert await journal.records("r") == [RECORD, RECORD]


@pytest.mark.servers
@postgresql_only
async def test_a_connection_dropped_between_writes_goes_unnoticed(journal, sql):
    await journal.open_run("r", "p")
    assert sql(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
        "WHERE datname = current_database() AND application_name = 'crewmaster-journal'"
    ) == [(True,)]
    await journal.close_run("r", "completed", [RECORD])
    assert await journal.records("r") == [RECORD]


@pytest.mark.servers
@postgresql_only
async def test_a_commit_that_is_always_cut_off_is_given_up_and_frees_the_claim(connect, sql):
    journal = connect(timeout=1)
    await journal.open_run("r", "p")
    sql(
        "CREATE SEQUENCE commits",
        "CREATE FUNCTION cut() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM "
        "nextval('commits'), pg_terminate_backend(pg_backend_pid()), pg_sleep(5); END $$",
        "CREATE CONSTRAINT TRIGGER cut AFTER INSERT ON crewmaster_journal_records "
        "INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION cut()",
    )
    with pytest.raises(JournalError, match="unknown whether"):
        await journal.close_run("r", "completed", [RECORD])
    assert sql("SELECT last_value > 1 FROM commits") == [(True,)]
    await journal.aclose()
    assert await connect().open_run("r", "p") == []
