"""The CPU of a step with no middleware, as a ratio to the released kernel's: step_cost.py

The release is the `api-baseline` of pyproject.toml. Both run a kept plan of twenty typed steps on
a model in process, in turns, and the medians are compared. The exit code is 1 above 1.1.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
STEPS, RUNS, TURNS = 20, 150, 9


async def seconds_a_step():
    from pydantic import BaseModel

    from crewmaster import AgentConfig, Operation, RuntimeResponse, execute, resolve_plan

    class Note(BaseModel):
        text: str

    class Model:
        async def execute(self, request):
            return RuntimeResponse(text='{"text": "x"}')

    options = {"agent": AgentConfig("a"), "consumes": [Note], "task": "Add to {{ deps.note.text }}"}
    steps = [Operation(f"s{n}", Note, **options) for n in range(STEPS)]
    plan = resolve_plan(Operation("all", Note, sub_operations=steps), default_runtime=Model())
    await execute(plan, inputs=[Note(text="x")])
    began = time.process_time()
    for _ in range(RUNS):
        await execute(plan, inputs=[Note(text="x")])
    return (time.process_time() - began) / STEPS / RUNS


def measure(source):
    variables = os.environ | {"PYTHONPATH": str(source)}
    return float(subprocess.check_output([sys.executable, __file__, "once"], env=variables))


def main():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    baseline = settings["tool"]["crewmaster"]["api-baseline"]
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", baseline, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        turns = [(measure(Path(folder, "src")), measure(ROOT / "src")) for _ in range(TURNS)]
    released, now = (statistics.median(each) * 1e6 for each in zip(*turns, strict=True))
    print(f"A step: {now:.0f} us, against the release's {released:.0f} us: {now / released:.2f}")
    return int(now / released > 1.1)


if __name__ == "__main__":
    sys.exit(print(asyncio.run(seconds_a_step())) if sys.argv[1:] else main())
