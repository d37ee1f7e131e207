"""What a SQLite journal adds to a model call, and whether it holds up the loop: journal_cost.py"""

import asyncio
import sqlite3
import statistics
import tempfile
import time

from pydantic import BaseModel

from crewmaster import (
    AgentConfig,
    ExecutionConfig,
    Operation,
    RuntimeResponse,
    execute,
    resolve_plan,
)
from crewmaster_journal_sql import SqlJournal


class Step(BaseModel):
    n: int


class Model:
    async def execute(self, request):
        await asyncio.sleep(0)
        return RuntimeResponse({"n": request.context["deps"]["step"].n + 1})


async def cpu_a_call(journal, steps, runs):
    step = {"agent": AgentConfig("counter"), "task": "{{ deps.step }}", "consumes": [Step]}
    chain = [Operation(f"s{n}", Step, **step) for n in range(steps)]
    config = ExecutionConfig(runtime=Model(), journal=journal)
    plan = resolve_plan(Operation("chain", Step, sub_operations=chain), config=config)
    tries = []
    for _ in range(5):
        began = time.process_time()
        results = await asyncio.gather(*(execute(plan, inputs=[Step(n=n)]) for n in range(runs)))
        tries.append((time.process_time() - began) / (steps * runs) * 1e3)
        assert [result.n for result in results] == [n + steps for n in range(runs)]
    return statistics.median(tries)


async def longest_stall(journal, path):
    """The loop's longest pause while another connection locks the database for a second."""
    other = sqlite3.connect(path, isolation_level=None)
    other.execute("begin immediate")
    writing, longest = asyncio.create_task(journal.open_run("blocked", "blocked")), 0
    for _ in range(1000):
        began = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - began)
    assert not writing.done()
    other.close()
    await writing
    await journal.close_run("blocked", "completed")
    return longest * 1e3


async def main(folder):
    journal = SqlJournal(f"sqlite:///{folder}/runs.db")
    print("| Work | No journal | SQLite | Added ms of CPU a call |\n|---|---|---|---|")
    for title, size in {"A chain of 100": (100, 1), "500 runs of 3 at once": (3, 500)}.items():
        bare, stored = await cpu_a_call(None, *size), await cpu_a_call(journal, *size)
        print(f"| {title} | {bare:.2f} | {stored:.2f} | {stored - bare:.2f} |")
    stall = await longest_stall(journal, f"{folder}/runs.db")
    print(f"\nWith the database locked for a second, the loop's longest pause: {stall:.0f} ms")
    await journal.aclose()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
