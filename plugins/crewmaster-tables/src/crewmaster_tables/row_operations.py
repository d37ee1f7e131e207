"""Finds the operation of a pipeline that takes a row."""

from typing import Any, get_origin

from crewmaster import ConfigurationError, ExecutionConfig, Operation, resolve_plan
from crewmaster.execution import paths


def row_operation(pipeline: Operation[Any], config: ExecutionConfig) -> tuple[str, float | None]:
    """Return the path of the operation to run for each row, and its `max_failures`.

    It is the one that `config.per_row` names. Without that it is the pipeline itself, unless the
    pipeline's first input is a list that one of its operations repeats over.
    """
    if config.per_row:
        return config.per_row, _limit(_named(pipeline, config.per_row))
    if pipeline.for_each is not None:
        return pipeline.name, _limit(pipeline)
    plan = resolve_plan(pipeline, config=config)
    first = plan.inputs[0].type if plan.inputs else None
    over_it = [
        node
        for node in plan.walk()
        if node.items and node.items.origin == "input" and node.items.type == first
        if get_origin(first) is list
    ]
    if len(over_it) > 1:
        names = ", ".join(paths.below_root(node.path) for node in over_it)
        raise ConfigurationError(
            f"Several operations repeat over the rows: {names}. Name one with --operation, or in "
            "code with per_row."
        )
    return (over_it[0].path, _limit(over_it[0].operation)) if over_it else (pipeline.name, None)


def _named(pipeline: Operation[Any], address: str) -> Operation[Any] | None:
    places = [(pipeline.name, pipeline)]
    for path, operation in places:
        if address in (operation.name, paths.below_root(path), path):
            return operation
        places += [(paths.child(path, each.name), each) for each in operation.sub_operations]
    return None


def _limit(operation: Operation[Any] | None) -> float | None:
    """A `for_each` over a field of the row has its limit for each row, and not for the table."""
    if operation is None or isinstance(operation.for_each, tuple):
        return None
    return operation.max_failures
