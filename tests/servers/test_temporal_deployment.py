"""Queues and TLS, and what a caller is told when a deployment is wrong."""

import asyncio
import contextlib
import ssl
import subprocess

import pytest
from temporal_server import free_port

from crewmaster import ConfigurationError, RunChangedError, execute
from crewmaster.errors import EngineError

pytestmark = [pytest.mark.servers, pytest.mark.timeout(240)]


async def test_an_operation_waits_for_a_worker_of_its_queue(fleet_for):
    fleet = fleet_for("placed")
    plain = await fleet.worker()
    with pytest.raises(EngineError, match=r"worker --queue gpu'.*stays in Temporal") as caught:
        await execute(fleet.operation, config=fleet.config({"patience": 6}))
    assert caught.value.run_id == fleet.run_id
    gpu = await fleet.worker("--queue", "gpu")
    result = await execute(fleet.operation, config=fleet.config())
    assert result == {"here": plain.pid, "there": gpu.pid}


async def test_a_run_that_no_worker_takes_is_withdrawn(fleet_for, caplog):
    fleet = fleet_for("relay", patience=2)
    with pytest.raises(
        EngineError, match=f"No worker serves the queue '{fleet.engine['task_queue']}"
    ):
        await execute(fleet.operation, config=fleet.config())
    assert "Waiting up to 2 s" in caplog.text
    assert (await (await fleet.workflow()).describe()).status.name == "TERMINATED"
    assert await fleet.status() == "failed"


async def test_a_worker_with_other_definitions_refuses(fleet_for):
    fleet = fleet_for("relay")
    await fleet.worker(PIPELINE="changed")
    with pytest.raises(RunChangedError, match=r"other definitions.*held was removed.*other is new"):
        await execute(fleet.operation, config=fleet.config())
    assert (fleet.events("start"), await fleet.status()) == ([], "failed")


async def test_other_definitions_in_mid_run_are_named_and_lose_nothing(fleet_for):
    fleet = fleet_for("relay", failover=4)
    old = await fleet.worker()
    caller = asyncio.create_task(execute(fleet.operation, config=fleet.config({"patience": 15})))
    await fleet.is_held()
    new = await fleet.worker(PIPELINE="changed")
    old.kill()
    with pytest.raises(EngineError, match="This worker has other definitions"):
        await caller
    new.kill()
    fleet.release()
    await fleet.worker()
    (refusal,) = (await (await fleet.workflow()).result())["errors"]  # of the held task
    assert "other definitions" in refusal["error"]
    assert await execute(fleet.operation, config=fleet.config()) == "end hold one"
    assert list(fleet.count("end").values()) == [1] * 5


async def test_a_worker_with_another_journal_says_so(fleet_for):
    fleet = fleet_for("relay")
    await fleet.worker(JOURNAL="sqlite:///own.db")
    with pytest.raises(ConfigurationError, match="Give callers and workers one journal"):
        await execute(fleet.operation, config=fleet.config())
    assert await fleet.status() == "failed"


@pytest.mark.parametrize("wrong", ["address", "namespace"])
async def test_a_wrong_server_is_named_to_callers_and_workers(fleet_for, wrong):
    value = {"address": f"127.0.0.1:{free_port()}", "namespace": "nowhere"}[wrong]
    fleet = fleet_for("relay", **{wrong: value})
    worker = fleet.command("worker")
    with pytest.raises(EngineError, match=f"{value}.*'{wrong}'"):
        await execute(fleet.operation, config=fleet.config())
    assert (await asyncio.to_thread(worker.wait), await fleet.status()) == (1, "failed")
    assert value in worker.err.read_text()
    assert "Traceback" not in worker.err.read_text()


def make_certificates(folder):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    leaf += " -addext subjectAltName=DNS:temporal.test"
    for name, more in (("ca", ""), ("server", leaf), ("client", leaf)):
        command = f"{request} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)


@pytest.fixture
async def behind_tls(temporal, tmp_path):
    """The address of a proxy that wants a client certificate. The dev server has no TLS."""
    make_certificates(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.pem")
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])

    async def copy(source, target):
        with contextlib.closing(target), contextlib.suppress(OSError):
            while data := await source.read(65536):
                target.write(data)

    async def relay(reader, writer):
        answers, requests = await asyncio.open_connection(*temporal.address.split(":"))
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(copy(reader, requests), copy(answers, writer))

    with contextlib.closing(await asyncio.start_server(relay, "127.0.0.1", ssl=context)) as proxy:
        yield f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"


async def test_mutual_tls(fleet_for, behind_tls, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trust = {"ca": "ca.pem", "server_name": "temporal.test"}
    tls = {**trust, "cert": "client.pem", "key": "client.key"}
    fleet = fleet_for("relay", address=behind_tls, tls=tls, api_key="key-for-temporal")
    fleet.release()
    await fleet.worker()
    with pytest.raises(EngineError, match=r"cannot be reached.*'tls'"):
        await execute(fleet.operation, config=fleet.config({"tls": trust}))
    assert await execute(fleet.operation, config=fleet.config()) == "end hold one"
