"""Whatever order effects finish in, a run has the same paths and asks the same questions."""

import asyncio
import random
import zlib

import pytest
from stage import AGENT, Chapter, Draft, Outline, Score, Tools, call, flow, step, tool_results

from crewmaster import (
    AgentConfig,
    All,
    CollaborationResult,
    ExecutionConfig,
    Operation,
    RuntimeResponse,
    ToolContext,
    execute,
    run,
    tool,
)
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.testing import ScriptedDriver


class Turnstile:
    """Holds effects until the run stands still, then lets a random one through."""

    def __init__(self, seed):
        self._random, self._waiting, self.order = random.Random(seed), {}, []

    async def wait(self, path):
        self._waiting[path] = asyncio.Event()
        await self._waiting[path].wait()

    async def operate(self):
        while True:
            for _ in range(30):
                await asyncio.sleep(0)
            if self._waiting:
                self.order.append(self._random.choice(sorted(self._waiting)))
                self._waiting.pop(self.order[-1]).set()


class Relay:
    participants = (AGENT, AgentConfig("rival"))

    async def run(self, context):
        drafts = []
        for key in ("one", "two"):
            asks = (
                context.ask(a, repr(drafts), context.produces, key=key) for a in self.participants
            )
            drafts = await asyncio.gather(*asks)
        return CollaborationResult(drafts[0], "max_rounds")


async def play(seed, recorded=None):
    """Runs a pipeline with every kind of effect. Given records, its model only repeats them."""
    turnstile = Turnstile(seed)

    async def model(request):
        await turnstile.wait(request.path)
        if recorded is not None:
            return RuntimeResponse(**recorded[request.path])
        mark = zlib.crc32(repr(request.messages).encode())
        if request.tools and not tool_results(request):
            return [call("look", word="a"), call("look", word="b")]
        if request.output_schema is Outline:
            return Outline(chapters=[Chapter(title=title) for title in "xyx"])
        return Score(points=mark) if request.output_schema is Score else Draft(text=str(mark))

    async def look(word: str, context: ToolContext) -> str:
        await turnstile.wait(context.path)
        return word.upper()

    async def judge(drafts: list[Draft]) -> int:
        inner = step("inner", Score, consumes=[Draft])
        scores = await asyncio.gather(*(execute(inner, inputs=[each]) for each in drafts))
        return sum(score.points for score in scores)

    pipeline = flow(
        step("outline", Outline),
        step("write", for_each=(Outline, "chapters"), tool_scope="own"),
        Operation("team", Score, task="Agree.", collaboration=Relay()),
        step("solo", Score),
        Operation("judge", function=judge),
        step("sum", consumes=[All[Score], int]),
        produces=Draft,
    )
    driver, journal = ScriptedDriver(model), MemoryJournal()
    tools = Tools(own=[tool(look)])
    config = ExecutionConfig(runtime=driver, tools=tools, journal=journal, run_id="run")
    operator = asyncio.create_task(turnstile.operate())
    result = await run(pipeline, config=config)
    operator.cancel()
    assert result.status == "completed"
    requests = {each.path: each.messages for each in driver.requests}
    return result.output, requests, await journal.records("run"), turnstile.order


@pytest.mark.parametrize("seed", range(1, 13))
async def test_recorded_effects_replay_alike_in_any_order(seed):
    output, requests, records, order = await play(0)
    replies = {each.path: each.data["value"] for each in records if each.kind == "model"}
    output_now, requests_now, records_now, order_now = await play(seed, replies)
    assert order_now != order
    assert (output_now, requests_now) == (output, requests)
    assert {(r.kind, r.path, r.key) for r in records_now} == {
        (r.kind, r.path, r.key) for r in records
    }
