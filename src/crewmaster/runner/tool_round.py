"""The tools of one turn, and a round of calls to them."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from crewmaster._loops import together
from crewmaster._names import did_you_mean
from crewmaster._values import plain
from crewmaster.errors import BudgetExceededError, RunPaused, ToolError
from crewmaster.execution.runtime import Message, ToolCall
from crewmaster.operations.nodes import Role
from crewmaster.runner.reuse import code_of
from crewmaster.runner.seam import Effect
from crewmaster.runner.site import Site
from crewmaster.runner.tool_call import ToolResult, ToolRun, arguments_of, failure, validated
from crewmaster.runner.toolbox import SEARCH, OfferedTool, Toolbox
from crewmaster.tools.models import ToolContext, ToolSchema
from crewmaster.tools.signature import injected_type

Deliver = Callable[[str, str], Awaitable[ToolResult]]
"""Judges an answer that came as a call's arguments, given their JSON and the call's label."""


class TurnTools:
    """Deferred tools join those on offer as the agent finds them."""

    def __init__(self, site: Site, toolbox: Toolbox, role: Role, produces: Any, path: str) -> None:
        self._site, self._toolbox, self._role = site, toolbox, role
        self._produces, self._path = produces, path
        self._all: Mapping[str, OfferedTool] = {}
        self._available: dict[str, OfferedTool] = {}
        self._searches_left = site.step.node.operation.max_retrieval_rounds

    async def open(self) -> None:
        self._all = await self._toolbox.offer(self._role.scopes, self._site.step.path)
        self._available = {name: t for name, t in self._all.items() if not t.tool.deferred}
        if self._searches_left:
            self._available[SEARCH.shown.name] = SEARCH

    @property
    def shown(self) -> list[ToolSchema]:
        return [offered.shown for offered in self._available.values()]

    def purpose(self, call: ToolCall) -> str | None:
        offered = self._available.get(call.name)
        return offered.purpose(self._produces) if offered else None

    def fingerprint(self) -> Any:
        """All that an answer may rest on, as far as tools go."""
        tools = [
            (name, offered.shown.description, offered.shown.input_schema, offered.tool.deferred)
            for name, offered in self._all.items()
        ]
        lent = (injected_type(p.annotation) for t in self._all.values() for p in t.injected)
        values = {**self._site.plan.store.data, ToolContext: self._site.config.labels}
        code = [code_of(t.tool.handler) for t in self._all.values() if t.tool.handler]
        return tools, self._searches_left, [*(plain(values.get(kind)) for kind in lent), *code]

    def obstacle_to_reuse(self) -> str | None:
        for name, offered in self._all.items():
            if not offered.tool.idempotent and offered.purpose(self._produces) != "deliver":
                return f"its tool {name} may have side effects"
        return None

    async def run(self, calls: Sequence[ToolCall], number: int, deliver: Deliver) -> list[Message]:
        """Run a round's calls concurrently, and return one result for each, in their order."""
        labelled = [(call, f"{number}.{index}") for index, call in enumerate(calls)]
        for call, label in labelled:
            if not self._is_stored(label):
                await self._site.emit("tool_call", tool_args=call.arguments, **self._about(call))
        may_search = self._searches_left > 0
        self._searches_left -= any(self.purpose(call) == "search" for call in calls)
        found: dict[str, list[str]] = {}
        outcomes = await together(
            self._use(call, label, deliver, found if may_search else None)
            for call, label in labelled
        )
        if halts := [each for each in outcomes if isinstance(each, Exception)]:
            raise one_halt(halts)
        names = [name for _, label in labelled for name in found.get(label, ())]
        self._available.update((name, self._all[name]) for name in names if name in self._all)
        return [each for each in outcomes if isinstance(each, Message)]

    async def _use(
        self, call: ToolCall, label: str, deliver: Deliver, found: dict[str, list[str]] | None
    ) -> Message | Exception:
        """A pause is returned, not raised, so that the other calls of the round can finish."""
        purpose, is_new = self.purpose(call), not self._is_stored(label)
        try:
            if purpose == "deliver":
                result = await deliver(to_json(arguments_of(call)).decode(), label)
            elif purpose == "search":
                result = await self._search(call, label, found)
            else:
                result = await self._call(call, label, purpose)
        except ToolError as error:
            result = failure(str(error))
        except (RunPaused, BudgetExceededError) as halt:
            return halt
        if is_new:
            outcome = {"tool_output": result.text, "is_error": result.is_error}
            await self._site.emit("tool_result", **outcome, **self._about(call))
        return Message(
            "tool", result.text, tool_call_id=call.id, name=call.name, is_error=result.is_error
        )

    async def _call(self, call: ToolCall, label: str, purpose: str | None) -> ToolResult:
        offered = self._available.get(call.name)
        effect = Effect(
            "tool",
            f"{self._path}#tool.{label}",
            self._path,
            call.name,
            dump=lambda result: {"text": result.text, "is_error": result.is_error},
            load=lambda data: ToolResult(**data),
            details={"call_id": call.id, "arguments": call.arguments},
        )
        settled: ToolResult | None = None
        try:
            if offered is None or purpose is None:
                known = ", ".join(self._available) or "none"
                hint = did_you_mean(call.name, self._available)
                raise ToolError(f"there is no tool '{call.name}'. Your tools: {known}.{hint}")
            if not self._is_stored(label):
                work = ToolRun(self._site, offered, call, effect)
                settled = work.settled_from_outside(purpose)
                effect.repeatable = settled is not None or offered.tool.is_repeatable
        except ToolError as error:
            settled = failure(str(error))

        async def action() -> ToolResult:
            return settled or await work.run()

        return await self._site.seam.perform(effect, action)

    async def _search(
        self, call: ToolCall, label: str, found: dict[str, list[str]] | None
    ) -> ToolResult:
        text = validated(SEARCH, arguments_of(call))["description"]
        if found is None:
            raise ToolError("you may ask for no more tools. Go on with those that you have.")
        effect = Effect("search", f"{self._path}#search.{label}", self._path, call.name)
        effect.details["arguments"] = call.arguments
        found[label] = await self._site.seam.perform(
            effect, lambda: self._toolbox.search(text, self._role.scopes)
        )
        if not found[label]:
            return ToolResult("No tool matches. Try other words, or go on without one.")
        return ToolResult(f"You can now call: {', '.join(found[label])}.")

    def _about(self, call: ToolCall) -> dict[str, Any]:
        return {"tool_name": call.name, "tool_call_id": call.id, "agent": self._role.agent.name}

    def _is_stored(self, label: str) -> bool:
        record = self._site.seam.stored("tool", f"{self._path}#tool.{label}")
        return record is not None and record.status == "done"


def one_halt(halts: Sequence[Exception]) -> Exception:
    """What to raise for concurrent work that stopped: an error, or else one pause for all."""
    pauses = [halt for halt in halts if isinstance(halt, RunPaused)]
    if others := [halt for halt in halts if halt not in pauses]:
        return others[0]
    interrupts = {each.id: each for pause in pauses for each in pause.interrupts}
    return RunPaused(pauses[0].run_id, list(interrupts.values()))
