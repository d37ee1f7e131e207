"""Runs a protocol. Each of its questions is an ordinary turn."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from crewmaster._loops import stop
from crewmaster._names import type_name
from crewmaster._values import adapter, readable, well_formed
from crewmaster.agents.agent import AgentConfig
from crewmaster.agents.prompts.rendering import Rendered, render
from crewmaster.collaboration.protocol import (
    CollaborationProtocol,
    CollaborationResult,
    Contribution,
)
from crewmaster.errors import (
    BudgetExceededError,
    ContractViolationError,
    ExecutionError,
    NoAgreementError,
    RunPaused,
    TurnError,
)
from crewmaster.execution.runtime import TokenUsage
from crewmaster.operations.sources import private_copy
from crewmaster.runner.prompt import variables_of, write_prompt
from crewmaster.runner.site import Site
from crewmaster.runner.tool_round import one_halt
from crewmaster.runner.toolbox import Toolbox
from crewmaster.runner.turn import Turn


class Teamwork:
    """The `CollaborationContext` of one step."""

    def __init__(self, site: Site, toolbox: Toolbox, protocol: CollaborationProtocol) -> None:
        self._usages: list[TokenUsage] = []
        self._site = replace(site, tallies=[*site.tallies, self._usages])
        self._toolbox, self._protocol = toolbox, protocol
        self._name = type(protocol).__name__
        self._turns: list[asyncio.Task[Any]] = []
        self._transcript: list[Contribution] = []
        self._asked: Counter[str] = Counter()
        self._halts: list[Exception] = []
        self._unabsorbed: list[str] = []
        self._is_over = False
        self.all_reused = True

    @property
    def produces(self) -> Any:
        return self._site.step.node.operation.produces

    def render(self, uri: str, /, **values: Any) -> str:
        site = self._site
        variables = variables_of(site, next(iter(site.step.node.roles.values())))
        variables["deps"] |= values
        return render(site.plan.library.resolve(uri), variables, site.plan.library)

    async def ask(
        self, agent: AgentConfig, task: str, produces: Any, *, key: str = "", checked: bool = True
    ) -> Any:
        if self._halts:
            raise self._halts[0]
        if self._is_over:
            raise asyncio.CancelledError
        if agent not in self._site.step.node.roles:
            raise ContractViolationError(
                f"{self._name} asked '{agent.name}', who is no participant."
            )
        self._asked[label := f"{agent.name}:{key}" if key else agent.name] += 1
        repeat = f"~{self._asked[label]}" if self._asked[label] > 1 else ""
        path = f"{self._site.step.path}@{label}{repeat}"
        self._unabsorbed.clear()  # the protocol has gone on, knowing of those failures
        self._transcript.append(Contribution(agent.name, key=key, error="It was cancelled."))
        turn = self._take(len(self._transcript) - 1, agent, task, produces, path, checked)
        self._turns.append(asyncio.create_task(turn))
        return private_copy(await self._turns[-1])

    async def run(self) -> CollaborationResult[Any]:
        try:
            result = await self._agreed_result()
        except (RunPaused, BudgetExceededError) as halt:
            self._halts.append(halt)
            if self._turns:  # the other agents' turns are independent, and paid for
                await asyncio.wait(self._turns)
            raise one_halt(self._halts) from None
        except ExecutionError as error:
            error.effects = (*error.effects, *self._unabsorbed)
            raise
        finally:
            self._is_over = True
            await stop(self._turns)
        usage = TokenUsage.total(self._usages)
        return replace(result, transcript=tuple(self._transcript), usage=usage)

    async def _agreed_result(self) -> CollaborationResult[Any]:
        result = await self._protocol.run(self)
        if self._halts:  # the protocol swallowed it, as gather(return_exceptions=True) would
            raise self._halts[0]
        if not isinstance(result, CollaborationResult):
            raise ContractViolationError(f"{self._name}.run must return a CollaborationResult.")
        try:
            output = adapter(self.produces).validate_python(result.output)
        except ValueError as error:
            wanted = type_name(self.produces)
            raise ContractViolationError(f"{self._name} did not return a {wanted}.") from error
        if not result.agreed and getattr(self._protocol, "on_no_agreement", "best") == "error":
            raise NoAgreementError(
                f"{self._name} stopped without agreement ({result.stop_reason}). Start a run "
                "with more rounds, or set on_no_agreement='best' to take the leading answer."
            )
        path = self._site.step.path
        if problems := await self._site.broken_rules(output, f"{path}#check", path):
            mended = await self._mend(output, problems)
            return replace(result, output=mended, stop_reason="mended", agreed=False)
        return replace(result, output=output)

    async def _mend(self, output: Any, problems: Sequence[str]) -> Any:
        listing = "".join(f"\n- {problem}" for problem in problems)
        task = f"The team's answer was:\n{readable(output)}\n\nCorrect it, because:{listing}"
        return await self.ask(self._protocol.participants[0], task, self.produces, key="mend")

    async def _take(
        self, index: int, agent: AgentConfig, task: str, produces: Any, path: str, checked: bool
    ) -> Any:
        site, entry = self._site, self._transcript[index]
        role = site.step.node.roles[agent]
        extra = Rendered(well_formed(task), getattr(task, "source", self._name))
        try:
            prompt = write_prompt(site, role, [extra])
            turn = Turn(site, self._toolbox, role, prompt, produces, path, checked=checked)
            answer = await turn.take()
        except TurnError as error:
            self._transcript[index] = replace(entry, error=error.message)
            self._unabsorbed += error.effects
            await site.emit("turn", agent=agent.name, content=error.message, is_error=True)
            raise
        except Exception as error:
            self._halts.append(error)
            raise
        self.all_reused &= answer.reused
        self._transcript[index] = replace(entry, output=answer.value, error=None)
        shown = private_copy(answer.value) if site.channels else None
        await site.emit("turn", agent=agent.name, output=shown, content=entry.key)
        return answer.value
