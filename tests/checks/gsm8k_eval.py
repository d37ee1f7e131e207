"""Replays four published models' GSM8K answers through a review, and compares the counts.

    python tests/checks/gsm8k_eval.py --data PATH/gsm8k-answers.jsonl

Each line holds `question`, `expected`, and `answers` by model (null: none given). The questions
and answers are from openai/grade-school-math (MIT, © 2021 OpenAI), as are the published counts.
"""

import argparse
import asyncio
import json
import sys
from pathlib import Path

from pydantic import BaseModel

from crewmaster import AgentConfig, Operation
from crewmaster.testing import ScriptedDriver
from crewmaster_eval import Equals, PerformanceReview

PUBLISHED = {
    "175b_verification": 742,
    "6b_verification": 515,
    "175b_finetuning": 458,
    "6b_finetuning": 286,
}


class Problem(BaseModel):
    question: str


solve = Operation(
    "solve",
    float,
    agent=AgentConfig("solver"),
    task="{{ deps.problem.question }}",
    consumes=[Problem],
)


def replay(rows, model):
    """A driver that sees only the prompt. Where the model gave no answer, the run fails."""
    answers = {row["question"].strip(): row["answers"][model] for row in rows}
    return ScriptedDriver(lambda request: {"value": answers[request.instructions]}, model=model)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    rows = [json.loads(line) for line in data.read_bytes().splitlines()]
    variants = {model: {"runtime": replay(rows, model)} for model in PUBLISHED}
    result = asyncio.run(PerformanceReview(solve, data, [Equals()], variants=variants).run())
    for model, found in result.variants.items():
        print(
            f"{model:18} {found.passed} of {len(found.outcomes)} (published: {PUBLISHED[model]}), "
            f"{found.score.low:.1%} to {found.score.high:.1%}, {found.errors} without an answer"
        )
    return {model: found.passed for model, found in result.variants.items()} != PUBLISHED


if __name__ == "__main__":
    sys.exit(int(main()))
