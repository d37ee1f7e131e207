from stage import Draft, Score, flow, step

from crewmaster import ExecutionConfig, Operation, execute, resolve_plan, tool
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.runner.preview import forecast, render_requests
from crewmaster.testing import ScriptedDriver


def pipeline(task):
    return flow(
        step("draft", task=task),
        step("score", Score, consumes=[Draft]),
        step("tag", str),
        step("never", bool, when=lambda: False),
        Operation("count", int, function=lambda: 1),
    )


async def test_a_forecast_says_what_would_run_and_why_and_does_none_of_it():
    driver = ScriptedDriver({Draft: Draft(text="x"), Score: Score(points=1), str: "t"})
    config = ExecutionConfig(runtime=driver, journal=MemoryJournal())
    await execute(pipeline("Old."), config=config)
    found = {
        each.path: each for each in await forecast(resolve_plan(pipeline("New."), config=config))
    }
    assert {path.removeprefix("flow/"): each.action for path, each in found.items()} == {
        "draft": "run",
        "score": "depends",
        "tag": "reuse",
        "never": "skip",
        "count": "run",
    }
    assert found["flow/draft"].reason == "its prompt changed"
    assert (len(driver.requests), len(await config.journal.runs())) == (3, 1)


async def test_what_is_never_reused_is_forecast_to_run_even_behind_a_change():
    def file(draft: Draft) -> int:
        return 1

    class Mail:
        def scopes(self):
            return ["mail"]

        async def list_tools(self, scope):
            return [tool(lambda: "sent", name="send")]

        async def search_tools(self, text, scopes, k):
            return []

    later = [
        step("send", str, consumes=[Draft], tool_scope="mail"),
        Operation("file", function=file),
        step("fresh", str, consumes=[Draft], reusable=False),
        step("forced", str, consumes=[Draft]),
        step("vouched", str, consumes=[Draft], tool_scope="mail", reusable=True),
    ]
    config = ExecutionConfig(
        runtime=ScriptedDriver([]), journal=MemoryJournal(), tools=Mail(), force=["forced"]
    )
    found = await forecast(resolve_plan(flow(step("draft"), *later), config=config))
    assert [each.action for each in found[1:]] == ["run", "run", "run", "run", "depends"]
    assert found[1].reason == "its tool send may have side effects"


async def test_a_rendered_request_is_the_one_that_is_sent():
    driver = ScriptedDriver({Draft: Draft(text="x"), Score: Score(points=1), str: "t"})
    plan = resolve_plan(pipeline("Write."), default_runtime=driver)
    node = plan.node("flow/score")
    shown = await render_requests(plan, node, {node.inputs[0]: Draft(text="x")})
    await execute(plan)
    assert shown["writer"] == next(each for each in driver.requests if "/score@" in each.path)
