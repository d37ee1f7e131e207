"""The suite for tool registries."""

import asyncio
from collections.abc import Sequence

from pydantic_core import to_json

from crewmaster.agents.agent import AgentConfig
from crewmaster.execution.config import ExecutionConfig
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.operations.operation import Operation
from crewmaster.runner.api import execute
from crewmaster.testing.scripted import ScriptedDriver
from crewmaster.tools.models import ToolSchema
from crewmaster.tools.registry import ToolProvider


def _listed(registry: ToolProvider) -> dict[str, Sequence[ToolSchema]]:
    async def every_scope() -> dict[str, Sequence[ToolSchema]]:
        return {scope: await registry.list_tools(scope) for scope in registry.scopes()}

    scopes = asyncio.run(every_scope())
    assert any(scopes.values()), "The fixture must hold a tool."
    return scopes


def _names(tools: Sequence[ToolSchema]) -> list[str]:
    return [tool.name for tool in tools]


def _words(tool: ToolSchema) -> str:
    return f"{tool.name} {tool.description}"


class ToolRegistryContract:
    """Give it a fixture `tool_registry` with described tools, in two scopes if it has scopes."""

    def test_its_tools_take_json_objects(self, tool_registry: ToolProvider) -> None:
        for tool in (tool for tools in _listed(tool_registry).values() for tool in tools):
            assert isinstance(tool, ToolSchema)
            assert tool.input_schema.get("type") == "object"
            assert to_json(tool.input_schema)

    def test_its_order_is_the_same_on_every_event_loop(self, tool_registry: ToolProvider) -> None:
        first, second = _listed(tool_registry), _listed(tool_registry)
        assert [*map(_names, first.values())] == [*map(_names, second.values())]

    def test_an_unknown_scope_has_no_tools(self, tool_registry: ToolProvider) -> None:
        assert not asyncio.run(tool_registry.list_tools("no such scope"))

    def test_a_tool_is_found_by_its_own_words(self, tool_registry: ToolProvider) -> None:
        for scope, tools in _listed(tool_registry).items():
            for tool in tools[:1]:
                found = asyncio.run(tool_registry.search_tools(_words(tool), [scope], 5))
                assert tool.name in _names(found)

    def test_a_search_keeps_to_its_scopes_and_its_size(self, tool_registry: ToolProvider) -> None:
        scopes = _listed(tool_registry)
        text = " ".join(_words(tool) for tools in scopes.values() for tool in tools)

        async def search() -> None:
            assert not await tool_registry.search_tools(text, [], 5)
            for scope, tools in scopes.items():
                found = await tool_registry.search_tools(text, [scope], 100)
                assert set(_names(found)) <= set(_names(tools))
                assert len(await tool_registry.search_tools(text, [scope], 1)) <= 1

        asyncio.run(search())

    def test_unrelated_words_find_nothing(self, tool_registry: ToolProvider) -> None:
        scopes = list(tool_registry.scopes())
        assert not asyncio.run(tool_registry.search_tools("zxqv blorptastic", scopes, 5))

    def test_an_agent_is_offered_its_scope(self, tool_registry: ToolProvider) -> None:
        scope, tools = next(each for each in _listed(tool_registry).items() if each[1])
        driver, config = ScriptedDriver(["Done."]), ExecutionConfig(journal=MemoryJournal())
        work = Operation("work", str, agent=AgentConfig("a"), task="Work.", tool_scope=scope)
        asyncio.run(execute(work, None, driver, None, tool_registry, config=config))
        assert len(driver.requests[0].tools) == sum(not tool.deferred for tool in tools)
