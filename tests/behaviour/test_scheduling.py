import asyncio

import pytest
from pydantic import BaseModel
from stage import Brief, Chapter, Draft, Outline, Score, flow, step

from crewmaster import (
    All,
    DriverError,
    ExecutionError,
    ModelCallError,
    Operation,
    OperationSkippedError,
    RunTimeoutError,
    execute,
    run,
)
from crewmaster.testing import ScriptedDriver


class Review(BaseModel):
    draft: Draft
    score: Score


def echo(request):
    return Draft(text=request.instructions)


async def test_a_composite_is_filled_from_its_children(config):
    review = flow(step("score", Score, consumes=[Draft]), step("draft"), produces=Review)
    driver = ScriptedDriver({Draft: Draft(text="a"), Score: Score(points=3)})
    result = await run(review, config=config(driver))
    assert result.output == Review(draft=Draft(text="a"), score=Score(points=3))
    assert result.artifacts == {
        "draft": Draft(text="a"),
        "score": Score(points=3),
        "flow": result.output,
    }
    assert result.usage.calls == 2


async def test_cognition_is_consumed_but_is_no_artifact(config):
    chain = flow(step("think", kind="cognition"), step("score", Score, consumes=[Draft]))
    driver = ScriptedDriver({Draft: Draft(text="hunch"), Score: Score(points=1)})
    result = await run(chain, config=config(driver))
    assert "think" not in result.artifacts
    assert '"text": "hunch"' in driver.requests[1].instructions


async def test_an_operation_starts_when_its_own_inputs_exist(config):
    second_began = asyncio.Event()

    async def reply(request):
        if "/slow@" in request.path:
            await second_began.wait()
        if "/second@" in request.path:
            second_began.set()
        return Score(points=1) if request.output_schema is Score else "text"

    branches = flow(step("slow", str), step("first", Score), step("second", str, consumes=[Score]))
    assert (await run(branches, config=config(ScriptedDriver(reply)))).status == "completed"


async def test_producers_of_one_type_form_a_chain(config):
    links = [
        step(name, task=f"{name}({{{{ deps.draft.text }}}})", consumes=[Draft]) for name in "ab"
    ]
    chain = flow(step("draft", task="x"), *links, produces=Draft)
    assert await execute(chain, config=config(ScriptedDriver(echo))) == Draft(text="b(a(x))")


async def test_all_gathers_in_declared_order(config):
    def join(drafts: All[Draft]) -> str:
        return "".join(each.text for each in drafts)

    parts = flow(*(step(n, task=n) for n in "cab"), Operation("join", function=join), produces=str)
    assert await execute(parts, config=config(ScriptedDriver(echo))) == "cab"


async def test_a_mapping_of_results_keeps_their_types(config):
    def read(inner):
        return type(inner["draft"]).__name__

    inner = flow(step("draft"), name="inner")
    outer = flow(inner, Operation("read", str, function=read, consumes=[inner]))
    result = await execute(outer, config=config(ScriptedDriver(echo)))
    assert result == {"inner": {"draft": Draft(text="Do draft.")}, "read": "Draft"}


async def test_after_orders_without_passing_data(config):
    first = step("first")
    driver = ScriptedDriver(echo)
    await execute(flow(step("second", after=[first]), first), config=config(driver))
    assert [each.instructions for each in driver.requests] == ["Do first.", "Do second."]


async def test_a_consumer_cannot_change_what_another_sees(config):
    def spoil(draft: Draft) -> int:
        draft.text = "spoilt"
        return 0

    read = step("read", str, "{{ deps.draft.text }}", consumes=[Draft, int])
    driver = ScriptedDriver({Draft: Draft(text="whole"), str: "ok"})
    await execute(
        flow(step("draft"), Operation("spoil", function=spoil), read), config=config(driver)
    )
    assert driver.requests[-1].instructions.startswith("whole")


@pytest.mark.parametrize("titles", ["", "a", "cba", "aaa"])
async def test_for_each_gives_a_list_in_order(config, titles):
    write = step("write", task="{{ deps.item.title }}", for_each=Chapter)
    inputs = {list[Chapter]: [Chapter(title=title) for title in titles]}
    driver = ScriptedDriver(echo)
    drafts = await execute(write, inputs=inputs, config=config(driver))
    assert [each.text for each in drafts] == list(titles)
    assert len(driver.requests) == len(titles)


async def test_for_each_repeats_a_composite_over_a_field(config):
    def score(draft: Draft, chapter: Chapter) -> Score:
        return Score(points=len(draft.text + chapter.title))

    chapter = flow(
        step("draft", task="{{ deps.chapter.title }}", consumes=[Chapter]),
        Operation("score", function=score),
        produces=Score,
        name="chapter",
        for_each=(Outline, "chapters"),
    )
    outline = Outline(chapters=[Chapter(title="a"), Chapter(title="bb")])
    book = flow(step("outline", Outline), chapter, produces=list[Score])
    result = await run(book, config=config(ScriptedDriver({Outline: outline, Draft: echo})))
    assert result.output == [Score(points=2), Score(points=4)]
    assert result.artifacts["chapter[1]/draft"] == Draft(text="bb")


async def test_for_each_is_bounded(config):
    at_work, most, full = 0, 0, asyncio.Event()

    async def reply(request):
        nonlocal at_work, most
        at_work += 1
        most = max(most, at_work)
        if at_work == 3:
            full.set()
        await full.wait()
        await asyncio.sleep(0)
        at_work -= 1
        return "ok"

    settings = config(ScriptedDriver(reply), max_concurrency=3)
    await execute(step("each", str, for_each=int), inputs=[list(range(12))], config=settings)
    assert most == 3


async def test_a_skip_spreads_until_someone_takes_none(config):
    def wanted(brief: Brief) -> bool:
        return brief.topic == "yes"

    def tell(score: Score | None) -> str:
        return repr(score)

    pipeline = flow(
        step("draft", when=wanted),
        step("score", Score, consumes=[Draft]),
        Operation("tell", function=tell),
    )
    driver = ScriptedDriver([])
    result = await execute(pipeline, inputs=[Brief(topic="no")], config=config(driver))
    assert (result, driver.requests) == ({"tell": "None"}, [])


@pytest.mark.parametrize(("points", "route"), [(1, "Do low."), (9, "Do high.")])
async def test_when_routes(config, points, route):
    def is_high(score: Score) -> bool:
        return score.points > 5

    def is_low(score: Score) -> bool:
        return not is_high(score)

    routes = flow(step("low", when=is_low), step("high", when=is_high), produces=Draft)
    settings = config(ScriptedDriver(echo))
    assert (await execute(routes, inputs=[Score(points=points)], config=settings)).text == route


async def test_a_skipped_root_has_no_result(config):
    never = step("never", when=lambda: False)
    assert (await run(never, config=config(ScriptedDriver([])))).status == "skipped"
    with pytest.raises(OperationSkippedError):
        await execute(never, config=config(ScriptedDriver([])))


async def test_a_failure_cancels_its_siblings_and_keeps_what_finished(config):
    began, cancelled = asyncio.Event(), asyncio.Event()

    async def hang(request):
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async def fail(request):
        await began.wait()
        return DriverError("Bad request.")

    pipeline = flow(step("draft"), step("bad", str, consumes=[Draft]), step("slow", Score))
    driver = ScriptedDriver({"draft": Draft(text="kept"), "bad": fail, "slow": hang})
    with pytest.raises(ModelCallError, match="Bad request") as caught:
        await execute(pipeline, config=config(driver))
    assert cancelled.is_set()
    assert caught.value.operation == "flow/bad"
    assert caught.value.artifacts == {"draft": Draft(text="kept")}


async def test_keep_going_finishes_independent_branches(config):
    pipeline = flow(step("bad"), step("blocked", str, consumes=[Draft]), step("good", Score))
    driver = ScriptedDriver({"bad": DriverError("No."), "good": Score(points=1)})
    result = await run(pipeline, config=config(driver, keep_going=True))
    assert (result.status, result.artifacts) == ("failed", {"good": Score(points=1)})
    assert [error.operation for error in result.errors] == ["flow/bad"]


async def test_a_function_that_raises_names_its_operation(config):
    def divide() -> float:
        return 1 / 0

    with pytest.raises(ExecutionError, match="flow/divide: ZeroDivisionError"):
        await execute(flow(Operation("divide", function=divide)), config=config(None))


async def test_a_function_must_return_its_declared_type(config):
    with pytest.raises(ExecutionError, match="returned str, which is no valid Score"):
        await execute(Operation("f", Score, function=lambda: "nine"), config=config(None))


async def test_a_composites_checks_judge_its_assembled_result(config):
    pipeline = flow(step("draft"), produces=Draft, checks=[lambda draft: "Too dull."])
    with pytest.raises(ExecutionError, match="Too dull"):
        await execute(pipeline, config=config(ScriptedDriver(echo)))


async def test_cancelling_the_caller_stops_the_call(config):
    began, stopped = asyncio.Event(), asyncio.Event()

    async def hang(request):
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    task = asyncio.create_task(execute(step("slow"), config=config(ScriptedDriver(hang))))
    await began.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert stopped.is_set()


async def test_run_timeout_ends_a_run_that_hangs(config):
    driver = ScriptedDriver(lambda request: asyncio.Event().wait())
    with pytest.raises(RunTimeoutError, match="run_timeout"):
        await execute(step("slow"), config=config(driver, run_timeout=0.05))


async def test_a_function_can_loop_over_operations(config):
    write = step("write", consumes=[int])

    async def until_good() -> Draft:
        attempt = 0
        while (draft := await execute(write, inputs=[attempt])).text != "good":
            attempt += 1
        return draft

    driver = ScriptedDriver([Draft(text="bad"), Draft(text="good")])
    result = await run(Operation("loop", function=until_good), config=config(driver))
    assert (result.output, result.usage.calls) == (Draft(text="good"), 2)
    assert all(each.path.startswith("loop#function/write~") for each in driver.requests)


async def test_overlapping_runs_share_nothing(config):
    async def reply(request):
        await asyncio.sleep(0)
        return request.instructions

    say = step("say", str, "{{ deps.brief.topic }} {{ cfg.n }}", consumes=[Brief])
    driver = ScriptedDriver(reply)
    runs = [
        execute(say, inputs=[Brief(topic=f"t{n}")], config=config(driver, cfg={"n": n}))
        for n in range(8)
    ]
    assert await asyncio.gather(*runs) == [f"t{n} {n}" for n in range(8)]


async def test_awaiting_a_task_that_was_cancelled_fails_the_operation_once(config):
    tries = []

    async def wait() -> int:
        tries.append(task := asyncio.create_task(asyncio.Event().wait()))
        task.cancel()
        return await task

    result = await run(Operation("wait", function=wait), config=config(None))
    assert (result.status, len(tries)) == ("failed", 1)
