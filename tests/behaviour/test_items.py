import asyncio

import pytest
from pydantic import BaseModel
from stage import Draft, Score, Tools, call, flow, step, tool_results

from crewmaster import (
    Budget,
    DriverError,
    ExecutionConfig,
    Item,
    Operation,
    RunChangedError,
    RuntimeResponse,
    TooManyFailuresError,
    execute,
    run,
    tool,
)
from crewmaster.testing import ScriptedDriver

REPLIES = {
    "invalid": "no JSON",
    "refused": RuntimeResponse(stop_reason="refusal"),
    "long": DriverError("Too long.", status=400, reason="prompt_too_long"),
    "filtered": DriverError("Filtered.", status=400, reason="filtered"),
    "key": DriverError("Wrong key.", status=401),
    "negative": Score(points=-1),
}


def grader():
    return ScriptedDriver(lambda r: REPLIES.get(r.instructions, Score(points=len(r.instructions))))


def grading(**options):
    checks = [lambda score: score.points >= 0]
    options = {"for_each": str, "on_error": "collect", "checks": checks, **options}
    return step("grade", Score, "{{ deps.item }}", **options)


def asked(driver):
    return sorted({request.instructions for request in driver.requests})


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        ("invalid", "output_validation"),
        ("refused", "model_refusal"),
        ("long", "prompt_too_long"),
        ("filtered", "input_rejected"),
        ("negative", "output_validation"),
    ],
)
async def test_an_items_own_fault_is_collected(config, bad, code):
    result = await run(grading(), inputs=[["a", bad, "ccc"]], config=config(grader()))
    assert (result.status, result.errors) == ("completed", [])
    assert result.output == [Score(points=1), Score(points=3)]
    first, failed, _ = result.items["grade"]
    assert (first.input, first.output, first.error, first.status) == (
        "a",
        Score(points=1),
        None,
        "done",
    )
    assert (failed.input, failed.output, failed.error.code, failed.status) == (
        bad,
        None,
        code,
        "failed",
    )


async def test_consumers_choose_between_results_and_items(config):
    def total(scores: list[Score]) -> int:
        return sum(each.points for each in scores)

    def statuses(items: list[Item[str, Score]]) -> list[bool]:
        return [each.status == "done" for each in items]

    class Report(BaseModel):
        rows: list[Item[str, Score]]
        total: int
        passed: list[bool]

    summed, listed = Operation("total", function=total), Operation("passed", function=statuses)
    pipeline = flow(grading(), summed, listed, produces=Report)
    report = await execute(pipeline, inputs=[["aa", "long"]], config=config(grader()))
    assert (report.total, report.passed) == (2, [True, False])
    assert [(each.output, each.error and each.error.code) for each in report.rows] == [
        (Score(points=2), None),
        (None, "prompt_too_long"),
    ]


async def test_a_failure_inside_a_composite_fails_that_item_alone(config):
    def invert(number: int) -> float:
        return 1 / number

    parts = Operation("invert", function=invert), step("say", str, consumes=[float])
    each = flow(*parts, produces=str, for_each=int, on_error="collect")
    result = await run(each, inputs=[[1, 0, 2]], config=config(ScriptedDriver({str: "ok"})))
    assert (result.output, result.usage.calls) == (["ok", "ok"], 2)
    assert "ZeroDivisionError" in result.items["flow"][1].error.message


@pytest.mark.parametrize("options", [{}, {"on_error": "fail"}])
@pytest.mark.parametrize("keep_going", [False, True])
async def test_a_jobs_fault_stops_the_list(config, options, keep_going):
    driver = grader()
    settings = config(driver, max_concurrency=2, keep_going=keep_going)
    result = await run(grading(**options), inputs=[["key"] * 300], config=settings)
    assert (result.status, result.errors[0].code) == ("failed", "model_call")
    assert len(driver.requests) <= 2


async def test_a_jobs_fault_inside_a_function_is_not_collected(config):
    async def wrapped(text: str) -> Score:
        return await execute(step("inner", Score, text))

    each = Operation("each", function=wrapped, for_each=str, on_error="collect")
    result = await run(each, inputs=[["a", "key", "b"]], config=config(grader(), max_concurrency=1))
    assert [each.status for each in result.items["each"]] == ["done", "pending", "pending"]
    assert result.status == "failed"


async def test_a_resume_does_what_is_left_and_asks_for_no_failed_item(durable, run_id):
    driver, rows = grader(), [["invalid", "long", "a", "bb"]]
    settings = durable(driver, run_id=run_id, max_concurrency=1)
    stopped = await run(grading(), inputs=rows, config=settings.replace(budget=Budget(calls=4)))
    assert [each.status for each in stopped.items["grade"]] == [
        "failed",
        "failed",
        "done",
        "pending",
    ]
    driver.requests.clear()
    result = await run(grading(), config=settings)
    assert (asked(driver), len(result.output)) == (["bb"], 2)
    assert result.items["grade"][:3] == stopped.items["grade"][:3]


@pytest.mark.parametrize("wrap", [False, True])
async def test_failed_items_are_asked_again_when_the_user_says_so(durable, run_id, wrap):
    work = grading()
    if wrap:
        work = flow(
            grading(for_each=None, on_error="fail"),
            produces=Score,
            for_each=str,
            on_error="collect",
        )
    await run(work, inputs=[["invalid", "a", "long"]], config=durable(grader(), run_id=run_id))
    driver = ScriptedDriver({Score: Score(points=7)})
    for retry_failed in (True, False):
        scores = await execute(
            work, config=durable(driver, run_id=run_id, retry_failed=retry_failed)
        )
        assert [each.points for each in scores] == [7, 1, 7]
    assert len(driver.requests) == 2


async def test_a_retry_is_refused_once_the_list_has_been_used(durable, run_id):
    def count(scores: list[Score]) -> int:
        return len(scores)

    pipeline = flow(grading(), Operation("count", function=count), produces=int)
    settings = durable(grader(), run_id=run_id)
    assert await execute(pipeline, inputs=[["a", "long"]], config=settings) == 1
    with pytest.raises(RunChangedError, match="new run with reuse=True"):
        await run(pipeline, config=settings.replace(retry_failed=True))


@pytest.mark.parametrize(("most", "passes"), [(2, True), (1, False), (0.5, True), (0.49, False)])
async def test_max_failures_is_a_count_or_a_share(config, most, passes):
    rows = [["long", "a", "long", "b"]]
    result = await run(grading(max_failures=most), inputs=rows, config=config(grader()))
    assert [type(each) for each in result.errors] == ([] if passes else [TooManyFailuresError])


async def test_an_item_that_pauses_holds_up_no_other(durable, run_id):
    def model(request):
        return call("pay") if request.instructions == "big" and not tool_results(request) else "ok"

    work = step("each", str, "{{ deps.item }}", for_each=str, on_error="collect", tool_scope="own")
    tools = Tools(own=[tool(lambda: 1, name="pay", needs_approval=True)])
    settings = durable(ScriptedDriver(model), run_id=run_id, tools=tools, max_concurrency=1)
    result = await run(work, inputs=[["big", "small"]], config=settings)
    assert [each.status for each in result.items["each"]] == ["paused", "done"]
    answers = {result.interrupts[0].id: True}
    assert await execute(work, config=settings.replace(answers=answers)) == ["ok", "ok"]


class Row(BaseModel):
    id: int
    text: str


def rows(*texts):
    return {list[Row]: [Row(id=number, text=text) for number, text in enumerate(texts)]}


ONE_ROW = flow(step("other"), step("grade", Score, "{{ deps.row.text }}", consumes=[Row]))


async def test_a_table_is_reused_by_what_is_sent_failures_included(durable):
    driver = grader()
    settings = durable(driver, per_row="grade", reuse=True, max_concurrency=1, max_reasks=0)
    await execute(ONE_ROW, inputs=rows("a", "invalid", "a"), config=settings)
    result = await run(ONE_ROW, inputs=rows("bb", "invalid", "a"), config=settings)
    assert [each.instructions for each in driver.requests] == ["a", "invalid", "bb"]
    assert [each.status for each in result.items["grade"]] == ["done", "failed", "done"]
    assert (result.reused["grade[0]"], result.reused["grade[2]"]) == (False, True)
    await run(ONE_ROW, inputs=rows("invalid", "a"), config=settings.replace(retry_failed=True))
    assert len(driver.requests) == 4


async def test_equal_rows_in_flight_together_are_asked_once():
    async def slow(request):
        await asyncio.sleep(0)
        return Draft(text="x")

    driver, work = ScriptedDriver(slow), step("say", task="{{ deps.row.text }}", consumes=[Row])
    settings = ExecutionConfig(
        runtime=driver, journal="memory", scope="equal", per_row="say", reuse=True
    )
    pages = [execute(work, inputs=rows(*"aabb"), config=settings) for _ in range(2)]
    assert await asyncio.gather(*pages) == [[Draft(text="x")] * 4] * 2
    assert len(driver.requests) == 2
