import asyncio
import json
from contextlib import suppress

import pytest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from crewmaster import (
    AgentConfig,
    DriverError,
    ExecutionError,
    Operation,
    RuntimeResponse,
    TokenUsage,
    ToolCall,
    ToolError,
    execute,
    tool,
)
from crewmaster.testing import ScriptedDriver

ANA = AgentConfig("ana")
ERROR = 2
PROMPT, ANSWER = "Où est <secret-prompt>?", "secret-answer 日本"


def asking(name="ask", produces=str, **fields):
    return Operation(name=name, produces=produces, agent=ANA, task=PROMPT, **fields)


def ancestry(span):
    return [*ancestry(span.parent), span.name] if span else []


class Tools:
    def __init__(self, function, **changes):
        self.tool = tool(function).model_copy(update=changes)

    def scopes(self):
        return ["all"]

    async def list_tools(self, scope):
        return [self.tool]


def lookup(city: str) -> str:
    """Finds a city."""
    if city == "secret-nowhere":
        raise ToolError(f"There is no {city}.")
    return "secret-result"


def using_a_tool(city="secret-argument"):
    return ScriptedDriver([ToolCall(id="c1", name="lookup", arguments={"city": city}), ANSWER])


class OpenAIDriver(ScriptedDriver):
    endpoint = "https://models.example/v1"


async def test_a_model_call_follows_the_conventions(traced, collector):
    usage = TokenUsage(120, 30, cached_tokens=100, cache_write_tokens=5, reasoning_tokens=10)
    driver = OpenAIDriver([RuntimeResponse(text="hi", token_usage=usage)], model="m1")
    hints = {"temperature": 0, "max_tokens": 50, "stop": "END"}
    await traced(asking(), driver, runtime_hints=hints, run_id="r1", labels={"team": "x"})
    (chat,) = collector.spans("chat")
    assert ancestry(chat) == ["invoke_workflow ask", "operation ask", "invoke_agent ana", "chat m1"]
    assert chat.raw.kind == chat.raw.SPAN_KIND_CLIENT
    assert chat.attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.agent.name": "ana",
        "gen_ai.request.model": "m1",
        "gen_ai.request.temperature": 0.0,
        "gen_ai.request.max_tokens": 50,
        "gen_ai.request.stop_sequences": ["END"],
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 120,
        "gen_ai.usage.output_tokens": 30,
        "gen_ai.usage.cache_read.input_tokens": 100,
        "gen_ai.usage.cache_creation.input_tokens": 5,
        "gen_ai.usage.reasoning.output_tokens": 10,
        "server.address": "models.example",
        "server.port": 443,
        "crewmaster.run.id": "r1",
        "crewmaster.path": "ask@ana#model.0",
        "crewmaster.status": "done",
    }
    assert chat.parent.attributes["gen_ai.provider.name"] == "openai"
    root = collector.spans("invoke_workflow")[0].attributes
    assert (root["crewmaster.label.team"], root["crewmaster.usage.input_tokens"]) == ("x", 120)
    assert "gen_ai.usage.input_tokens" not in root

    tokens = {a["gen_ai.token.type"]: p for a, p in collector.points("gen_ai.client.token.usage")}
    assert {side: point.sum for side, point in tokens.items()} == {"input": 120, "output": 30}
    assert tokens["input"].explicit_bounds[:4] == [1, 4, 16, 64]
    ((about, duration),) = collector.points("gen_ai.client.operation.duration")
    assert (about["gen_ai.request.model"], duration.count) == ("m1", 1)
    assert not any(name.startswith("crewmaster") for name in about)
    assert [a for a, _ in collector.points("crewmaster.run.duration")] == [
        {"crewmaster.name": "ask", "crewmaster.status": "done"}
    ]


async def test_every_gen_ai_name_is_in_the_registry(traced, collector):
    hints = dict.fromkeys(["top_p", "top_k", "seed", "frequency_penalty", "presence_penalty"], 1)
    operation = asking(tool_scope="all", runtime_hints=hints)
    await traced(operation, using_a_tool(), tools=Tools(lookup), otel={"capture_content": True})
    used = {name for span in collector.spans() for name in span.attributes if "gen_ai" in name}
    registry = {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    assert len(used) > 15
    assert used <= registry


async def test_unknown_usage_is_not_zero(traced, collector):
    await traced(asking(), ScriptedDriver([RuntimeResponse(text="hi")]))
    assert "gen_ai.usage.input_tokens" not in collector.spans("chat")[0].attributes
    assert collector.points("gen_ai.client.token.usage") == []


async def test_overlapping_operations_keep_their_own_children(traced, collector):
    everyone = asyncio.Barrier(20)

    async def reply(request):
        await everyone.wait()
        return "hi"

    parts = [asking(f"p{number}") for number in range(20)]
    await traced(Operation("all", None, sub_operations=parts), ScriptedDriver(reply))
    assert len(collector.spans("chat")) == 20
    for chat in collector.spans("chat"):
        part = chat.attributes["crewmaster.path"].removeprefix("all/").partition("@")[0]
        assert ancestry(chat)[1:4] == ["operation all", f"operation {part}", "invoke_agent ana"]
    for span in (span for span in collector.spans() if span.parent):
        assert span.parent.raw.start_time_unix_nano <= span.raw.start_time_unix_nano
        assert span.raw.end_time_unix_nano <= span.parent.raw.end_time_unix_nano


async def test_a_thousand_operations_lose_no_span(traced, collector):
    parts = [asking(f"p{number}") for number in range(1000)]
    whole = Operation("all", None, sub_operations=parts)
    await traced(whole, ScriptedDriver({"ana": "hi"}), otel={"timeout": 60})
    assert len(collector.spans()) == 3002


async def test_a_plan_inside_a_function_nests_under_it(traced, collector):
    async def outer() -> str:
        return await execute(asking())

    await traced(Operation("top", str, function=outer), ScriptedDriver(["hi"]))
    names = ancestry(collector.spans("chat")[0])
    assert [name.split()[0] for name in names[:3]] == ["invoke_workflow", "operation", "function"]
    assert names[3:] == ["operation ask", "invoke_agent ana", "chat scripted"]


async def test_a_skipped_operation_has_a_span(traced, collector):
    parts = [asking("no", when=lambda: False), asking("yes")]
    await traced(Operation("all", None, sub_operations=parts), ScriptedDriver(["hi"]))
    (skipped,) = collector.spans("operation no")
    assert skipped.attributes["crewmaster.status"] == "skipped"
    assert skipped.parent.name == "operation all"


@pytest.mark.parametrize("setting", [None, False, "false"])
async def test_no_content_is_sent_without_opt_in(traced, collector, setting):
    otel, operation = {"capture_content": setting}, asking(tool_scope="all")
    for city in ("secret-argument", "secret-nowhere"):
        await traced(operation, using_a_tool(city), tools=Tools(lookup), otel=otel)
    failed = await traced(asking(produces=int), ScriptedDriver({"ana": ANSWER}), otel=otel)
    assert "secret" in str(failed.errors[0])
    errors = [span.attributes.get("error.type") for span in collector.spans("execute_tool lookup")]
    assert errors == [None, "tool"]
    assert b"secret" not in b"".join(collector.bodies())


async def test_content_is_sent_on_opt_in(traced, collector, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    await traced(asking(tool_scope="all"), using_a_tool(), tools=Tools(lookup))
    (turn,), (call,) = collector.spans("invoke_agent"), collector.spans("execute_tool")
    first, second = collector.spans("chat")
    for span in (turn, first):
        assert json.loads(span.attributes["gen_ai.input.messages"]) == [
            {"role": "user", "parts": [{"type": "text", "content": PROMPT}]}
        ]
    for span in (turn, second):
        (message,) = json.loads(span.attributes["gen_ai.output.messages"])
        assert message["parts"] == [{"type": "text", "content": ANSWER}]
    (asked,) = json.loads(first.attributes["gen_ai.output.messages"])
    assert (asked["parts"][0]["name"], asked["finish_reason"]) == ("lookup", "tool_call")
    assert (call.parent.name, call.attributes["gen_ai.tool.call.id"]) == (turn.name, "c1")
    assert json.loads(call.attributes["gen_ai.tool.call.arguments"]) == {"city": "secret-argument"}
    assert call.attributes["gen_ai.tool.call.result"] == "secret-result"


async def test_a_failure_marks_every_span_above_it(traced, collector):
    await traced(asking(), ScriptedDriver([DriverError("down", retryable=False)]))
    outcomes = [(span.raw.status.code, span.attributes["error.type"]) for span in collector.spans()]
    assert outcomes == [(ERROR, "model_call")] * 4
    ((about, _),) = collector.points("gen_ai.client.operation.duration")
    assert about["error.type"] == "model_call"


async def test_a_span_names_the_fallback_that_answered(traced, collector):
    down = ScriptedDriver([DriverError("down", retryable=False)], model="first")
    await traced(asking(), [down, ScriptedDriver(["hi"], model="second")])
    (chat,) = collector.spans("chat")
    assert (chat.name, chat.attributes["crewmaster.retries"]) == ("chat second", 1)


async def test_a_pause_is_no_error_and_a_resume_counts_no_call_twice(traced, collector):
    operation, driver = asking(tool_scope="all"), using_a_tool()
    settings = {"tools": Tools(lookup, needs_approval=True), "journal": "memory"}
    paused = await traced(operation, driver, **settings)
    (interrupt,) = paused.interrupts
    events = [event.name for span in collector.spans() for event in span.raw.events]
    assert events == ["crewmaster.interrupt"]
    await traced(operation, driver, run_id=paused.run_id, answers={interrupt.id: True}, **settings)
    runs = collector.spans("invoke_workflow")
    assert [span.attributes["crewmaster.status"] for span in runs] == ["paused", "done"]
    assert {span.attributes["crewmaster.run.id"] for span in runs} == {paused.run_id}
    assert len(collector.spans("chat")) == 2
    assert all(span.raw.status.code != ERROR for span in collector.spans())


async def test_a_cancelled_run_ends_all_its_spans(traced, collector):
    async def reply(request):
        task.cancel()
        await asyncio.Event().wait()

    task = asyncio.create_task(traced(asking(), ScriptedDriver(reply)))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [span.attributes["crewmaster.status"] for span in collector.spans()] == ["cancelled"] * 4


async def test_a_reply_that_middleware_refused_is_counted(traced, collector):
    class Refuse:
        async def model_call(self, call, call_next):
            await call_next(call)
            raise ExecutionError("No.")

    driver = ScriptedDriver([RuntimeResponse(text="hi", token_usage=TokenUsage(120, 30))])
    with suppress(ExecutionError):
        await traced(asking(), driver, middleware=[Refuse()])
    (chat,) = collector.spans("chat")
    usage = {name: amount for name, amount in chat.attributes.items() if ".usage." in name}
    assert chat.raw.status.code == ERROR
    assert usage == {"gen_ai.usage.input_tokens": 120, "gen_ai.usage.output_tokens": 30}
    tokens = {a["gen_ai.token.type"]: p for a, p in collector.points("gen_ai.client.token.usage")}
    assert {side: point.sum for side, point in tokens.items()} == {"input": 120, "output": 30}
