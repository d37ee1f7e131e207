import asyncio

import pytest
from pydantic import BaseModel
from stage import AGENT, Blocks, Brief, Draft, Score, Tools, call, flow, step, tool_results, using

from crewmaster import (
    AgentConfig,
    CollaborationResult,
    DriverError,
    Operation,
    RunChangedError,
    ToolContext,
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
