"""Types that must carry through. mypy and pyright check this file; nothing runs it."""

from typing import assert_type

from pydantic import BaseModel

from crewmaster import (
    Agent,
    AgentConfig,
    All,
    ExecutionPlan,
    Item,
    ItemError,
    Operation,
    execute,
    execute_sync,
    resolve_plan,
    run,
)
from crewmaster.agents.prompts.block import LocalDiskStore
from crewmaster.collaboration.protocol import DebateConfig, DebateProtocol


class Draft(BaseModel):
    text: str


def count(drafts: All[Draft]) -> int:
    assert_type(drafts[0], Draft)
    return len(drafts)


async def later(draft: Draft) -> Draft:
    return draft


async def operations(writer: AgentConfig) -> None:
    draft = Operation(name="draft", produces=Draft, agent=writer, task="Write.")
    assert_type(await execute(draft), Draft)
    assert_type(execute_sync(draft, block_store=LocalDiskStore(base_dir="prompts")), Draft)
    assert_type((await run(draft)).output, Draft | None)
    assert_type(resolve_plan(draft), ExecutionPlan[Draft])
    assert_type(await execute(resolve_plan(draft)), Draft)
    assert_type(await execute(Operation("all", list[Draft], sub_operations=[draft])), list[Draft])
    assert_type(await execute(Operation("each", Draft, agent=writer, for_each=int)), list[Draft])
    assert_type(await execute(Operation("count", int, function=count)), int)
    assert_type(await execute(Operation("count", function=count)), int)
    assert_type(await execute(Operation("later", function=later)), Draft)
    debate = DebateProtocol(DebateConfig(debater_a=writer, debater_b=AgentConfig("critic")))
    assert_type(await execute(Operation("debated", str, collaboration=debate)), str)


async def items(writer: AgentConfig, failed: list[Item[int, Draft]]) -> None:
    each = Operation(
        "each", Draft, agent=writer, for_each=int, on_error="collect", max_failures=0.1
    )
    assert_type(await execute(each), list[Draft])
    whole = Operation("whole", list[Item[int, Draft]], sub_operations=[each])
    assert_type((await execute(whole))[0].output, Draft | None)
    assert_type(failed[0].input, int)
    assert_type(failed[0].error, ItemError | None)


async def agents(agent: Agent) -> None:
    assert_type((await agent.run("Write.", output_type=Draft)).output, Draft)
    assert_type(agent.run_sync("Write.", output_type=Draft).output, Draft)
    assert_type((await agent.run("Write.")).text, str)
