"""Four workers against one: python tests/benchmarks/temporal_scaling.py

The same `for_each` runs twice, on a model that takes 1 s and workers with few slots. Each time is
the caller's, from `execute` to its result. It needs `temporal`, `initdb` and `pg_ctl` on PATH.
"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from fleet import Fleet, postgres
from temporal_server import TemporalServer

from crewmaster import execute

ITEMS, SLOTS, LEAST_RATIO = 160, 4, 3


async def throughput(workers, folder, address, journal_url):
    folder.mkdir()
    items = [f"slow {n}" for n in range(ITEMS)]
    with Fleet(folder, address, journal_url, "many") as fleet:
        await asyncio.gather(*(fleet.worker("--slots", str(SLOTS)) for _ in range(workers)))
        began = time.perf_counter()
        answers = await execute(fleet.operation, inputs=[items], config=fleet.config())
        seconds = time.perf_counter() - began
        if answers != items or len(fleet.events("start")) != ITEMS:
            sys.exit("The run did not answer each item once.")
    print(f"{workers} x {SLOTS} slots: {ITEMS} calls in {seconds:.1f} s, {ITEMS / seconds:.1f}/s")
    return ITEMS / seconds


def main():
    with (
        tempfile.TemporaryDirectory() as name,
        postgres() as url,
        TemporalServer(Path(name)) as server,
    ):
        one, four = (
            asyncio.run(throughput(n, Path(name, str(n)), server.address, url)) for n in (1, 4)
        )
    print(f"ratio: {four / one:.2f} (target: at least {LEAST_RATIO})")
    return int(four / one < LEAST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
