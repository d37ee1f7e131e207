"""Gets the result of an operation that is a function: reused, replayed, or by calling it."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import ValidationError

from crewmaster._names import type_name
from crewmaster._values import FOR_RECORDS, adapter, plain
from crewmaster.errors import ExecutionError, RunChangedError
from crewmaster.execution import paths
from crewmaster.execution.journal import Record
from crewmaster.operations.nodes import Call
from crewmaster.runner.effects.functions import check_paths, invoke, run_checks
from crewmaster.runner.state.context import StepContext
from crewmaster.runner.state.recorder import Effect
from crewmaster.runner.state.reuse import Reuse, code_version, reuse_for, warn_if_edited
from crewmaster.runner.state.reuse_keys import function_key
from crewmaster.runner.state.stored_values import restore, store
from crewmaster.tools.signature import function_name
from crewmaster.tools.validation import pydantic_errors


async def run_function(context: StepContext, bound: Call) -> tuple[Any, bool]:
    """Return the checked result, and whether it was reused."""
    step, recorder = context.step, context.run.recorder
    operation, path = step.node.operation, paths.effect(step.path, "function")
    wants_key = operation.reusable or recorder.is_preview
    reuse = (
        reuse_for(context, path, partial(function_key, context, path, bound)) if wants_key else None
    )
    if reuse and (earlier := await reuse.recall()):
        with suppress(RunChangedError):
            value = restore({**earlier, "value": earlier["answer"]}, operation.produces)
            if not await run_checks(context, value, step.path, "reused"):
                return value, True
        reuse.would_run("its earlier result fails a check")
    before = recorder.stored("function", path)
    if before and operation.reusable and not _is_exact(before.data):
        recorder.void("function", path)

    effect = Effect("function", path, step.path, function_name(bound.function))
    effect.load = lambda _: restore(
        effect.earlier.data if effect.earlier else {}, operation.produces
    )

    def keep(value: Any) -> Any:
        if not recorder.is_durable:
            return plain(value, FOR_RECORDS)
        stored = store(value, operation.produces)
        made_with = {"key": reuse.digest} if reuse else {}
        effect.details.update({"ran_plan": True} if reuse and context.inner_plans else {})
        effect.details.update(
            stored, parts={"version": code_version(context, bound.function)} | made_with
        )
        return stored["value"]

    effect.dump = keep
    value = await recorder.perform(effect, partial(_call, context, bound, path))
    if effect.earlier:
        warn_if_edited(context, effect.earlier, bound.function)
        if cause := effect.earlier.data.get("inexact"):
            context.run.warn(
                f"{step.node.path} resumes with its result as JSON gives it back: {cause}."
            )
        context.inner_plans += [None] if "ran_plan" in effect.earlier.data else []
    await verify(context, value)
    if reuse:
        _file(context, path, reuse, effect.earlier.data if effect.earlier else effect.details)
    return value, False


async def verify(context: StepContext, value: Any) -> None:
    """Raise unless a function's or a composite's result passes the operation's checks."""
    step = context.step
    if not (problems := await run_checks(context, value, step.path)):
        return
    message = f"Its result fails its checks: {'; '.join(problems)}"
    if not step.node.function and context.run.recorder.is_durable:
        message += (
            f"\nA resume gives the checks the same result. To have it made again, start a new run "
            f"with reuse=True and force={step.node.name!r} (--reuse --force {step.node.name})."
        )
    error = ExecutionError(message)
    error.effects = tuple(check_paths(context, step.path))
    error.effects += (paths.effect(step.path, "function"),) if step.node.function else ()
    raise error


async def _call(context: StepContext, bound: Call, path: str) -> Any:
    if context.run.is_stopping:
        await context.run.hold()
    produces, value = context.step.node.operation.produces, await invoke(context, bound, path)
    try:
        return adapter(produces).validate_python(value)
    except ValidationError as error:
        raise ExecutionError(
            f"{function_name(bound.function)} returned {type_name(type(value))}, which is no valid "
            f"{type_name(produces)}: {'; '.join(pydantic_errors(error))}"
        ) from None


def _file(context: StepContext, path: str, reuse: Reuse, call: Mapping[str, Any]) -> None:
    """Keep a result for later runs, if today's key is the one that it was made with."""
    if call.get("parts", {}).get("key") == reuse.digest and _is_exact(call):
        data = {"answer": call["value"]} | ({"exact": call["exact"]} if "exact" in call else {})
        result = Record("recall", paths.effect(path, "result"), "done", path, **reuse.fields(data))
        context.run.recorder.note(result)


def _is_exact(call: Mapping[str, Any]) -> bool:
    return "inexact" not in call and "unstorable" not in call
