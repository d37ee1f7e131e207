"""Replays four models' GSM8K answers as voters, and compares the tallies with the known ones.

    python tests/checks/gsm8k_consensus.py --answers PATH/gsm8k-answers.jsonl

Each line holds `question`, `expected` and `answers`: each model's final answer, or null if it gave
none. The data is from openai/grade-school-math (MIT, © 2021 OpenAI).
"""

import argparse
import asyncio
import json
import sys
from pathlib import Path

from crewmaster import AgentConfig, DriverError, Operation, run
from crewmaster.plugins import load_protocol
from crewmaster.testing import ScriptedDriver

KNOWN = {
    0.75: {"questions": 1319, "leader right": 743, "agreed": 408, "agreed and right": 361},
    1.0: {"questions": 1319, "leader right": 743, "agreed": 163, "agreed and right": 156},
}


async def replay(row, threshold):
    """Whether the voters agreed, and whether the leading answer is right."""
    answers = row["answers"]
    protocol = load_protocol(
        "consensus",
        participants=[AgentConfig(name) for name in answers],
        max_rounds=1,
        consensus_threshold=threshold,
    )
    script = {name: DriverError("No answer.") if a is None else a for name, a in answers.items()}
    solve = Operation("solve", float, consumes=[str], collaboration=protocol)
    result = await run(solve, default_runtime=ScriptedDriver(script), inputs=[row["question"]])
    if result.errors and any(answer is not None for answer in answers.values()):
        raise result.errors[0]
    agreed = not result.errors and result.collaborations["solve"].agreed
    return agreed, result.output == row["expected"]


async def check(rows):
    matches = True
    for threshold, known in KNOWN.items():
        outcomes = [await replay(row, threshold) for row in rows]
        found = {
            "questions": len(outcomes),
            "leader right": sum(right for _, right in outcomes),
            "agreed": sum(agreed for agreed, _ in outcomes),
            "agreed and right": sum(agreed and right for agreed, right in outcomes),
        }
        print(f"threshold {threshold}: {found}", "ok" if found == known else f"expected {known}")
        matches &= found == known
    return matches


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--answers", type=Path, required=True)
    lines = parser.parse_args().answers.read_text(encoding="utf-8-sig").split("\n")
    sys.exit(0 if asyncio.run(check([json.loads(line) for line in lines if line.strip()])) else 1)
