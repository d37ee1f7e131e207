"""Runs every variant on every case, and scores the outputs."""

import asyncio
import inspect
import os
import secrets
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from crewmaster import ConfigurationError, ExecutionConfig, Operation, TokenUsage
from crewmaster.plugins import as_plugin, in_thread, redact
from crewmaster_eval.cells import column_name
from crewmaster_eval.datasets import Case, as_cases, load_dataset
from crewmaster_eval.judges import Judge, SeatedJudge
from crewmaster_eval.results import Outcome, ReviewResult, VariantResult
from crewmaster_eval.rules import Equals, Rule
from crewmaster_eval.trials import SCOPE, Contender, Sitting, Trial
from crewmaster_eval.variants import overlaid

Scorer = Callable[[Trial], Any] | Judge
"""A function, sync or async, gives a bool or a number from 0 to 1."""


class PerformanceReview:
    """An operation, a dataset and scorers. A case's score is the mean of its scorers'.

    `variants` maps names to settings that are laid over `config`; the first is the baseline.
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
    ) -> None:
        self.name, self._config = name or operation.name, config or ExecutionConfig()
        scorers = [Equals()] if scorers is None else scorers
        if not scorers or (limit is not None and limit < 1):
            raise ConfigurationError("A review needs at least one scorer and one case.")
        self._scorers = _by_name(scorers, self._config)
        self._contenders = [
            _contender(label, operation, self._config, changes)
            for label, changes in (variants or {"default": {}}).items()
        ]
        rules = [each for each in scorers if isinstance(each, Rule)]
        cases = self._read(dataset, [rule.column for rule in rules])
        self.cases = cases[:limit]
        self.variants = [each.name for each in self._contenders]
        self._work = [(c, case, c.inputs.of(case)) for case in self.cases for c in self._contenders]
        for contender in self._contenders:
            contender.inputs.verify_fed(cases)
        for contender, case, _ in self._work:
            for rule in rules:
                rule.verify(case, contender.plan.root.output_type)

    async def run(
        self,
        *,
        concurrency: int = 8,
        resume: bool = False,
        on_outcome: Callable[[Outcome], object] | None = None,
    ) -> ReviewResult:
        """`resume` goes on with the journal's last review of this name, and scores it anew."""
        if concurrency < 1:
            raise ConfigurationError("concurrency must be 1 or more.")
        sitting = await self._sitting(resume)
        outcomes: dict[tuple[str, str], Outcome] = {}
        waiting = iter(self._work)  # case by case, so that a slow hour hits all variants alike

        async def work_through() -> None:
            for contender, case, inputs in waiting:
                trial = await contender.attempt(case, inputs, sitting)
                outcome = await self._score(contender.name, trial, sitting)
                outcomes[contender.name, case.id] = outcome
                if on_outcome:
                    on_outcome(outcome)

        try:
            async with asyncio.TaskGroup() as group:
                for _ in self._work[:concurrency]:
                    group.create_task(work_through())
        except ExceptionGroup as errors:
            first = errors.exceptions[0]
            raise first from first.__cause__
        warm_up = {case for (_, case), outcome in outcomes.items() if outcome.trial.warm_up}
        results = {
            name: VariantResult(name, [outcomes[name, case.id] for case in self.cases], warm_up)
            for name in self.variants
        }
        return ReviewResult(self.name, results)

    def _read(self, dataset: Any, columns: list[str]) -> list[Case]:
        if isinstance(dataset, str | os.PathLike):
            columns += [name for each in self._contenders for name in each.inputs.columns]
            return load_dataset(dataset, columns=columns)
        return as_cases(((f"Case {n}", row) for n, row in enumerate(dataset, 1)), "The dataset")

    async def _sitting(self, resume: bool) -> Sitting:
        fresh = f"eval-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
        if self._config.journal is None:
            if resume:
                raise ConfigurationError("Resuming needs a journal, such as sqlite:///runs.db.")
            return Sitting(fresh, None)
        journal = await in_thread(as_plugin, "journals", self._config.journal)
        last = await journal.read(SCOPE, self.name)
        if resume and last:
            return Sitting(last.value, journal)
        await journal.write(SCOPE, self.name, fresh, last.version if last else 0)
        return Sitting(fresh, journal)

    async def _score(self, variant: str, trial: Trial, sitting: Sitting) -> Outcome:
        scores, error, bills = {}, trial.error, list[TokenUsage]()
        for name, scorer in self._scorers.items():
            if error is None:
                try:
                    scores[name] = await _mark(scorer, trial, sitting, bills)
                except Exception as cause:
                    if isinstance(scorer, SeatedJudge) and isinstance(cause, ConfigurationError):
                        raise
                    error = redact(f"The scorer {name} failed. {type(cause).__name__}: {cause}")
        if error is not None:
            scores = dict.fromkeys(self._scorers, 0.0)
        return Outcome(variant, trial, scores, error, TokenUsage.total(bills))


async def _mark(scorer: Any, trial: Trial, sitting: Sitting, bills: list[TokenUsage]) -> float:
    if isinstance(scorer, SeatedJudge):
        score = await scorer.hear(trial, sitting, bills)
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
        named[name] = SeatedJudge(scorer, config) if isinstance(scorer, Judge) else scorer
    return named


def _contender(
    name: str, operation: Operation[Any], config: ExecutionConfig, changes: Any
) -> Contender:
    try:
        settings = overlaid(config, changes)
        if settings.pipeline and settings.pipeline != config.pipeline:
            operation = settings.load(settings.pipeline)
        contender = Contender(name, operation, settings)
        if settings.runtime not in (None, config.runtime):
            _refuse_unused_runtime(contender)
        return contender
    except ConfigurationError as error:
        error.add_note(f"This is in the variant '{name}'.")
        raise


def _refuse_unused_runtime(contender: Contender) -> None:
    agents = [role.agent for node in contender.plan.nodes for role in node.roles.values()]
    if agents and all(agent.runtime is not None for agent in agents):
        names = ", ".join(dict.fromkeys(agent.name for agent in agents))
        raise ConfigurationError(
            f"The variant's 'runtime' would change nothing: every agent has its own ({names}). "
            f"Set it for the agent instead, as in agents: {{{agents[0].name}: {{runtime: ...}}}}."
        )
