import asyncio
import uuid

import pytest
from pydantic import BaseModel, Field
from stage import AGENT, Blocks, Brief, Draft, Score, Tools, call, flow, step, tool_results, using

from crewmaster import (
    AgentConfig,
    CollaborationResult,
    DriverError,
    ExecutionConfig,
    Operation,
    RunChangedError,
    ToolContext,
    ToolSchema,
    execute,
    run,
    tool,
)
from crewmaster.testing import ScriptedDriver

DOWN = DriverError("The model is down.")


class Longest:
    """A protocol of two blind rounds."""

    participants = (AGENT, AgentConfig("rival"))

    async def run(self, context):
        for key in ("one", "two"):
            asks = (context.ask(a, key, context.produces, key=key) for a in self.participants)
            drafts = await asyncio.gather(*asks)
        return CollaborationResult(max(drafts, key=lambda d: len(d.text)), "max_rounds", rounds=2)


async def test_a_failed_run_goes_on_and_pays_for_nothing_twice(durable, run_id):
    paid, counted = [], []

    def count(text: str) -> int:
        counted.append(text)
        return len(text)

    pipeline = flow(
        step("pay", str, tool_scope="own"),
        Operation("count", function=count),
        step("score", Score, consumes=[int]),
        produces=Score,
    )
    driver = ScriptedDriver({str: using(call("pay")), Score: [DOWN, Score(points=5)]})
    tools = Tools(own=[tool(lambda: paid.append(1), name="pay")])
    settings = durable(driver, tools=tools, run_id=run_id)
    assert (await run(pipeline, config=settings)).status == "failed"
    for _ in range(2):
        assert await execute(pipeline, config=settings) == Score(points=5)
    assert (paid, counted, len(driver.requests)) == ([1], ["Done."], 4)


async def test_a_protocol_resumes_inside_its_rounds(durable, run_id):
    driver = ScriptedDriver(
        {"writer": Draft(text="a"), "rival": [Draft(text="bb"), DOWN, Draft(text="ccc")]}
    )
    team = Operation("team", Draft, task="Write.", collaboration=Longest())
    settings = durable(driver, run_id=run_id)
    assert (await run(team, config=settings)).status == "failed"
    result = await run(team, config=settings)
    outcome = result.collaborations["team"]
    assert result.output == outcome.output == Draft(text="ccc")
    assert [each.key for each in outcome.transcript] == ["one", "one", "two", "two"]
    assert sum(":one#" in request.path for request in driver.requests) == 2


async def test_a_resumed_run_keeps_its_own_inputs_and_blocks(durable, run_id):
    blocks = Blocks({"task.j2": "Old {{ deps.brief.topic }} {{ cfg.tone }}"})
    say = Operation("say", str, agent=AGENT, task_blocks="blocks://task", consumes=[Brief])
    driver = ScriptedDriver([DOWN, "ok"])
    settings = durable(driver, blocks=blocks, run_id=run_id, cfg={"tone": "calm"})
    await run(say, inputs=[Brief(topic="tea")], config=settings)
    blocks.files["task.j2"] = "New"
    await execute(say, inputs=[Brief(topic="gin")], config=settings.replace(cfg={"tone": "loud"}))
    assert driver.requests[-1].instructions == "Old tea calm"


async def test_a_changed_operation_is_named(durable, run_id):
    class Wider(BaseModel):
        text: str
        notes: str

    settings = durable(ScriptedDriver([DOWN]), run_id=run_id)
    await run(flow(step("draft"), step("gone", str, consumes=[Draft])), config=settings)
    with pytest.raises(RunChangedError, match=r"gone was removed.*draft has changed in its output"):
        await run(flow(step("draft", Wider)), config=settings)


@pytest.mark.parametrize(
    ("idempotent", "answer", "attempts", "seen"),
    [(True, None, 2, "paid"), (False, True, 2, "paid"), (False, {"result": "ok"}, 1, "ok")],
)
async def test_a_tool_that_never_finished(durable, run_id, idempotent, answer, attempts, seen):
    keys, began = [], asyncio.Event()

    async def pay(context: ToolContext) -> str:
        keys.append(context.idempotency_key)
        if not began.is_set():
            began.set()
            await asyncio.Event().wait()
        return "paid"

    work, driver = step("work", str, tool_scope="own"), ScriptedDriver(using(call("pay")))
    settings = durable(driver, tools=Tools(own=[tool(pay, idempotent=idempotent)]), run_id=run_id)
    first = asyncio.create_task(run(work, config=settings))
    await began.wait()
    first.cancel()
    await asyncio.wait([first])
    result = await run(work, config=settings)
    if answer is not None:
        (doubt,) = result.interrupts
        assert (doubt.kind, len(keys)) == ("unfinished", 1)
        result = await run(work, config=settings.replace(answers={doubt.id: answer}))
    assert (result.output, tool_results(driver.requests[-1])) == ("Done.", [seen])
    assert keys == keys[:1] * attempts


async def test_the_journal_tells_how_each_operation_ended(durable, run_id):
    inner = flow(step("draft"), name="inner", produces=Draft)
    pipeline = flow(
        inner, step("skip", str, when=lambda: False), step("bad", int, consumes=[Draft])
    )
    driver = ScriptedDriver({Draft: Draft(text="x"), int: DOWN})
    settings = durable(driver, run_id=run_id, keep_going=True)
    await run(pipeline, config=settings)
    records = {r.path: r for r in await settings.journal.records(run_id) if r.kind == "operation"}
    assert {path: record.status for path, record in records.items()} == {
        "flow": "failed",
        "flow/inner": "done",
        "flow/inner/draft": "done",
        "flow/skip": "skipped",
        "flow/bad": "failed",
    }
    outer, own = records["flow/inner"], records["flow/inner/draft"]
    assert outer.started <= own.started <= own.ended <= outer.ended
    assert (await settings.journal.get_run(run_id)).status == "failed"


class Tolerant:
    """Whoever answers the first round is told so in the second."""

    participants = (AGENT, AgentConfig("rival"))

    async def run(self, context):
        asks = (context.ask(agent, "One.", str, key="one") for agent in self.participants)
        said = [
            each
            for each in await asyncio.gather(*asks, return_exceptions=True)
            if each in ("a", "b")
        ]
        return CollaborationResult(await context.ask(AGENT, "".join(said), str, key="two"), "done")


async def test_a_failure_that_later_answers_rest_on_stands(durable, run_id):
    second = [call("pay"), lambda request: request.instructions]
    driver = ScriptedDriver({"writer": ["a", *second], "rival": [DOWN, "b"]})
    tools = Tools(own=[tool(lambda: 1, name="pay", needs_approval=True)])
    team = Operation("team", str, task="Go.", collaboration=Tolerant(), tool_scope="own")
    settings = durable(driver, run_id=run_id, tools=tools)
    (approval,) = (await run(team, config=settings)).interrupts
    assert await execute(team, config=settings.replace(answers={approval.id: True})) == "Go.\n\na"


async def test_a_failure_that_nothing_rests_on_is_tried_again(durable, run_id):
    async def careful() -> list[str]:
        result = await run(step("each", str, for_each=int), inputs=[[1, 2, 3]])
        if result.errors:
            raise RuntimeError("The inner run failed.")
        return result.output

    work = Operation("careful", function=careful)
    failed = await run(
        work, config=durable(ScriptedDriver({str: DOWN}), run_id=run_id, keep_going=True)
    )
    assert failed.status == "failed"
    assert (
        await execute(work, config=durable(ScriptedDriver({str: "ok"}), run_id=run_id))
        == ["ok"] * 3
    )


async def test_a_new_answer_gets_a_new_verdict(durable, run_id):
    checked = step("a", str, checks=[lambda text: text == "good"])
    settings = durable(ScriptedDriver(["bad"] * 3 + ["good"]), run_id=run_id)
    assert (await run(checked, config=settings)).status == "failed"
    assert await execute(checked, config=settings) == "good"


async def test_a_function_whose_result_failed_a_check_can_be_fixed(durable, run_id):
    def giving(number):
        return Operation("f", int, function=lambda: number, checks=[lambda result: result > 0])

    assert (await run(giving(-1), config=durable(None, run_id=run_id))).status == "failed"
    assert await execute(giving(1), config=durable(None, run_id=run_id)) == 1


async def test_a_default_that_is_made_anew_each_time_is_kept(durable, run_id):
    class Ticket(BaseModel):
        id: uuid.UUID = Field(default_factory=uuid.uuid4)

    pipeline = flow(
        step("open", Ticket, checks=[lambda ticket: True]), step("note", str, consumes=[Ticket])
    )
    driver = ScriptedDriver({Ticket: "{}", str: "noted"})
    first = await execute(pipeline, config=durable(driver, run_id=run_id))
    assert await execute(pipeline, config=durable(driver, run_id=run_id)) == first
    assert await execute(pipeline, config=durable(driver, reuse=True)) == first
    assert len(driver.requests) == 2


async def test_inner_runs_that_differ_only_in_cfg_keep_their_own_answers(durable, run_id):
    names = ["x", "y"]

    async def each() -> dict[str, str]:
        inner = step("inner", str, "{{ cfg.who }}")
        said = {
            who: await execute(inner, config=ExecutionConfig(cfg={"who": who})) for who in names
        }
        if names == ["x", "y"]:
            names.reverse()
            raise RuntimeError("Not yet.")
        return said

    driver = ScriptedDriver(lambda request: request.instructions)
    work, settings = Operation("each", function=each), durable(driver, run_id=run_id)
    await run(work, config=settings)
    assert (await execute(work, config=settings), len(driver.requests)) == ({"x": "x", "y": "y"}, 2)


async def test_a_result_of_a_subclass_comes_back_as_that_subclass(durable, run_id):
    class Longer(Draft):
        more: str

    work = Operation("f", Draft, function=lambda: Longer(text="a", more="b"))
    for _ in range(2):
        assert await execute(work, config=durable(None, run_id=run_id)) == Longer(
            text="a", more="b"
        )


async def test_a_reply_whose_tools_ran_is_never_withdrawn(durable, run_id):
    paid = []
    submit = ToolSchema("submit", "Submit.", Draft.model_json_schema())
    tools = Tools(own=[submit, tool(lambda: paid.append(1), name="pay")])
    driver = ScriptedDriver([[call("submit"), call("pay")], "invalid", call("submit", text="ok")])
    work, settings = step("a", tool_scope="own"), durable(driver, tools=tools, run_id=run_id)
    await run(work, config=settings.replace(max_reasks=0, max_model_rounds=2))
    assert (await execute(work, config=settings), paid) == (Draft(text="ok"), [1])
