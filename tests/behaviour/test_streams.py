import asyncio
import json
from itertools import groupby

import pytest
from stage import Draft, Outline, Score, Tools, call, flow, step, using

from crewmaster import (
    DriverError,
    ModelCallError,
    RunPaused,
    RuntimeResponse,
    RuntimeStreamChunk,
    execute_stream,
    tool,
)
from crewmaster.testing import ScriptedDriver


def kinds(chunks):
    return [kind for kind, _ in groupby(chunk.kind for chunk in chunks)]


async def chunks_of(operation, settings):
    return [chunk async for chunk in execute_stream(operation, config=settings)]


async def test_a_node_streams_in_order_and_ends_with_one_final(config):
    first = RuntimeResponse(text="Looking.", tool_calls=[call("look")])
    driver = ScriptedDriver([first, Draft(text="seen")])
    tools = Tools(own=[tool(lambda: "sun", name="look")])
    chunks = await chunks_of(step("work", tool_scope="own"), config(driver, tools=tools))
    order = ["text_delta", "tool_call", "tool_result", "text_delta", "node_complete", "final"]
    assert kinds(chunks) == order
    assert chunks[-2].artifact == chunks[-1].output == Draft(text="seen")
    assert json.loads(chunks[-1].model_dump_json())["output"] == {"text": "seen"}


async def test_retry_comes_whenever_text_is_void(config):
    class Flaky(ScriptedDriver):
        async def astream(self, request):
            if not self.requests:
                self.requests.append(request)
                yield RuntimeStreamChunk("text_delta", content="lost")
                raise DriverError("Reset.", retryable=True)
            async for chunk in super().astream(request):
                yield chunk

    chunks = await chunks_of(step("work", Score), config(Flaky(["no JSON", Score(points=1)])))
    assert kinds(chunks)[:5] == ["text_delta", "retry", "text_delta", "retry", "text_delta"]


async def test_detail_brings_starts_and_partial_output(config):
    outline = {"chapters": [{"title": f"Chapter number {n}"} for n in range(4)]}
    settings = config(ScriptedDriver([outline]), stream_detail=True)
    chunks = await chunks_of(step("outline", Outline), settings)
    assert chunks[0].kind == "node_start"
    partials = [json.loads(c.model_dump_json())["output"] for c in chunks if c.kind == "partial"]
    assert len(partials) > 2
    assert partials[-1] == outline


async def test_a_skipped_operation_says_so(config):
    pipeline = flow(step("draft", when=lambda: False), step("score", Score, consumes=[Draft]))
    chunks = await chunks_of(pipeline, config(ScriptedDriver([])))
    assert {c.node_name: c.status for c in chunks[:-1]} == {"draft": "skipped", "score": "skipped"}


async def test_a_failure_raises_as_execute_would(config):
    with pytest.raises(ModelCallError, match="Denied"):
        await chunks_of(step("work"), config(ScriptedDriver([DriverError("Denied.")])))


async def test_a_pause_yields_its_interrupts_and_raises(durable):
    tools = Tools(own=[tool(lambda: "paid", name="pay", needs_approval=True)])
    settings = durable(ScriptedDriver(using(call("pay"))), tools=tools)
    stream = execute_stream(step("work", str, tool_scope="own"), config=settings)
    assert [(await anext(stream)).kind for _ in range(2)] == ["tool_call", "interrupt"]
    with pytest.raises(RunPaused):
        await anext(stream)


async def test_leaving_early_stops_the_call(config):
    stopped = asyncio.Event()

    class Endless(ScriptedDriver):
        async def astream(self, request):
            try:
                while True:
                    yield RuntimeStreamChunk("text_delta", content="more")
                    await asyncio.sleep(0)
            finally:
                stopped.set()

    stream = execute_stream(step("work", str), config=config(Endless([])))
    assert (await anext(stream)).content.startswith("more")
    await stream.aclose()
    assert stopped.is_set()
