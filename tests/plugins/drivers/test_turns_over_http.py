"""The kernel and each HTTP driver together: output types, failures and tools."""

import asyncio
import json
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field

from crewmaster import AgentConfig, ExecutionConfig, Operation, errors, execute, execute_stream, run
from crewmaster.tools.models import tool
from crewmaster_tools_local import ToolRegistry

AGENT = AgentConfig("writer")


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Node(BaseModel):
    children: list["Node"]


class Awkward(BaseModel):
    limit: int | None = None
    tone: str = "calm"
    tags: dict[str, str]
    anything: Any
    pair: tuple[int, str]
    cat: Cat = Field(description="The cat")


class Score(BaseModel):
    stars: int = Field(le=5)
    note: str = ""


class Harness:
    def __init__(self, provider, kind):
        self.provider, self.driver = provider, provider.driver(kind)
        self.registry, self.added = ToolRegistry(), []

        async def add(a: int, b: int) -> int:
            """Add two numbers."""
            self.added.append((a, b))
            return a + b

        self.registry.register("work", tool(add))

    def call(self, produces=str, tools=False, operation=None, **config):
        scope = "work" if tools else None
        task = Operation("task", produces, agent=AGENT, task="Do it.", tool_scope=scope)
        return {
            "operation": operation or task,
            "default_runtime": self.driver,
            "tool_registry": self.registry,
            "config": ExecutionConfig(retry_delay=0, **config),
        }

    async def execute(self, *args, **options):
        return await execute(**self.call(*args, **options))

    async def stream(self, *args, **options):
        return [chunk async for chunk in execute_stream(**self.call(*args, **options))]

    def sent(self, index=-1):
        return json.dumps(self.provider.bodies[index])

    def results(self):
        """The tools' results in the last request, as (call id, text)."""
        body = self.provider.bodies[-1]
        items = body.get("input") or body["messages"]
        items = items + [
            b for m in items if isinstance(m.get("content"), list) for b in m["content"]
        ]
        return [
            (item[key], item.get("output") or item["content"])
            for item in items
            for key in ("tool_call_id", "tool_use_id", "call_id")
            if key in item and item.get("type") != "function_call"
        ]

    def offered(self, index):
        body = self.provider.bodies[index]
        tools = [] if body.get("tool_choice") == {"type": "none"} else body.get("tools", [])
        return [each.get("function", each)["name"] for each in tools]


@pytest.fixture(params=["compatible", "responses", "anthropic", "pydantic-ai"])
def crew(request, provider):
    return Harness(provider, request.param)


async def test_every_kind_of_output_type_comes_back_whole(crew, provider):
    awkward = {"tags": {"a": "b"}, "anything": [{}], "pair": [1, "x"], "cat": {"kind": "cat"}}
    cases = [
        (Awkward, awkward, Awkward(**awkward)),
        (Node, {"children": [{"children": []}]}, Node(children=[Node(children=[])])),
        (list[Cat], {"value": [{"kind": "cat"}]}, [Cat(kind="cat")]),
        (
            Annotated[Cat | Dog, Field(discriminator="kind")],
            {"value": {"kind": "dog"}},
            Dog(kind="dog"),
        ),
    ]
    for produces, said, expected in cases:
        provider.say(json.dumps(said))
        assert await crew.execute(produces) == expected
    assert len(provider.bodies) == len(cases)


async def test_wrapped_json_is_read_with_no_further_call(crew, provider):
    answer = '{"stars": 4, "note": "``` stays"}'
    wrappers = ["```json\n%s\n```", "```json\n%s", "Sure: %s", '<think>{"stars":0}</think>%s']
    for wrapper in wrappers:
        provider.say(wrapper % answer)
        assert await crew.execute(Score) == Score(stars=4, note="``` stays")
    assert len(provider.bodies) == len(wrappers)


async def test_a_bound_is_enforced_by_asking_again_a_bounded_number_of_times(crew, provider):
    provider.say('{"stars": 9}').say('{"stars": 5}').say('{"stars": 77}')
    assert await crew.execute(Score) == Score(stars=5)
    assert "less than or equal to 5" in crew.sent()
    with pytest.raises(errors.OutputValidationError, match="77"):
        await crew.execute(Score, max_reasks=1)
    assert len(provider.bodies) == 4


@pytest.mark.parametrize(
    ("stop", "error"),
    [("length", errors.OutputTruncatedError), ("refusal", errors.ModelRefusalError)],
)
async def test_a_cut_or_a_refusal_ends_the_turn_after_one_call(crew, provider, stop, error):
    provider.say('{"stars": 1}', [("a", "add", '{"a":1,"b":2}')], stop=stop)
    with pytest.raises(error):
        await crew.execute(Score, tools=True)
    assert (len(provider.bodies), crew.added) == (1, [])


@pytest.mark.parametrize("kind", ["compatible", "pydantic-ai"])
async def test_tool_rounds_are_unconstrained_and_then_the_answer_is(provider, kind):
    provider.say(calls=[("a", "add", '{"a":1,"b":2}')]).say("Three.").say('{"stars": 3}')
    assert await Harness(provider, kind).execute(Score, tools=True) == Score(stars=3)
    rounds = [("tools" in body, "response_format" in body) for body in provider.bodies]
    assert rounds == [(True, False), (True, False), (False, True)]


async def test_passing_failures_are_retried_and_usage_counts_once(crew, provider):
    for status in (408, 409, 429, 503, 0):
        provider.say(status=status)
    provider.say("ok")
    result = await run(**crew.call(max_retries=5))
    assert (result.output, result.usage.total_tokens, len(provider.bodies)) == ("ok", 7, 6)


@pytest.mark.parametrize("status", [400, 401, 429])
async def test_lasting_failures_are_not_retried(crew, provider, status):
    anthropic = type(crew.driver).__name__ == "AnthropicDriver"
    billing = "enforced_spend_limit_reached" if anthropic else "insufficient_quota"
    provider.say(status=status, code=billing if status == 429 else "")
    with pytest.raises(errors.ModelCallError, match="Not now"):
        await crew.execute()
    assert len(provider.bodies) == 1


async def test_a_retry_after_text_was_shown_tells_the_consumer(crew, provider):
    provider.say("half", stop="broken").say("whole")
    chunks = [each for each in await crew.stream() if each.kind != "node_complete"]
    assert [each.kind for each in chunks] == ["text_delta", "retry", "text_delta", "final"]
    assert chunks[-1].output == "whole"


async def test_reasoning_returns_to_its_agent_and_reaches_no_one_else(crew, provider):
    provider.say(calls=[("a", "add", '{"a":1,"b":2}')], thought="private")
    provider.say('{"stars": 3}', thought="private").say("done")
    first = Operation("first", Score, agent=AGENT, task="Go.", tool_scope="work")
    second = Operation("second", str, agent=AgentConfig("other"), task="Go.", consumes=[Score])
    chunks = await crew.stream(operation=Operation("both", str, sub_operations=[first, second]))
    assert ["private" in crew.sent(index) for index in range(3)] == [False, True, False]
    assert not any("private" in chunk.model_dump_json() for chunk in chunks)


async def test_a_missing_call_id_is_made_once_and_kept(crew, provider):
    provider.say(calls=[("", "add", '{"a":1,"b":2}'), ("", "add", '{"a":3,"b":4}')]).say("ok")
    await crew.stream(tools=True)
    (first, three), (second, seven) = crew.results()
    assert (three, seven) == ("3", "7")
    assert first != second
    assert [crew.sent().count(f'"{each}"') for each in (first, second)] == [2, 2]


async def test_every_call_gets_one_result_that_the_model_can_act_on(crew, provider):
    async def fail() -> None:
        raise ValueError("out of paper")

    async def hang() -> None:
        await asyncio.Future()

    async def drop_db() -> None:
        crew.added.append("dropped")

    crew.registry.register("work", tool(fail))
    crew.registry.register("work", tool(hang, timeout=0.01))
    crew.registry.register("admin", tool(drop_db))
    calls = [
        ("unknown", "subtract", "{}"),
        ("malformed", "add", '{"a":'),
        ("invalid", "add", '{"a":"one","b":2}'),
        ("raises", "fail", "{}"),
        ("hangs", "hang", "{}"),
        ("foreign", "drop_db", "{}"),
        ("good", "add", '{"a":1,"b":2}'),
    ]
    provider.say(calls=calls).say("ok")
    assert (await crew.stream(tools=True))[-1].output == "ok"
    assert [call_id for call_id, _ in crew.results()] == [call[0] for call in calls]
    results = dict(crew.results())
    assert (results["good"], crew.added) == ("3", [(1, 2)])
    assert "add" in results["unknown"]
    assert "JSON" in results["malformed"]
    assert "integer" in results["invalid"]
    assert "out of paper" in results["raises"]
    assert "0.01" in results["hangs"]
    assert "drop_db" not in crew.sent(0)


async def test_a_model_that_calls_for_ever_gets_a_last_round_without_tools(crew, provider):
    for call_id in "abc":
        provider.say(calls=[(call_id, "add", '{"a":1,"b":2}')])
    with pytest.raises(errors.RoundLimitError):
        await crew.execute(tools=True, max_model_rounds=3)
    assert [crew.offered(index) for index in range(3)] == [["add"], ["add"], []]
    assert len(crew.added) == 2


async def test_names_that_a_provider_rejects_get_stable_distinct_aliases(crew, provider):
    crew.registry.register("work", tool(lambda: "dotted", name="files.read"))
    crew.registry.register("work", tool(lambda: "plain", name="files_read"))
    provider.say("ok")
    await crew.execute(tools=True)
    _, dotted, plain = crew.offered(0)
    assert "." not in dotted
    provider.say(calls=[("a", dotted, "{}"), ("b", plain, "{}")]).say("ok")
    await crew.execute(tools=True)
    assert crew.results() == [("a", "dotted"), ("b", "plain")]


async def test_a_request_for_a_capability_finds_nothing_outside_the_scope(crew, provider):
    crew.registry.register("work", tool(lambda: "sun", name="weather", deferred=True))
    crew.registry.register("admin", tool(lambda: "", name="drop_db", description="The weather"))
    provider.say(calls=[("a", "request_capability", '{"description":"the weather"}')]).say("ok")
    task = Operation("t", str, agent=AGENT, task="Go.", tool_scope="work", max_retrieval_rounds=1)
    await crew.execute(operation=task)
    assert ["weather" in crew.offered(index) for index in range(2)] == [False, True]
    assert "drop_db" not in crew.sent()


async def test_a_tool_does_not_run_again_when_a_later_call_fails(crew, provider):
    provider.say(calls=[("a", "add", '{"a":1,"b":2}')]).say(status=500).say(status=400).say("ok")
    again = {"tools": True, "journal": "memory", "run_id": f"{provider.url} {crew.driver!r}"}
    with pytest.raises(errors.ModelCallError):
        await crew.execute(**again)
    assert await crew.execute(**again) == "ok"
    assert crew.added == [(1, 2)]
