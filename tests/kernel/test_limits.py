"""Each limit, just under it and past it."""

import pytest
from stage import Draft, flow, step

from crewmaster import (
    BlockError,
    ExecutionConfig,
    LimitExceededError,
    Operation,
    PlanBuildError,
    PromptBlock,
    RuntimeResponse,
    execute,
    execute_stream,
    resolve_plan,
)
from crewmaster.testing import ScriptedDriver

MIB = 2**20


def test_a_block():
    assert len(PromptBlock.parse("blocks://a", "x" * MIB).content) == MIB
    with pytest.raises(BlockError, match="1 MiB"):
        PromptBlock.parse("blocks://a", "x" * (MIB + 1))


def test_yaml_aliases():
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 12)]
    with pytest.raises(BlockError, match="alias"):
        PromptBlock.parse("blocks://a", "\n".join(["---", "l0: &l0 x", *levels, "---", "Body"]))


async def test_a_rendered_prompt_just_under():
    driver = ScriptedDriver(["ok"])
    await execute(
        step("a", str, "{{ deps.str }}", consumes=[str]), None, driver, inputs=["x" * 16 * MIB]
    )
    assert len(driver.requests[0].instructions) == 16 * MIB


@pytest.mark.parametrize(
    "text",
    [
        "{{ 'x' * 10**12 }}",
        "{% for _ in range(99999) %}" * 2 + "{{ 'x' * 999 }}" + "{% endfor %}" * 2,
    ],
)
async def test_a_rendered_prompt_far_over(text):
    with pytest.raises(LimitExceededError, match="16 MiB"):
        await execute(step("a", str, text), None, ScriptedDriver(["ok"]))


async def test_a_reply():
    assert len(await execute(step("a", str), None, ScriptedDriver(["x" * 32 * MIB]))) == 32 * MIB
    with pytest.raises(LimitExceededError, match="32 MiB"):
        await execute(step("a", str), None, ScriptedDriver(["x" * (32 * MIB + 1)]))


def nested(levels):
    operation = step("leaf")
    for _ in range(levels):
        operation = flow(operation, produces=Draft)
    return operation


async def test_levels():
    driver, config = ScriptedDriver([Draft(text="deep")]), ExecutionConfig(journal="memory")
    assert await execute(nested(200), None, driver, config=config) == Draft(text="deep")
    with pytest.raises(PlanBuildError, match="200 levels"):
        resolve_plan(nested(5000))


def test_operations_are_counted_before_they_are_laid_out():
    operation = step("leaf")
    for _ in range(30):  # a billion leaves
        operation = flow(operation.replace(name="a"), operation.replace(name="b"))
    with pytest.raises(PlanBuildError, match="100,000 operations"):
        resolve_plan(operation)


async def test_a_long_chain_needs_no_recursion():
    async def more(count: int) -> int:
        return count + 1

    chain = flow(*(Operation(f"s{n}", function=more) for n in range(3000)), produces=int)
    assert await execute(chain, inputs=[0]) == 3000


async def test_a_slow_consumer_holds_the_run_back():
    sent = 0

    class Counting(ScriptedDriver):
        async def astream(self, request):
            nonlocal sent
            async for chunk in super().astream(request):
                sent += 1
                yield chunk

    read = 0
    async for _ in execute_stream(
        step("a", str), None, Counting([RuntimeResponse(text="x" * 99999)])
    ):
        read += 1
        assert sent - read < 200
    assert read > 6000
