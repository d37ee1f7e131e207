"""`crewmaster map` on SQLite in a process of its own, which is killed and started again."""

import csv
import os
import signal
import subprocess
import sys
from collections import Counter

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

ROWS, AT_ONCE = 120, 8
PROJECT = """
import asyncio, os, sys
from pydantic import BaseModel
from crewmaster import AgentConfig, Operation, RuntimeResponse, hookimpl, plugins

class Row(BaseModel):
    n: int

def log(name, n):
    with open(name, "a") as file:
        print(n, file=file)

class Model:
    def __init__(self, model):
        self.model = "echo"

    async def execute(self, request):
        log("calls", request.instructions)
        if request.instructions == os.environ["STOP_AT"]:
            os.kill(os.getpid(), int(os.environ["SIGNAL"]))
            await asyncio.Future()
        await asyncio.sleep(0.001)
        return RuntimeResponse(text=f"row {request.instructions}")

@hookimpl
def crewmaster_drivers():
    return {"echo": Model}

plugins.register(sys.modules[__name__])

async def send(reply: str) -> str:
    log("sent", reply)
    return reply.upper()

ask = Operation("ask", str, agent=AgentConfig("a"), consumes=[Row], task="{{ deps.row.n }}")
job = Operation("job", str, sub_operations=[ask, Operation("send", function=send)])
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "killed_project.py").write_text(PROJECT)
    settings = f"pipeline: killed_project:job\nruntime: echo\nmax_concurrency: {AT_ONCE}\n"
    (tmp_path / "crewmaster.yaml").write_text(settings)
    (tmp_path / "in.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(ROWS)))

    def start(stop_at="", number=0, on_ctrl_c=signal.SIG_DFL):
        return subprocess.run(
            [sys.executable, "-m", "crewmaster", "map", "in.csv", "-o", "out.csv"],
            cwd=tmp_path,
            env=os.environ | {"STOP_AT": str(stop_at), "SIGNAL": str(int(number))},
            preexec_fn=lambda: signal.signal(signal.SIGINT, on_ctrl_c),
            capture_output=True,
            text=True,
            timeout=100,
        )

    return start


def results(path):
    with path.open(newline="") as file:
        return {int(row["n"]): row["result"] for row in csv.DictReader(file)}


def repeats(path):
    return sum(count - 1 for count in Counter(path.read_text().splitlines()).values())


def test_after_sigkill_the_same_command_repeats_only_what_was_in_flight(start, tmp_path):
    for kills, stop_at in enumerate((35, 119), 1):
        assert start(stop_at, signal.SIGKILL).returncode == -signal.SIGKILL
        assert not (tmp_path / "out.csv").exists()
        assert repeats(tmp_path / "calls") <= AT_ONCE * (kills - 1)
    assert results(tmp_path / "out.partial.csv")[19] == "ROW 19"
    ended = start()
    assert (ended.returncode, "going on where it stopped" in ended.stderr) == (0, True)
    assert [*results(tmp_path / "out.csv").items()] == [(n, f"ROW {n}") for n in range(ROWS)]
    assert 2 <= repeats(tmp_path / "calls") + repeats(tmp_path / "sent") <= 2 * AT_ONCE


@pytest.mark.parametrize("on_ctrl_c", [signal.SIG_DFL, signal.SIG_IGN])
def test_sigterm_acts_as_ctrl_c_and_keeps_the_finished_rows(start, tmp_path, on_ctrl_c):
    ended = start(55, signal.SIGTERM, on_ctrl_c)
    assert (ended.returncode, "Traceback" in ended.stderr) == (130, False), ended.stderr
    kept, sent = results(tmp_path / "out.partial.csv"), (tmp_path / "sent").read_text().splitlines()
    assert f"has the {len(kept)} finished rows" in ended.stderr
    assert kept == {n: f"ROW {n}" for n in kept.keys() - {55}}
    assert len(kept) >= len(sent) - AT_ONCE > 0
