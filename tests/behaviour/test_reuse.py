import itertools

import pytest
from stage import AGENT, Blocks, Draft, Score, Tools, flow, step

from crewmaster import Operation, ToolContext, execute, tool
from crewmaster.testing import ScriptedDriver


def prompted(name, produces, **options):
    return Operation(name, produces, agent=AGENT, task_blocks=f"blocks://{name}", **options)


CHAIN = flow(prompted("draft", Draft), prompted("score", Score, consumes=[Draft]), step("tag", str))


@pytest.fixture
def rebuild(durable):
    """Runs an operation with reuse, and returns the names of those that asked the model."""
    blocks = Blocks({"draft.j2": "same: one", "score.j2": "Score it."})
    driver = ScriptedDriver(
        {Draft: lambda r: Draft(text=r.instructions.split(":")[0]), Score: {"points": 1}, str: "t"}
    )

    async def again(operation=CHAIN, edits=(), inputs=(), **settings):
        blocks.files.update(edits)
        driver.requests.clear()
        settings = durable(driver, blocks=blocks, **{"reuse": True, **settings})
        await execute(operation, inputs=inputs, config=settings)
        return sorted(r.path.partition("@")[0].rpartition("/")[2] for r in driver.requests)

    return again


async def test_only_what_really_changed_runs_again(rebuild):
    assert await rebuild() == ["draft", "score", "tag"]
    assert await rebuild() == []
    assert await rebuild(edits={"draft.j2": "same: two"}) == ["draft"]
    assert await rebuild(edits={"draft.j2": "other: two"}) == ["draft", "score"]
    assert await rebuild(force="score") == ["score"]


@pytest.mark.parametrize(
    "change", [{"reuse": False}, {"runtime_hints": {"seed": 1}}, {"scope": "another tenant"}]
)
async def test_what_an_answer_rests_on_is_compared(rebuild, change):
    await rebuild()
    assert await rebuild(**change) == ["draft", "score", "tag"]


async def test_side_effects_are_not_reused_unless_marked(rebuild):
    tools = Tools(
        pay=[tool(lambda: 1, name="pay")], see=[tool(lambda: 1, name="s", idempotent=True)]
    )
    pipeline = flow(
        step("pays", str, tool_scope="pay"),
        step("marked", str, tool_scope="pay", reusable=True),
        step("sees", str, tool_scope="see"),
        step("never", str, reusable=False),
    )
    await rebuild(pipeline, tools=tools)
    assert await rebuild(pipeline, tools=tools) == ["never", "pays"]


@pytest.mark.parametrize(("reusable", "calls"), [(None, 2), (True, 1)])
async def test_a_function_is_reused_only_if_marked(rebuild, reusable, calls):
    made = []
    work = Operation("work", int, function=lambda: made.append(1) or 1, reusable=reusable)
    await rebuild(work)
    await rebuild(work)
    assert len(made) == calls


async def test_checks_run_again_on_a_reused_result(rebuild):
    verdicts = iter([True, False, True])
    checked = step("tag", str, checks=[lambda text: next(verdicts)])
    await rebuild(checked)
    assert await rebuild(checked) == ["tag"]


async def test_equal_items_stay_separate_samples(durable):
    numbers = itertools.count()
    driver = ScriptedDriver(lambda request: next(numbers))
    roll = step("roll", int, for_each=str)
    first = await execute(roll, inputs=[["a", "a"]], config=durable(driver, reuse=True))
    second = await execute(roll, inputs=[["b", "a", "a"]], config=durable(driver, reuse=True))
    assert (sorted(first), second) == ([0, 1], [2, *first])


async def test_a_function_changes_with_the_constants_that_it_closes_over(durable):
    def scaling(factor):
        return Operation("f", int, function=lambda: 10 * factor, reusable=True)

    assert [await execute(scaling(n), config=durable(None, reuse=True)) for n in (1, 2)] == [10, 20]


async def test_an_answer_from_a_tool_that_reads_labels_stays_with_those_labels(rebuild):
    def whoami(context: ToolContext) -> str:
        return context.labels["user"]

    work, tools = step("tag", str, tool_scope="own"), Tools(own=[tool(whoami, idempotent=True)])
    asked = [await rebuild(work, tools=tools, labels={"user": user}) for user in "aab"]
    assert asked == [["tag"], [], ["tag"]]
