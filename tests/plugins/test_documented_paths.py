"""The long import paths, and whole pipelines written with them over the standard plugins."""

import importlib

import pytest
from pydantic import BaseModel

import crewmaster
from crewmaster.agents.agent import AgentConfig
from crewmaster.agents.context.store import ContextStore
from crewmaster.agents.prompts.block import LocalDiskStore
from crewmaster.operations.operation import Operation
from crewmaster.operations.plans import resolve_plan
from crewmaster.testing import ScriptedDriver, sample_reply
from crewmaster.tools.models import Capability, ToolSchema
from crewmaster.tools.registry import ToolRegistry

PATHS = {
    "operations.plans": "resolve_plan ExecutionPlan",
    "agents.context.projector": "ContextProjector",
    "agents.prompts.block": "BlockStore LocalDiskStore PromptBlock",
    "agents.prompts.engine": "PromptEngine",
    "execution.runtime": "RuntimeDriver RuntimeRequest RuntimeResponse ToolCall TokenUsage",
    "collaboration.protocol": "CollaborationProtocol GrillMeProtocol GrillMeConfig DebateProtocol "
    "BlackboardProtocol SupervisorProtocol ConsensusProtocol",
    "conversation.channel": "channel_dispatch ChannelAgentMessage Silent",
    "conversation.dialogue": "dialogue AgentOutputClarification",
    "features.performance": "PerformanceReview",
    "platform": "AgentHost",
}


class Company(BaseModel):
    name: str


class CompanyProjector:
    @classmethod
    def from_domain(cls, data: Company):
        return cls()

    def to_context(self):
        return {}


class Palette(BaseModel):
    primary: str


class Fonts(BaseModel):
    heading: str


class Logo(BaseModel):
    idea: str


class Brand(BaseModel):
    colours: Palette
    fonts: Fonts
    logo: Logo


@pytest.fixture
def blocks(tmp_path):
    (tmp_path / "me.j2").write_text("---\nkind: identity\n---\nYou design.")
    (tmp_path / "task.j2").write_text("---\nrequires:\n  - ctx.name\n---\nWork for {{ ctx.name }}.")
    return LocalDiskStore(base_dir=tmp_path)


@pytest.fixture
def store():
    return ContextStore().register(Company, Company(name="Tides"))


def designed(name, produces, *consumes, scope=None):
    agent = AgentConfig(
        name="designer",
        identity_blocks=["blocks://me.j2"],
        default_context=[CompanyProjector],
        default_tool_scope=scope,
    )
    return Operation(
        name=name,
        produces=produces,
        kind="artifact",
        agent=agent,
        task_blocks=["blocks://task.j2"],
        consumes=[CompanyProjector, *consumes],
    )


@pytest.mark.parametrize(("module", "names"), PATHS.items(), ids=PATHS)
def test_a_name_is_at_its_path(module, names):
    assert all(getattr(importlib.import_module(f"crewmaster.{module}"), n) for n in names.split())


async def test_a_brand_is_assembled_from_its_parts(store, blocks):
    parts = [
        designed("palette", Palette),
        designed("type", Fonts, Palette),
        designed("mark", Logo, Palette, Fonts),
    ]
    brand = Operation(name="brand", produces=Brand, kind="artifact", sub_operations=parts)
    driver = ScriptedDriver(sample_reply)
    assert [n.name for n in resolve_plan(brand, store, blocks, driver).nodes] == [
        "palette",
        "type",
        "mark",
    ]
    result = await crewmaster.execute(
        operation=brand, context_store=store, default_runtime=driver, block_store=blocks
    )
    assert isinstance(result, Brand)
    assert driver.requests[1].instructions.startswith("You design.\n\nWork for Tides.\n\npalette:")


async def test_tools_without_handlers_are_unavailable_or_deliver(store, blocks):
    registry = ToolRegistry()
    registry.register("design", ToolSchema(name="search", description="Search the web"))
    submit = ToolSchema(name="submit", description="Submit", input_schema=Logo.model_json_schema())
    registry.register(
        "design", Capability(name="submit", description="Hand in", tool_schema=submit)
    )
    calls = [
        crewmaster.ToolCall("1", "search"),
        crewmaster.ToolCall("2", "submit", {"idea": "wave"}),
    ]
    logo = designed("mark", Logo, scope="design")
    assert await crewmaster.execute(logo, store, ScriptedDriver(calls), blocks, registry) == Logo(
        idea="wave"
    )


async def test_an_agent_finds_a_deferred_capability():
    weather = crewmaster.tool(lambda: "sun", name="forecast", deferred=True)
    search = crewmaster.ToolCall("", "request_capability", {"description": "weather tomorrow"})
    driver = ScriptedDriver([search, crewmaster.ToolCall("", "forecast"), "Sunny."])
    agent = crewmaster.Agent(driver, capabilities=[Capability("w", "Tell the weather", weather)])
    result = await agent.run("Umbrella?")
    assert [tool.name for tool in driver.requests[0].tools] == ["request_capability"]
    assert result.messages[-2].content == "sun"
