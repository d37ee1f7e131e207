"""Reads ``eval.yaml``: the settings of ``crewmaster.yaml``, and a dataset, scorers and variants."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from crewmaster import ConfigurationError, ExecutionConfig, Operation
from crewmaster.plugins import Many, did_you_mean, installed
from crewmaster_eval.judges import Judge
from crewmaster_eval.review import PerformanceReview, Scorer
from crewmaster_eval.rules import RULES
from crewmaster_tables import ReadOptions

_URL = re.compile(r"[A-Za-z][\w+.-]+:")


def _filled(variants: Any) -> Any:
    return {k: v or {} for k, v in variants.items()} if isinstance(variants, dict) else variants


class ReviewFile(ExecutionConfig):
    dataset: str | None = None
    read: dict[str, Any] = Field(default_factory=dict)
    scorers: Many[Any] = ("equals",)
    variants: Annotated[dict[str, ExecutionConfig], BeforeValidator(_filled)] = Field(
        default_factory=dict
    )


def load_review(
    path: Path,
    *,
    dataset: Path | None,
    only: Sequence[str],
    limit: int | None,
    read: Mapping[str, Any],
) -> PerformanceReview:
    file, project = ReviewFile.from_file(path), path.with_name("crewmaster.yaml")
    shared = ExecutionConfig.from_file(project) if project.exists() else ExecutionConfig()
    config = shared.overlaid(file, deep=True)
    if not config.pipeline:
        raise ConfigurationError(f"Set 'pipeline: module:attribute' in {path} or in {project}.")
    cases = dataset or (path.parent / file.dataset if file.dataset else None)
    if cases is None:
        raise ConfigurationError(f"Set 'dataset: FILE' in {path}, or give --dataset FILE.")
    for name in only:
        if name not in file.variants:
            hint = did_you_mean(name, file.variants)
            raise ConfigurationError(f"{path} has no variant '{name}'.{hint}")
    variants = {
        name: _with_absolute_paths(file.variants[name], path.parent)
        for name in only or file.variants
    }
    scorers = []
    for index, setting in enumerate(file.scorers):
        try:
            scorers.append(_scorer(setting, config))
        except ConfigurationError as error:
            line = file.source.line_of(("scorers", index)) if file.source else 1
            raise ConfigurationError(f"{path}:{line}: {error}") from None
    operation = config.load(config.pipeline)
    if not isinstance(operation, Operation):
        raise ConfigurationError(f"The pipeline {config.pipeline} is not an Operation.")
    if config.journal is None and any(each.name == "sqlite" for each in installed("journals")):
        config = config.replace(journal=_own_journal(path.absolute().parent / ".crewmaster"))
    name = f"{operation.name} ({path.name})"
    return PerformanceReview(
        operation,
        cases,
        scorers,
        variants=variants,
        config=config,
        limit=limit,
        name=name,
        read=ReadOptions(**{**file.read, **read}),
    )


def _own_journal(folder: Path) -> str:
    """Return a journal apart from the project's, so that its list of runs stays short."""
    if not folder.exists():
        folder.mkdir(exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    return f"sqlite:///{(folder / 'eval.db').as_posix()}"


def _scorer(setting: Any, config: ExecutionConfig) -> Scorer:
    options = {str(k): v for k, v in setting.items()} if isinstance(setting, dict) else {}
    use = options.pop("use", setting)
    if not isinstance(use, str):
        raise ConfigurationError("A scorer is a name, or {use: NAME, OPTION: VALUE}.")
    if use in RULES:
        return RULES[use](**options)
    if ":" not in use:
        raise ConfigurationError(
            f"There is no rule '{use}'. Use {', '.join(RULES)}, or the module:attribute of a "
            f"function or a judge.{did_you_mean(use, RULES)}"
        )
    found = config.load(use)
    if isinstance(found, Operation):
        return Judge(found, **options)  # type: ignore[call-arg]
    if options:
        raise ConfigurationError(f"{use} takes no options. Remove: {', '.join(options)}.")
    return found  # type: ignore[no-any-return]


def _with_absolute_paths(variant: ExecutionConfig, folder: Path) -> ExecutionConfig:
    """Make a variant's block folders start at the file, as those at the top level do."""

    def absolute(store: Any) -> Any:
        if isinstance(store, list):
            return [*map(absolute, store)]
        if isinstance(store, dict) and "use" in store:
            return {**store, "use": absolute(store["use"])}
        is_path = isinstance(store, str) and not _URL.match(store)
        return str(folder.absolute() / Path(store).expanduser()) if is_path else store

    return variant.replace(blocks=absolute(variant.blocks)) if variant.blocks else variant
