from __future__ import annotations

import pytest
from pydantic import BaseModel
from stage import Brief, Draft, Score, flow, step

from crewmaster import (
    All,
    ConfigurationError,
    ContextStore,
    ExecutionConfig,
    Operation,
    PlanBuildError,
    execute,
    execute_stream,
    resolve_plan,
)
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.testing import ScriptedDriver, sample_reply


class Book(BaseModel):
    parts: list[Part]


class Shelf(BaseModel):
    best: Part


class Part(BaseModel):
    title: str


def echo():
    return ScriptedDriver(lambda request: Draft(text=request.instructions.split("\n")[0]))


def by(function, **options):
    return Operation(function.__name__, function=function, **options)


async def test_parameters_of_one_type_go_by_their_producers_names():
    def picked(before: Draft, draft: Draft) -> str:
        return f"{before.text} {draft.text}"

    def named(edit: Draft, draft: Draft) -> str:
        return f"{edit.text} {draft.text}"

    draft, edit = step("draft", task="d"), step("edit", task="e", consumes=[Draft])
    result = await execute(
        flow(draft, edit, by(picked, consumes=[draft, edit]), by(named)), None, echo()
    )
    assert result["picked"] == result["named"] == "e d"


def test_one_that_gathers_its_own_type_takes_all_but_those_that_carry_on_from_it():
    merge, polish = step("merge", consumes=[All[Draft]]), step("polish", consumes=[Draft])
    plan = resolve_plan(flow(step("a"), merge, polish, step("b")))
    assert plan.node("flow/merge").depends_on == ("flow/a", "flow/b")


async def test_a_child_that_may_give_none_fills_its_field():
    class Result(BaseModel):
        score: Score
        maybe: Draft | None = None

    pipeline = flow(step("a", Score), step("b", Draft | None), produces=Result)
    assert (await execute(pipeline, None, ScriptedDriver(sample_reply))).maybe is not None


def test_forward_references_are_followed():
    assert resolve_plan(flow(step("part", Part), produces=Shelf)).nodes
    with pytest.raises(PlanBuildError, match="Did you mean 'title'"):
        resolve_plan(step("each", task="{{ deps.item.titel }}", for_each=(Book, "parts")))


def test_a_root_cannot_wait_for_its_own_child():
    child = step("child")
    with pytest.raises(PlanBuildError, match="cannot use 'flow/child'"):
        resolve_plan(flow(child, after=[child]))


@pytest.mark.parametrize("given", [None, Brief(topic="tea")])
async def test_an_optional_input_is_given_as_such_and_resumes(given):
    def show(brief: Brief | None) -> str:
        return repr(brief)

    pipeline = flow(
        by(show), step("draft", task="{{ deps.brief is none }}", consumes=[Brief | None])
    )
    config = ExecutionConfig(runtime=echo(), journal=MemoryJournal(), run_id="r")
    result = await execute(pipeline, inputs={Brief | None: given}, config=config)
    assert result == {"show": repr(given), "draft": Draft(text=str(given is None))}
    assert await execute(pipeline, config=config) == result


async def test_an_inner_plan_is_shown_the_inputs_that_it_inherits():
    async def outer() -> Draft:
        return await execute(step("inner", consumes=[Brief]))

    await execute(by(outer), None, driver := echo(), inputs=[Brief(topic="tea")])
    assert '"topic": "tea"' in driver.requests[0].instructions


async def test_a_streams_reader_cannot_change_a_result():
    async for chunk in execute_stream(step("draft", task="whole"), None, echo()):
        if chunk.kind == "node_complete":
            chunk.artifact.text = "spoilt"
    assert chunk.output.text == "whole"


@pytest.mark.parametrize(
    ("operation", "inputs", "words"),
    [
        (
            flow(step("a", for_each=int), step("b", str, consumes=[Draft])),
            [[1]],
            r"produces list\[Draft\]",
        ),
        (step("a", for_each=Brief), [Brief(topic="x")], "the run has Brief"),
        (step("a", consumes=[dict[str, int]]), [{"a": 1}], r"inputs=\{dict\[str, int\]: value\}"),
        (step("a", for_each=Brief), {list[Brief]: ["x"]}, r"str was given for list\[Brief\]"),
        (step("a", checks=[lambda: True]), (), "must take the output"),
    ],
)
async def test_a_near_miss_is_explained_before_any_call(operation, inputs, words):
    with pytest.raises(ConfigurationError, match=words):
        await execute(operation, None, ScriptedDriver([]), inputs=inputs)


def test_a_check_for_another_model_is_a_plan_problem():
    def rule(score: Score) -> None: ...

    with pytest.raises(PlanBuildError, match="takes Score first, but the output is Draft"):
        resolve_plan(step("a", checks=[rule]))


def is_long(draft: Draft) -> bool:
    return len(draft.text) > 3


def is_short(draft: Draft) -> bool:
    return not is_long(draft)


@pytest.mark.parametrize(
    ("operation", "words"),
    [
        (flow(step("a"), runtime_hints={"seed": 1}), "runtime_hints has no effect"),
        (step("a", consumes=[Brief]), "never sees its Brief"),
        (
            flow(step("a"), step("cut", when=is_long), step("pad", when=is_short)),
            "If they are routes",
        ),
    ],
)
def test_what_is_legal_but_doubtful_gets_a_warning(operation, words):
    (warning,) = resolve_plan(operation, ContextStore().register(Brief, Brief(topic="x"))).warnings
    assert words in warning


async def test_routes_that_refine_one_type_name_where_they_start():
    start = step("start", task="ab")
    routes = [
        step(n, task=n, when=w, consumes=[start]) for n, w in (("cut", is_long), ("pad", is_short))
    ]
    plan = resolve_plan(flow(start, *routes, produces=Draft), default_runtime=echo())
    assert (plan.warnings, await execute(plan)) == ((), Draft(text="pad"))
