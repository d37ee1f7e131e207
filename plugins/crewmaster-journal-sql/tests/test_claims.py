import asyncio
import os
import signal
import subprocess
import sys

import pytest

from crewmaster.errors import JournalError, RunLockedError
from crewmaster.execution.journal import Record

RECORD = Record("model", "a", "done")
WORKER = """
import asyncio, sys
from crewmaster.errors import JournalError
from crewmaster.plugins import load_journal

journal = load_journal(sys.argv[1], lease=float(sys.argv[2]), timeout=10)
print("ready", flush=True)
for line in sys.stdin:
    method, *args = line.split()
    try:
        asyncio.run(getattr(journal, method)(*args))
        print("ok", flush=True)
    except JournalError as error:
        print(error.code, flush=True)
"""


class Process(subprocess.Popen):
    def send(self, line):
        print(line, file=self.stdin, flush=True)

    def wait_until(self, state):
        os.waitid(os.P_PID, self.pid, state)

    def reply(self):
        return self.stdout.readline().strip()


@pytest.fixture
def spawn(url):
    processes = []

    def start(count=1, lease=600):
        command = [sys.executable, "-c", WORKER, url, str(lease)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes.extend(Process(command, **pipes) for _ in range(count))
        assert [process.reply() for process in processes] == ["ready"] * count
        return processes

    yield start
    for process in processes:
        process.kill()
        process.communicate()


async def open_when_free(journal, run_id):
    async with asyncio.timeout(30):
        while True:
            try:
                return await journal.open_run(run_id, "p")
            except RunLockedError:
                await asyncio.sleep(0.05)


async def test_of_processes_racing_for_a_new_database_one_holds_the_run_until_it_dies(
    spawn, journal
):
    processes = spawn(4)
    for process in processes:
        process.send("open_run r p")
    replies = [process.reply() for process in processes]
    assert sorted(replies) == ["ok", "run_locked", "run_locked", "run_locked"]
    with pytest.raises(RunLockedError):
        await journal.delete_run("r")

    winner = processes[replies.index("ok")]
    winner.kill()
    winner.wait_until(os.WEXITED | os.WNOWAIT)  # dead, though not yet reaped
    assert await journal.open_run("r", "p") == []


async def test_a_claim_from_another_machine_blocks_until_its_lease_ends(journal, sql):
    await journal.open_run("r", "p")
    await journal.close_run("r", "running")
    sql("UPDATE crewmaster_journal_runs SET holder = 'x 99999999 elsewhere', expires = 1e12")
    with pytest.raises(RunLockedError):
        await journal.open_run("r", "p")
    sql("UPDATE crewmaster_journal_runs SET expires = 1")
    assert await journal.open_run("r", "p") == []


async def test_a_living_holder_renews_its_claim(connect, sql):
    journal = connect(lease=0.2)
    await journal.open_run("r", "p")
    seen = set()
    async with asyncio.timeout(30):
        while len(seen) < 3:
            seen.update(sql("SELECT expires FROM crewmaster_journal_runs"))
            await asyncio.sleep(0.02)
    await journal.close_run("r", "completed")
    assert sql("SELECT holder FROM crewmaster_journal_runs") == [("",)]


async def test_a_frozen_process_loses_its_claim_and_cannot_close_the_run(
    spawn, journal, stall, sql
):
    (process,) = spawn(lease=0.5)
    process.send("open_run r p")
    assert process.reply() == "ok"
    stall()  # so that it is not frozen while it has the database locked
    process.send_signal(signal.SIGSTOP)
    process.wait_until(os.WSTOPPED)
    sql("COMMIT")
    await open_when_free(journal, "r")
    await journal.close_run("r", "completed")

    process.send_signal(signal.SIGCONT)
    process.send("close_run r failed")
    assert process.reply() == "run_locked"
    assert (await journal.get_run("r")).status == "completed"


async def test_a_holder_that_was_taken_over_cannot_append_but_a_worker_can(connect, sql):
    old, new, worker = connect(), connect(), connect()
    await old.open_run("r", "p")
    sql("UPDATE crewmaster_journal_runs SET expires = 1")
    await new.open_run("r", "p")
    with pytest.raises(RunLockedError, match="taken over"):
        await old.append("r", [RECORD])
    for outsider in (old, worker):
        with pytest.raises(RunLockedError):
            await outsider.close_run("r", "failed")
    await worker.append("r", [RECORD])
    await new.close_run("r", "completed")
    assert await old.open_run("r", "p") == [RECORD]


@pytest.mark.parametrize("landed", [False, True])
async def test_a_cancelled_opening_leaves_no_claim_and_no_new_status(connect, landed):
    journal, other = connect(), connect()
    await journal.open_run("r", "p")
    await journal.close_run("r", "paused")
    task = asyncio.create_task(journal.open_run("r", "p"))
    await asyncio.sleep(0)
    while landed and not journal._worker._claims.held:  # the loop must not see it finish
        os.sched_yield()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await journal.get_run("r")).status == "paused"
    assert await other.open_run("r", "p") == []


async def test_a_cancelled_opening_does_not_free_the_claim_that_it_failed_to_get(journal, connect):
    await journal.open_run("r", "p")
    task = asyncio.create_task(journal.open_run("r", "p"))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    with pytest.raises(RunLockedError):
        await connect().open_run("r", "p")


async def test_closing_with_a_record_that_is_not_json_still_gives_up_the_claim(journal, connect):
    await journal.open_run("r", "p")
    with pytest.raises(JournalError, match="only JSON, and the record of 'b'"):
        await journal.close_run(
            "r", "failed", [RECORD, Record("tool", "b", "done", data={"x": {1}})]
        )
    assert await connect().open_run("r", "p") == []


FORK_AND_EXIT = """
import asyncio, os, sys
from crewmaster.errors import RunLockedError
from crewmaster.execution.journal import Record
from crewmaster_journal_sql import SqlJournal

async def child():
    try:
        await journal.open_run("r", "p")
    except RunLockedError:
        await journal.append("r", [Record("model", "child", "done")])

async def leave():
    records = [Record("model", "parent", "done")] * 2000
    asyncio.create_task(journal.close_run("r", "cancelled", records))
    await asyncio.sleep(0)

journal = SqlJournal(sys.argv[1])
asyncio.run(journal.open_run("r", "p"))
if not os.fork():
    asyncio.run(child())
    sys.exit()
os.wait()
asyncio.run(leave())
"""


async def test_a_fork_shares_no_claim_and_a_cancelled_write_lands_before_exit(url, journal):
    await asyncio.to_thread(subprocess.check_call, [sys.executable, "-c", FORK_AND_EXIT, url])
    assert [record.path for record in await journal.records("r")] == ["child"] + ["parent"] * 2000
