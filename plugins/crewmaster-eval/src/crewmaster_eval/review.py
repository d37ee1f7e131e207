"""Runs every variant on every case, and scores the outputs."""

import asyncio
import inspect
import os
import secrets
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from crewmaster import ConfigurationError, ExecutionConfig, Operation, TokenUsage
from crewmaster.plugins import as_plugin, in_thread, redact
from crewmaster_eval.datasets import Case, as_cases, load_dataset, logger
from crewmaster_eval.judges import Judge, PreparedJudge
from crewmaster_eval.results import Outcome, ReviewResult, VariantResult
from crewmaster_eval.rules import Equals, Rule
from crewmaster_eval.trials import SCOPE, PreparedVariant, ReviewRun, Trial
from crewmaster_tables import ReadOptions, column_name, printable

Scorer = Callable[[Trial], Any] | Judge
"""A function, sync or async, gives a bool or a number from 0 to 1."""


class PerformanceReview:
    """Scores an operation on a dataset. A case's score is the mean of its scorers'.

    `variants` maps names to settings that are laid over `config`; the first is the baseline.
    `read` says how to read a dataset's file, where the file cannot.
    Creating a review checks every plan and every case, and raises `ConfigurationError`.
    """

    def __init__(
        self,
        operation: Operation[Any],
        dataset: str | os.PathLike[str] | Iterable[Case | Mapping[str, Any]],
        scorers: Sequence[Scorer] | None = None,
        *,
        variants: Mapping[str, ExecutionConfig | Mapping[str, Any]] | None = None,
        config: ExecutionConfig | None = None,
        limit: int | None = None,
        name: str | None = None,
        read: ReadOptions | None = None,
    ) -> None:
        self.name, self._config = name or operation.name, config or ExecutionConfig()
        scorers = [Equals()] if scorers is None else scorers
        if not scorers or (limit is not None and limit < 1):
            raise ConfigurationError("A review needs at least one scorer and one case.")
        self._scorers = _by_name(scorers, self._config)
        rules = [each for each in scorers if isinstance(each, Rule)]
        answers = [rule.column for rule in rules if rule.reads_column]
        folder = Path(dataset).parent if isinstance(dataset, str | os.PathLike) else Path()
        self._prepared = [
            _prepare(label, operation, self._config, changes, answers, folder)
            for label, changes in (variants or {"default": {}}).items()
        ]
        cases = self._read(dataset, answers, read)
        for prepared in self._prepared:
            prepared.inputs.adapt_to(cases)
        self.cases = cases[:limit]
        self.variants = [each.name for each in self._prepared]
        self._work = [(c, case, c.inputs.of(case)) for case in self.cases for c in self._prepared]
        for prepared in self._prepared:
            prepared.inputs.verify(cases)
        for prepared, case, _ in self._work:
            for rule in rules:
                rule.verify(case, prepared.output_type)
        self.warnings = [*{printable(w): 0 for c in self._prepared for w in c.inputs.warnings}]
        """Columns that look misspelt, and answers that an input needs. They are logged too."""
        for warning in self.warnings:
            logger.warning(warning)

    async def run(
        self,
        *,
        concurrency: int = 8,
        resume: bool = False,
        on_outcome: Callable[[Outcome], object] | None = None,
    ) -> ReviewResult:
        """Run and score every case. `resume` goes on with the last review of this name."""
        if concurrency < 1:
            raise ConfigurationError("concurrency must be 1 or more.")
        review_run = await self._start_or_resume(resume)
        outcomes: dict[tuple[str, str], Outcome] = {}
        waiting = iter(self._work)  # case by case, so that a slow hour hits all variants alike

        async def run_cases() -> None:
            for prepared, case, inputs in waiting:
                trial = await prepared.run_case(case, inputs, review_run)
                outcome = await self._score(prepared.name, trial, review_run)
                outcomes[prepared.name, case.id] = outcome
                if on_outcome:
                    on_outcome(outcome)

        try:
            async with asyncio.TaskGroup() as group:
                for _ in self._work[:concurrency]:
                    group.create_task(run_cases())
        except ExceptionGroup as errors:
            first = errors.exceptions[0]
            raise first from first.__cause__
        warm_up = {case for (_, case), outcome in outcomes.items() if outcome.trial.warm_up}
        results = {
            name: VariantResult(name, [outcomes[name, case.id] for case in self.cases], warm_up)
            for name in self.variants
        }
        return ReviewResult(self.name, results)

    def _read(self, dataset: Any, answers: list[str], options: ReadOptions | None) -> list[Case]:
        if isinstance(dataset, str | os.PathLike):
            columns = [name for each in self._prepared for name in each.inputs.columns]
            return load_dataset(dataset, columns=[*answers, *columns], options=options)
        return as_cases(((f"Case {n}", row) for n, row in enumerate(dataset, 1)), "The dataset")

    async def _start_or_resume(self, resume: bool) -> ReviewRun:
        fresh = f"eval-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
        if self._config.journal is None:
            if resume:
                raise ConfigurationError("Resuming needs a journal, such as sqlite:///runs.db.")
            return ReviewRun(fresh, None)
        journal = await in_thread(as_plugin, "journals", self._config.journal)
        last = await journal.read(SCOPE, self.name)
        if resume and last:
            return ReviewRun(last.value, journal)
        await journal.write(SCOPE, self.name, fresh, last.version if last else 0)
        return ReviewRun(fresh, journal)

    async def _score(self, variant: str, trial: Trial, review_run: ReviewRun) -> Outcome:
        scores, error, usages = {}, trial.error, list[TokenUsage]()
        for name, scorer in self._scorers.items():
            if error is None:
                try:
                    scores[name] = await _apply(scorer, trial, review_run, usages)
                except Exception as cause:
                    if isinstance(scorer, PreparedJudge) and isinstance(cause, ConfigurationError):
                        raise
                    error = redact(f"The scorer {name} failed. {type(cause).__name__}: {cause}")
        if error is not None:
            scores = dict.fromkeys(self._scorers, 0.0)
        expected = {
            name: scorer.expected_of(trial.case)
            for name, scorer in self._scorers.items()
            if isinstance(scorer, Rule) and scorer.reads_column
        }
        return Outcome(variant, trial, scores, error, TokenUsage.total(usages), expected)


async def _apply(
    scorer: Any, trial: Trial, review_run: ReviewRun, usages: list[TokenUsage]
) -> float:
    if isinstance(scorer, PreparedJudge):
        score = await scorer.score(trial, review_run, usages)
    else:
        score = scorer(trial) if isinstance(scorer, Rule) else await in_thread(scorer, trial)
        score = await score if inspect.isawaitable(score) else score
    if not (hasattr(score, "__float__") and 0 <= score <= 1):
        raise ValueError(f"it gave {score!r}, not a bool or a number from 0 to 1.")
    return float(score)


def _by_name(scorers: Sequence[Scorer], config: ExecutionConfig) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for scorer in scorers:
        if isinstance(scorer, Judge):
            name = scorer.name or scorer.operation.name
        elif isinstance(scorer, Rule):
            name = scorer.name or f"{column_name(type(scorer).__name__)} {scorer.field or ''}"
        elif callable(scorer) and not isinstance(scorer, type):
            name = getattr(scorer, "__name__", type(scorer).__name__)
        else:
            raise ConfigurationError(
                f"{scorer!r} is no scorer. Give a rule such as Equals(), a function, or "
                "Judge(operation)."
            )
        name = name.strip() if name.strip() not in named else f"{name.strip()} {len(named) + 1}"
        named[name] = PreparedJudge(scorer, config) if isinstance(scorer, Judge) else scorer
    return named


def _prepare(
    name: str,
    operation: Operation[Any],
    config: ExecutionConfig,
    changes: Any,
    answers: list[str],
    folder: Path,
) -> PreparedVariant:
    try:
        settings = config.overlaid(changes, deep=True)
        if settings.pipeline and settings.pipeline != config.pipeline:
            operation = settings.load(settings.pipeline)
        prepared = PreparedVariant(name, operation, settings, answers, folder)
        if settings.runtime not in (None, config.runtime):
            _refuse_unused_runtime(prepared)
        return prepared
    except ConfigurationError as error:
        error.add_note(f"This is in the variant '{name}'.")
        raise


def _refuse_unused_runtime(prepared: PreparedVariant) -> None:
    agents = [role.agent for node in prepared.plan.nodes for role in node.roles.values()]
    if agents and all(agent.runtime is not None for agent in agents):
        names = ", ".join(dict.fromkeys(agent.name for agent in agents))
        raise ConfigurationError(
            f"The variant's 'runtime' would change nothing: every agent has its own ({names}). "
            f"Set it for the agent instead, as in agents: {{{agents[0].name}: {{runtime: ...}}}}."
        )
