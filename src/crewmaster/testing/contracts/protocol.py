"""The suite for collaboration protocols."""

import asyncio
import zlib
from collections.abc import Callable
from typing import Any

import pytest
from pydantic import BaseModel

from crewmaster.agents.agent import AgentConfig
from crewmaster.collaboration.protocol import CollaborationProtocol
from crewmaster.errors import BudgetExceededError, DriverError, ExecutionError
from crewmaster.execution.config import Budget, ExecutionConfig
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.execution.runtime import RuntimeRequest
from crewmaster.operations.operation import Operation
from crewmaster.runner.api import run
from crewmaster.runner.results import RunResult
from crewmaster.testing.samples import sample_reply
from crewmaster.testing.scripted import ScriptedDriver

Factory = Callable[..., CollaborationProtocol]

_AGENTS = [AgentConfig(name, description=f"The {name}.") for name in ("first", "second", "third")]
_ROUNDS, _MOST_CALLS = 3, 100


class Motto(BaseModel):
    text: str


def _discord(request: RuntimeRequest) -> str:
    """Every turn has an answer of its own, and every yes or no is a no."""
    return sample_reply(request, zlib.crc32(request.path.encode()) | 1)


def _run(
    protocol: CollaborationProtocol, driver: ScriptedDriver, produces: Any = Motto, **settings: Any
) -> RunResult[Any]:
    motto = Operation("motto", produces, task="Write a motto.", collaboration=protocol)
    config = ExecutionConfig(**{"budget": Budget(calls=_MOST_CALLS), **settings})
    return asyncio.run(run(motto, default_runtime=driver, config=config))


def _team(protocol: Factory) -> CollaborationProtocol:
    return protocol(participants=_AGENTS, max_rounds=_ROUNDS)


def _asked(driver: ScriptedDriver) -> list[tuple[str, str]]:
    return sorted((request.path, request.instructions) for request in driver.requests)


class ProtocolContract:
    """Give it a fixture `protocol`: the class or function that the plugin's hook returns."""

    @pytest.mark.parametrize(
        ("produces", "kind"), [(Motto, Motto), (list[Motto], list), (int, int), (str, str)]
    )
    def test_it_returns_the_declared_type(
        self, protocol: Factory, produces: Any, kind: type
    ) -> None:
        result = _run(_team(protocol), ScriptedDriver(sample_reply), produces)
        assert not result.errors
        assert isinstance(result.output, kind)

    def test_it_stops_when_nobody_agrees_and_says_why(self, protocol: Factory) -> None:
        result = _run(_team(protocol), ScriptedDriver(_discord))
        assert not result.errors
        outcome = result.collaborations["motto"]
        assert outcome.stop_reason
        assert outcome.rounds <= _ROUNDS
        assert not (outcome.agreed and outcome.stop_reason == "max_rounds")

    def test_it_asks_the_same_whoever_finishes_first(self, protocol: Factory) -> None:
        def in_order(names: list[str]) -> ScriptedDriver:
            async def reply(request: RuntimeRequest) -> str:
                place = next(i for i, name in enumerate(names) if f"@{name}" in request.path)
                for _ in range(50 * place):
                    await asyncio.sleep(0)
                return _discord(request)

            return ScriptedDriver(reply)

        names = [agent.name for agent in _AGENTS]
        forward, backward = in_order(names), in_order(names[::-1])
        assert _run(_team(protocol), forward).output == _run(_team(protocol), backward).output
        assert _asked(forward) == _asked(backward)

    def test_it_keeps_nothing_from_one_run_to_the_next(self, protocol: Factory) -> None:
        team, first, second = _team(protocol), ScriptedDriver(_discord), ScriptedDriver(_discord)
        assert _run(team, first).output == _run(team, second).output
        assert _asked(first) == _asked(second)

    def test_it_stops_at_the_budget_and_resumes_without_paying_twice(
        self, protocol: Factory
    ) -> None:
        whole, halves = ScriptedDriver(_discord), ScriptedDriver(_discord)
        expected = _run(_team(protocol), whole)
        stored = {"journal": MemoryJournal(), "run_id": "run"}
        budget = Budget(calls=len(whole.requests) - 1)
        stopped = _run(_team(protocol), halves, budget=budget, **stored)
        assert [type(error) for error in stopped.errors] == [BudgetExceededError]
        assert _run(_team(protocol), halves, **stored).output == expected.output
        assert _asked(halves) == _asked(whole)

    def test_it_fails_with_a_cause_when_no_agent_can_answer(self, protocol: Factory) -> None:
        result = _run(_team(protocol), ScriptedDriver(lambda _: DriverError("The model is down.")))
        assert result.status == "failed"
        assert isinstance(result.errors[0], ExecutionError)
        assert "The model is down." in str(result.errors[0])
