"""One variant's attempt at one case, as an ordinary run that a journal can resume."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from crewmaster import (
    ConfigurationError,
    ContextStore,
    ExecutionConfig,
    ModelCallError,
    Operation,
    TokenUsage,
    ToolCall,
    resolve_plan,
    run,
)
from crewmaster.errors import BudgetExceededError
from crewmaster.execution.journal import Journal, Record
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.execution.records import latest, usage_of
from crewmaster.plugins import plain, readable
from crewmaster_eval.datasets import Case
from crewmaster_eval.inputs import Inputs

SCOPE = "eval"
_NOT_THE_MODELS_FAULT = {ModelCallError.code, BudgetExceededError.code}


@dataclass(frozen=True)
class Trial:
    """What a scorer is given. Scorers see only trials that gave an output."""

    case: Case
    output: Any = None
    tool_calls: Sequence[ToolCall] = ()
    error: str | None = None
    usage: TokenUsage = field(default_factory=TokenUsage)
    seconds: float = 0.0
    run_id: str = ""


@dataclass(frozen=True)
class Sitting:
    """One evaluation, over all its resumes."""

    id: str
    journal: Journal | None


class Contender:
    """An operation under one configuration, checked before anything runs."""

    def __init__(self, name: str, operation: Operation[Any], config: ExecutionConfig) -> None:
        self.name = name
        self._context = _context_of(config)
        config = config.replace(
            context=None, reuse=False, scope=SCOPE, run_id=None, answers={}, engine=None
        )  # an engine's workers would use their own runtimes, not the variant's
        self.plan = resolve_plan(operation, config=config)
        self.inputs = Inputs(self.plan.inputs, self._context or ())
        shaping = {"runtime_hints", "agents", "operations", "max_reasks", "max_model_rounds"}
        self._fingerprint = _digest(
            name,
            self.plan.snapshot(),
            config.model_dump(include=shaping, exclude={"agents": {"__all__": {"runtime"}}}),
            self._context and list(self._context.data.values()),
            [
                (role.hints, [*map(_identity, role.runtimes)])
                for node in self.plan.nodes
                for role in node.roles.values()
            ],
        )

    async def attempt(self, case: Case, inputs: Mapping[Any, Any], sitting: Sitting) -> Trial:
        """A resumed run replays its calls. A bad answer stands, and an outage is tried again."""
        journal = sitting.journal or MemoryJournal()
        run_id = f"{sitting.id}-{_digest(self._fingerprint, case.id, [*inputs.values()])}"
        records, output = await journal.records(run_id), None
        if not _failed_for_good(records):
            config = ExecutionConfig(run_id=run_id, journal=journal)
            output = (await run(self.plan, self._context, inputs=inputs, config=config)).output
            records = await journal.records(run_id)
        ends = [each for each in records if each.kind == "run" and each.status != "started"]
        paid = next((n for n, end in enumerate(ends, 1) if end.status == "done"), len(ends))
        seconds = sum((end.ended or end.started) - end.started for end in ends[:paid])
        calls, error = _tool_calls(records), _error_in(ends[-1])
        return Trial(case, output, calls, error, usage_of(records), seconds, run_id)


def _failed_for_good(records: Sequence[Record]) -> bool:
    last = next((each for each in reversed(records) if each.kind == "run"), None)
    if last is None or last.status != "failed":
        return False
    return not {each.get("code") for each in last.data.get("errors", ())} <= _NOT_THE_MODELS_FAULT


def _error_in(end: Record) -> str | None:
    if end.status == "done":
        return None
    causes = "; ".join(each["error"] for each in end.data.get("errors", ()))
    return causes or f"The run was {end.status}, so it has no output."


def _tool_calls(records: Sequence[Record]) -> list[ToolCall]:
    return [
        ToolCall(each.data["call_id"], each.name, each.data["arguments"])
        for each in latest(records).values()
        if each.kind == "tool" and each.status == "done"
    ]


def _context_of(config: ExecutionConfig) -> ContextStore | None:
    store = config.load(config.context) if isinstance(config.context, str) else config.context
    store = store() if callable(store) else store
    if not isinstance(store, ContextStore | None):
        raise ConfigurationError(f"'context' must be a ContextStore, not {type(store).__name__}.")
    return store


def _identity(runtime: Any) -> Any:
    if isinstance(runtime, Mapping):
        return [runtime.get("use"), runtime.get("base_url")]
    if isinstance(runtime, str | None):
        return runtime
    return [type(runtime).__name__, *(getattr(runtime, n, None) for n in ("endpoint", "model"))]


def _digest(*parts: Any) -> str:
    text = readable(plain(parts), indent=None)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
