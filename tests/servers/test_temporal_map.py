"""With an engine, `crewmaster map` has Temporal's workers do the rows."""

import asyncio
import csv

import pytest

pytestmark = [pytest.mark.servers, pytest.mark.timeout(300)]


async def test_the_rows_are_done_by_the_workers_and_paid_for_once(fleet_for):
    fleet, texts = fleet_for("many", heartbeat=10), [f"slow {n}" for n in range(45)]
    (fleet.folder / "in.csv").write_text("\n".join(["text", *texts]))
    workers = await asyncio.gather(fleet.worker(), fleet.worker())
    for summary in ("45 done (0 reused)", "45 done (45 reused)"):
        job = fleet.command("map", "in.csv", "-o", "out.csv")
        assert await asyncio.to_thread(job.wait) == 0, job.err.read_text()
        assert summary in job.err.read_text()
        rows = csv.DictReader((fleet.folder / "out.csv").read_text().splitlines())
        assert [row["result"] for row in rows] == texts
    processes = [process for _, process, _ in fleet.events("start")]
    assert (len(processes), {*processes}) == (45, {each.pid for each in workers})
