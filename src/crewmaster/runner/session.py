"""Does the scheduler's steps in this process: an agent's turn, a protocol, or a function."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from crewmaster._names import type_name
from crewmaster._values import adapter, dump, is_same, load, plain
from crewmaster.collaboration.protocol import CollaborationResult
from crewmaster.errors import ExecutionError, RunChangedError
from crewmaster.execution.config import ExecutionConfig
from crewmaster.execution.journal import Record, RecordStatus
from crewmaster.execution.runtime import Message, TokenUsage
from crewmaster.execution.stable_schemas import schema_digest
from crewmaster.operations.nodes import Call
from crewmaster.operations.plans import ExecutionPlan
from crewmaster.operations.sources import private_copy
from crewmaster.runner.ledger import Ledger
from crewmaster.runner.prompt import write_prompt
from crewmaster.runner.reuse import A_FUNCTION, Memo, code_of
from crewmaster.runner.scheduler import Step
from crewmaster.runner.seam import Effect, Seam, describe_failure
from crewmaster.runner.site import Site
from crewmaster.runner.stream import Channel
from crewmaster.runner.teamwork import Teamwork
from crewmaster.runner.toolbox import Toolbox
from crewmaster.runner.turn import Turn
from crewmaster.tools.signature import function_name
from crewmaster.tools.validation import pydantic_errors


class Session:
    """The `Worker` of one plan in one run."""

    def __init__(
        self,
        plan: ExecutionPlan[Any],
        config: ExecutionConfig,
        seam: Seam,
        channels: Sequence[Channel] = (),
        tallies: Sequence[list[TokenUsage]] = (),
        ledger: Ledger | None = None,
    ) -> None:
        self._plan, self._config, self._seam = plan, config, seam
        self._channels, self._tallies, self._ledger = channels, tallies, ledger or seam.ledger
        self.toolbox = Toolbox(plan, can_pause=seam.journal is not None)
        self.collaborations: dict[str, CollaborationResult[Any]] = {}
        self.reused: set[str] = set()
        self._root_turn: Turn | None = None
        self._usages: dict[str, list[TokenUsage]] = {}

    @property
    def messages(self) -> Sequence[Message]:
        return self._root_turn.messages if self._root_turn else ()

    def site(self, step: Step) -> Site:
        tallies = self._tallies
        if self._channels or self._seam.recording:
            tallies = [*tallies, self._usages.setdefault(step.path, [])]
        return self._site(step, tallies)

    def _site(self, step: Step, tallies: Sequence[list[TokenUsage]]) -> Site:
        return Site(
            self._plan, self._config, self._seam, self._ledger, self._channels, tallies, step
        )

    async def applies(self, step: Step) -> bool:
        site, when = self.site(step), step.node.when
        assert when is not None
        effect = Effect("when", f"{step.path}#when", step.parent, function_name(when.function))

        async def action() -> bool:
            return bool(await site.invoke(when, effect.path))

        return await self._seam.perform(effect, action)

    async def produce(self, step: Step) -> Any:
        site, node = self.site(step), step.node
        if node.function:
            value, reused = await self._call(site, node.function)
        elif node.protocol:
            teamwork = Teamwork(site, self.toolbox, node.protocol)
            self.collaborations[step.path] = result = await teamwork.run()
            value, reused = result.output, teamwork.all_reused
        else:
            (role,) = node.roles.values()
            prompt, path = write_prompt(site, role), f"{step.path}@{role.agent.name}"
            turn = Turn(site, self.toolbox, role, prompt, node.operation.produces, path)
            if node is self._plan.root and node.items is None:
                self._root_turn = turn
            answer = await turn.take()
            value, reused = answer.value, answer.reused
        if reused:
            self.reused.add(step.path)
        return value

    async def verify(self, step: Step, value: Any) -> None:
        site, path = self.site(step), f"{step.path}#check"
        if problems := await site.broken_rules(value, path, step.path):
            error = ExecutionError(f"Its result fails its checks: {'; '.join(problems)}")
            error.effects = tuple(site.check_paths(path))
            error.effects += (f"{step.path}#function",) if step.node.function else ()
            raise error

    async def report(self, step: Step, status: RecordStatus, outcome: Any = None) -> None:
        if not (self._channels or self._seam.recording):
            return
        usage = None if status == "started" else TokenUsage.total(self._usages.pop(step.path, []))
        if self._seam.recording:
            self._record(step, status, outcome, usage)
        node = step.node
        is_whole_list = node.items is not None and not step.path.endswith("]")
        if not self._channels or not node.does_work or (is_whole_list and status != "skipped"):
            return
        site = self._site(step, ())
        if status == "started":
            await site.emit("node_start")
        elif status in ("done", "skipped"):
            shown = "reused" if step.path in self.reused else status
            await site.emit(
                "node_complete", artifact=private_copy(outcome), status=shown, usage=usage
            )

    def _record(
        self, step: Step, status: RecordStatus, outcome: Any, usage: TokenUsage | None
    ) -> None:
        data: dict[str, Any] = {}
        if isinstance(outcome, BaseException) and status == "failed":
            data = describe_failure(outcome)[1]
        elif status == "done":
            data = {"output": plain(outcome), "reused": step.path in self.reused}
            if usage and usage.calls:
                data["usage"] = usage.model_dump(exclude_defaults=True)
            if result := self.collaborations.get(step.path):
                data["collaboration"] = plain(replace(result, output=None))
        about = {"parent": step.parent, "name": step.node.name, "data": data}
        self._seam.mark("operation", step.path, status, keep=status != "started", **about)

    async def _call(self, site: Site, bound: Call) -> tuple[Any, bool]:
        step, seam = site.step, self._seam
        produces, name = step.node.operation.produces, function_name(bound.function)
        effect = Effect("function", f"{step.path}#function", step.path, name)
        memo = None
        if seam.journal is not None and (step.node.operation.reusable or seam.previewing):
            parts = {"code": code_of(bound.function), "schema": schema_digest(produces)}
            memo = Memo(site, effect.path, parts, A_FUNCTION)
            memo.require_exact_inputs()
        if memo and (earlier := await memo.recall()):
            value = _restored(earlier[0], produces)
            if not await site.broken_rules(value, f"{step.path}#check.reused", step.path):
                return value, True
            memo.would_run("its earlier result fails a check")

        async def action() -> Any:
            value = await site.invoke(bound, effect.path)
            try:
                return adapter(produces).validate_python(value)
            except ValidationError as error:
                raise ExecutionError(
                    f"{name} returned {type_name(type(value))}, which is no valid "
                    f"{type_name(produces)}: {'; '.join(pydantic_errors(error))}"
                ) from None

        effect.load = lambda data: _restored(data, produces)
        effect.dump = plain if seam.journal is None else lambda value: storable(value, produces)
        value = await seam.perform(effect, action)
        await self.verify(step, value)
        if memo:
            fields = memo.record_fields(storable(value, produces))
            seam.note(Record("recall", f"{effect.path}#result", "done", effect.path, **fields))
        return value, False


def storable(value: Any, produces: Any) -> Any:
    """A result as JSON, after making sure that it reads back as it is."""
    try:
        data = dump(value, produces)
        restored = load(data, produces)
        if is_same(restored, value):
            return data
        cause = "it reads back as something else, as a subclass, a SecretStr or an untyped dict may"
    except (ValidationError, PydanticSerializationError, ValueError) as error:
        cause = str(error).splitlines()[0]
    raise ExecutionError(
        f"Its {type_name(produces)} cannot be stored as JSON: {cause}. Declare its exact type, "
        "and share live objects through ContextStore.provide."
    )


def _restored(data: Any, produces: Any) -> Any:
    try:
        return load(data, produces)
    except ValidationError as error:
        raise RunChangedError(
            f"A stored result is no longer a valid {type_name(produces)}: "
            f"{'; '.join(pydantic_errors(error))}. Restore the type, or start a new run."
        ) from None
