"""The suite for middleware."""

import asyncio
from typing import Any

import pytest

from crewmaster.errors import DriverError, ModelCallError
from crewmaster.execution.config import ExecutionConfig
from crewmaster.execution.runtime import RuntimeRequest, ToolCall
from crewmaster.facade.agent import Agent
from crewmaster.testing.scripted import ScriptedDriver


def _repeat(request: RuntimeRequest) -> str:
    return f"You said: {request.messages[-1].content}"


class MiddlewareContract:
    """Give it a fixture `middleware`: one that lets harmless calls through as they are."""

    def test_calls_at_once_keep_their_own_replies(self, middleware: Any) -> None:
        agent, words = Agent(ScriptedDriver(_repeat), middleware=middleware), ["rain", "sun", "fog"]

        async def ask_all() -> list[str]:
            return [each.text for each in await asyncio.gather(*map(agent.run, words))]

        assert asyncio.run(ask_all()) == [f"You said: {word}" for word in words]

    def test_it_leaves_the_request_that_it_was_given_alone(self, middleware: Any) -> None:
        kept: list[bool] = []

        class Witness:
            async def model_call(self, call: Any, call_next: Any) -> Any:
                before, reply = repr(call.request), await call_next(call)
                kept.append(repr(call.request) == before)
                return reply

        agent = Agent(ScriptedDriver(_repeat), middleware=[Witness(), middleware])
        asyncio.run(agent.run("snow"))
        assert kept == [True], "Use call.replace and request.with_messages."

    def test_a_failed_call_stays_a_failure(self, middleware: Any) -> None:
        agent = Agent(ScriptedDriver({str: DriverError("No key.")}), middleware=middleware)
        with pytest.raises(ModelCallError, match="No key"):
            asyncio.run(agent.run("hail"))

    def test_a_tool_runs_once_and_the_model_gets_its_result(self, middleware: Any) -> None:
        ran: list[str] = []

        def look(place: str) -> str:
            ran.append(place)
            return "white"

        driver = ScriptedDriver([ToolCall("1", "look", {"place": "up"}), _repeat])
        result = asyncio.run(Agent(driver, tools=[look], middleware=middleware).run("sleet"))
        assert (ran, result.text) == (["up"], "You said: white")

    def test_one_scope_gets_nothing_of_another(self, middleware: Any) -> None:
        agent = Agent(ScriptedDriver(["First.", "Second."]), middleware=middleware)
        asked = (agent.run("wind", config=ExecutionConfig(scope=scope)) for scope in "ab")
        assert [asyncio.run(each).text for each in asked] == ["First.", "Second."]
