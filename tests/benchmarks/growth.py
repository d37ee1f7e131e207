"""Whether CPU and a SQLite journal grow in step with the work: growth.py [NAME ...]

Each kind of work runs at a size and at ten times that size, each time in a process of its own.
The quickest of three tries counts. The exit code is 1 if a limit is passed.
"""

import asyncio
import contextlib
import io
import multiprocessing
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from crewmaster import (
    Agent,
    AgentConfig,
    Attachment,
    ExecutionConfig,
    Operation,
    RuntimeResponse,
    execute,
)
from crewmaster.execution.journal import Record
from crewmaster.platform import AgentHost
from crewmaster.plugins import load_journal
from crewmaster_cli import main as crewmaster

RANDOM = random.Random(0)
LETTERS = "etaoinshrdlcumwfgypbvk"
WORDS = ["".join(RANDOM.choices(LETTERS, k=RANDOM.randint(2, 9))) for _ in range(5000)]
AGENT = AgentConfig("clerk")


class Row(BaseModel):
    text: str


class Label(BaseModel):
    label: str


class Table(BaseModel):
    rows: list[Row]


class Photo(BaseModel):
    picture: Attachment


class Model:
    def __init__(self, answer):
        self.answer = answer

    async def execute(self, request):
        await asyncio.sleep(0)
        return RuntimeResponse(self.answer())


def prose(length):
    return " ".join(RANDOM.choices(WORDS, k=length // 3))[:length]


def rows(count):
    return [Row(text=prose(200)) for _ in range(count)]


def photo(size):
    return Photo(picture=Attachment(media_type="image/png", data=RANDOM.randbytes(size)))


def configured(url, **settings):
    model = Model(lambda: {"label": RANDOM.choice(WORDS)})
    return ExecutionConfig(runtime=model, journal=url, **settings)


def labelling(task="Label this: {{ deps.row.text }}", **more):
    return Operation("label", Label, for_each=Row, agent=AGENT, task=task, **more)


# Each kind of work prepares its inputs, and returns the coroutine that is measured.


async def plain_rows(url, size):
    return execute(labelling(), inputs=[rows(size)], config=configured(url))


async def reuse(url, size):
    return execute(labelling(), inputs=[rows(size)], config=configured(url, reuse=True))


async def inner_plans(url, size):
    inner = Operation("inner", Label, agent=AGENT, consumes=[Row], task="{{ deps.row.text }}")

    async def label(row: Row) -> Label:
        return await execute(inner, inputs=[row])

    outer = Operation("outer", Label, for_each=Row, function=label)
    return execute(outer, inputs=[rows(size)], config=configured(url))


async def shared_rows(url, size):
    table = Table(rows=rows(size))
    operation = labelling("{{ deps.row.text }} {{ deps.table.rows[0].text }}", consumes=[Table])
    return execute(operation, inputs=[rows(size), table], config=configured(url))


async def shared_picture(url, size):
    inputs = [rows(size), photo(size * 5000)]
    return execute(labelling(consumes=[Photo]), inputs=inputs, config=configured(url))


async def pictures(url, size):
    def draw(row: Row) -> Photo:
        return photo(5_000_000)

    operation = Operation("draw", Photo, for_each=Row, function=draw, reusable=True)
    return execute(operation, inputs=[rows(size)], config=configured(url))


async def hosted_turns(url, size):
    async def talk():
        async with AgentHost(Agent(Model(lambda: prose(1000)), "You help."), url) as host:
            for _ in range(size):
                await host.run(prose(200), scope="acme", session_id="chat")

    return talk()


async def hosted_turns_late(url, size):
    """The host's window of 50 turns is full before the measuring starts."""
    await (await hosted_turns(url, 50))
    return await hosted_turns(url, size)


async def prune(url, size):
    journal = load_journal(url)

    async def store(run_id):
        await journal.open_run(run_id, "label")
        record = Record("operation", "label", "done", data={"output": prose(500)})
        await journal.close_run(run_id, "completed", [record])

    def run_command():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            assert crewmaster(["runs", "prune", "--keep", str(size // 2), "--journal", url]) == 0

    await asyncio.gather(*(store(f"run-{number}") for number in range(size)))
    return asyncio.to_thread(run_command)


class Cost(NamedTuple):
    seconds: float
    stored: int
    memory: int


def measure_here(work, size):
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as loop:
        file = Path(folder, "runs.db")
        journal = load_journal(url := f"sqlite:///{file}")
        loop.run(journal.runs())
        measured = loop.run(work(url, size))
        loop.run(journal.aclose())
        before = 0 if work is prune else file.stat().st_size
        began = time.process_time()
        loop.run(measured)
        loop.run(journal.aclose())
        seconds = time.process_time() - began
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        return Cost(seconds, file.stat().st_size - before, memory)


def measure(work, size):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure_here, work, size).result()


def quickest(work, size):
    return min(measure(work, size) for _ in range(3))


GROWTH = {
    # The work: its smaller size, and the most bytes for each unit of the larger.
    plain_rows: (1000, 1500),
    reuse: (1000, 1500),
    inner_plans: (100, None),
    shared_rows: (100, None),
    shared_picture: (100, None),
    pictures: (2, 5_500_000),
    hosted_turns_late: (30, 10_000),
    prune: (1000, None),
}
MOST_GROWTH, MOST_FOR_REUSE, MANY_ITEMS = 12, 1.3, 100_000


def main(names):
    missed = []

    def judged(name, figure, limit, form):
        if limit is None or figure <= limit:
            return f"{figure:{form}}"
        missed.append(name)
        return f"**{figure:{form}}**, over {limit:,}"

    print("| Work | Sizes | CPU, s | Ratio | Journal, MB | Ratio | Bytes each | Peak memory, MB |")
    print("|---" * 8 + "|")
    for work, (size, most_bytes) in GROWTH.items():
        if (name := work.__name__) in names or not names:
            small, large = quickest(work, size), quickest(work, 10 * size)
            cells = [
                name,
                f"{size:,} and {10 * size:,}",
                f"{small.seconds:.2f} and {large.seconds:.2f}",
                judged(name, large.seconds / small.seconds, MOST_GROWTH, ".1f"),
                f"{small.stored / 1e6:.2f} and {large.stored / 1e6:.2f}",
                judged(name, large.stored / small.stored, MOST_GROWTH, ".1f"),
                judged(name, large.stored / (10 * size), most_bytes, ",.0f"),
                f"{large.memory / 1e6:.0f}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
    if "many_items" in names or not names:
        without, with_reuse = measure(plain_rows, MANY_ITEMS), measure(reuse, MANY_ITEMS)
        print(f"\n| {MANY_ITEMS:,} items | CPU a row, ms | Bytes a row |\n|---|---|---|")
        for title, cost in {"Without reuse": without, "`reuse=True`": with_reuse}.items():
            stored = judged("many_items", cost.stored / MANY_ITEMS, 1500, ",.0f")
            print(f"| {title} | {cost.seconds / MANY_ITEMS * 1e3:.2f} | {stored} |")
        ratio = judged("many_items", with_reuse.seconds / without.seconds, MOST_FOR_REUSE, ".2f")
        print(f"\nCPU with reuse, over CPU without: {ratio}")
    return f"Over a limit: {', '.join(dict.fromkeys(missed))}" if missed else 0


if __name__ == "__main__":
    known = [*(work.__name__ for work in GROWTH), "many_items"]
    if not set(sys.argv[1:]) <= set(known):
        sys.exit(f"The names are: {', '.join(known)}")
    sys.exit(main(sys.argv[1:]))
