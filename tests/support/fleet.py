"""A project on real Temporal and PostgreSQL servers, with its workers in separate processes."""

import asyncio
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections import Counter
from pathlib import Path

import fleet_pipelines
from temporal_server import free_port
from temporalio.client import Client

from crewmaster import ExecutionConfig
from crewmaster.plugins import load_journal

WORKER_KEY, CALLER_KEY = "key-that-the-workers-hold", "key-that-the-caller-holds"
PROJECT = """
import crewmaster.plugins
import fleet_pipelines
from fleet_pipelines import *

crewmaster.plugins.register(fleet_pipelines)
"""


@contextlib.contextmanager
def postgres():
    """Yields the URL of an empty database."""
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # initdb refuses root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, **user)

        def run(program, *args):
            command = [program, "-D", "data", *args]
            subprocess.run(command, check=True, cwd=folder, stdout=subprocess.DEVNULL, **user)

        port = free_port()
        run("initdb", "-N", "-U", "app", "-A", "trust", "-E", "UTF8")
        run("pg_ctl", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k ''", "start")
        try:
            yield f"postgresql://app@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-w", "-m", "immediate", "stop")


async def until(condition):
    async with asyncio.timeout(90):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.05)


class Fleet:
    def __init__(self, folder, address, journal_url, pipeline, **engine):
        self.folder, self.run_id, self.journal = folder, uuid.uuid4().hex, load_journal(journal_url)
        self.operation = getattr(fleet_pipelines, pipeline)
        self.engine = {"use": "temporal", "address": address, "task_queue": uuid.uuid4().hex}
        self.engine |= {"heartbeat": 0.5, "patience": 90, **engine}
        self._pipeline, self._journal_url, self._processes = pipeline, journal_url, []
        settings = {
            "pipeline": "project:${PIPELINE}",
            "runtime": {"use": "fleet", "api_key": "${FLEET_KEY}"},
            "tools": "project:TOOLS",
            "journal": "${JOURNAL}",
            "engine": self.engine,
        }
        (folder / "crewmaster.yaml").write_text(json.dumps(settings))
        (folder / "project.py").write_text(PROJECT)
        (folder / "calls.log").touch()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def config(self, engine=(), **settings):
        """A caller's settings. Its runtime is one that could not answer."""
        own = {
            "runtime": {
                "use": "openai:none",
                "api_key": CALLER_KEY,
                "base_url": "http://127.0.0.1:1",
            }
        }
        own |= {"tools": fleet_pipelines.TOOLS, "journal": self.journal, "run_id": self.run_id}
        return ExecutionConfig(**own | settings, engine=self.engine | dict(engine))

    def command(self, *args, **variables):
        """Starts ``crewmaster ARGS``. The process has its output in `.out` and `.err`."""
        env = {"PIPELINE": self._pipeline, "JOURNAL": self._journal_url, "FLEET_KEY": WORKER_KEY}
        env |= {"FLEET_FOLDER": str(self.folder), "PYTHONPATH": str(Path(__file__).parent)}
        out, err = (self.folder / f"{len(self._processes)}.{end}" for end in ("out", "err"))
        with out.open("w") as stdout, err.open("w") as stderr:
            process = subprocess.Popen(
                [sys.executable, "-m", "crewmaster", *args],
                cwd=self.folder,
                env=os.environ | env | variables,
                stdout=stdout,
                stderr=stderr,
            )
        process.out, process.err = out, err
        self._processes.append(process)
        return process

    async def worker(self, *args, **variables):
        process = self.command("worker", *args, **variables)
        await until(lambda: "Serving" in process.err.read_text() or process.poll() is not None)
        assert process.poll() is None, process.err.read_text()
        return process

    def events(self, kind):
        """What, in which process, and when."""
        rows = (line.split("\t") for line in (self.folder / "calls.log").read_text().splitlines())
        return [(row[1], int(row[2]), float(row[3])) for row in rows if row[0] == kind]

    def count(self, kind):
        return Counter(what for what, _, _ in self.events(kind))

    async def is_held(self):
        """Waits until `relay` has made two calls and a payment, and is in its third call."""
        await until(lambda: len(self.events("start")) >= 3)

    def release(self):
        (self.folder / "go").touch()

    async def status(self):
        return (await self.journal.get_run(self.run_id)).status

    async def workflow(self, execution=None):
        client = await Client.connect(self.engine["address"])
        name = f"{self.engine['task_queue']}/{self.run_id}"
        return client.get_workflow_handle(name, run_id=execution)

    async def histories(self):
        """Those of the workflow and of each that it continues, the last first."""
        found, execution = [], None
        while not found or execution:
            found.append(await (await self.workflow(execution)).fetch_history())
            started = found[-1].events[0].workflow_execution_started_event_attributes
            execution = started.continued_execution_run_id
        return found
