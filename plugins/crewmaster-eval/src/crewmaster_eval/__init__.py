"""Runs an operation over a dataset, scores it, and compares variants of it."""

from collections.abc import Callable, Mapping, Sequence

from crewmaster import hookimpl
from crewmaster_eval.datasets import Case, load_dataset
from crewmaster_eval.judges import Judge, Submission
from crewmaster_eval.results import Outcome, ReviewResult, VariantResult
from crewmaster_eval.review import PerformanceReview
from crewmaster_eval.rules import CalledTools, CloseTo, Contains, Equals, HasFields, Matches
from crewmaster_eval.trials import Trial

__all__ = [
    "CalledTools",
    "Case",
    "CloseTo",
    "Contains",
    "Equals",
    "HasFields",
    "Judge",
    "Matches",
    "Outcome",
    "PerformanceReview",
    "ReviewResult",
    "Submission",
    "Trial",
    "VariantResult",
    "load_dataset",
]


@hookimpl
def crewmaster_commands() -> Mapping[str, Callable[[Sequence[str]], int]]:
    from crewmaster_eval.command import command

    return {"eval": command}
