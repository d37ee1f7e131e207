"""A write waits for a PostgreSQL server that is away, and is stored once."""

import asyncio
import contextlib

import pytest

from crewmaster import AgentConfig, ExecutionConfig, Operation, RuntimeResponse, execute
from crewmaster.errors import JournalError
from crewmaster.execution.journal import Document, Record
from crewmaster_journal_sql import SqlJournal

pytestmark = pytest.mark.parametrize(
    "url", [pytest.param("postgresql", marks=pytest.mark.servers)], indirect=True
)
RECORD = Record("model", "a", "done", data={"text": "long " * 100})


async def test_a_run_outlasts_a_restart_and_pays_for_each_call_once(journal, postgres):
    calls, restarts = [], []

    async def start_later():
        await asyncio.sleep(1)
        await asyncio.to_thread(postgres.start)

    class Model:
        async def execute(self, request):
            calls.append(request)
            if len(calls) == 1:
                await asyncio.to_thread(postgres.stop)
                restarts.append(asyncio.create_task(start_later()))
            return RuntimeResponse("Fine.")

    operation = Operation("ask", str, agent=AgentConfig("a"), task="How are you?")
    config = ExecutionConfig(runtime=Model(), journal=journal, run_id="r")
    try:
        assert await execute(operation, config=config) == "Fine."
    finally:
        await asyncio.gather(*restarts)
    assert await execute(operation, config=config) == "Fine."
    assert len(calls) == 1
    assert [record.kind for record in await journal.records("r")].count("model") == 1


class Proxy:
    """Passes traffic to the server, and can cut the connection at the next write's commit."""

    def __init__(self, port):
        self.port, self.cut, self.cuts = port, None, 0

    async def serve(self, client_reader, client):
        server_reader, server = await asyncio.open_connection("127.0.0.1", self.port)
        is_muted = False

        async def answers():
            while (data := await server_reader.read(65536)) and not is_muted:
                client.write(data)
            client.close()

        answering = asyncio.create_task(answers())
        with contextlib.suppress(ConnectionError):
            while data := await client_reader.read(65536):
                if self.cut and b"COMMIT\0" in data:
                    cut, self.cut, self.cuts, is_muted = self.cut, None, self.cuts + 1, True
                    if cut == "request":
                        break
                    if cut == "late":  # the server gets it while the journal is trying again
                        client.close()
                        await asyncio.sleep(0.3)
                server.write(data)
        server.close()
        await answering


@pytest.mark.parametrize("lost", ["request", "answer", "late"])
async def test_a_write_whose_commit_is_cut_off_is_stored_once(url, postgres, lost):
    proxy = Proxy(postgres.port)
    async with await asyncio.start_server(proxy.serve, "127.0.0.1") as listener:
        port = listener.sockets[0].getsockname()[1]
        journal = SqlJournal(url.replace(f":{postgres.port}/", f":{port}/"))
        await journal.runs()
        for write, result in [
            (journal.open_run("r", "p"), []),
            (journal.append("r", [RECORD]), None),
            (journal.write("s", "n", "once", 0), True),
            (journal.close_run("r", "completed", [RECORD]), None),
        ]:
            proxy.cut = lost
            assert await write == result
        assert proxy.cuts == 4
        assert await journal.open_run("r", "p") == [RECORD, RECORD]
        assert await journal.read("s", "n") == Document("once", 1)
        await journal.close_run("r", "completed")
        await journal.aclose()


async def test_a_wrong_password_is_not_waited_for(url, postgres):
    journal = SqlJournal(url.replace(postgres.password, "mistaken"), timeout=3600)
    with pytest.raises(JournalError, match="password authentication failed"):
        await journal.open_run("r", "p")
    await journal.aclose()


async def test_old_receipts_are_dropped(connect, sql, count):
    await connect().write("s", "one", 1, 0)
    await connect().write("s", "two", 1, 0)
    assert count("receipts") == 2
    sql("UPDATE crewmaster_journal_receipts SET expires = 1")
    await connect().write("s", "three", 1, 0)
    assert count("receipts") == 1
