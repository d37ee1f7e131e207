import asyncio
import functools
import threading

import pytest
from stage import Brief, Draft, Tools, call, step, tool_results, using

from crewmaster import (
    ContextStore,
    RoundLimitError,
    RuntimeResponse,
    ToolCall,
    ToolError,
    ToolSchema,
    execute,
    tool,
)
from crewmaster.errors import OutputTruncatedError
from crewmaster.testing import ScriptedDriver

WORK = step("work", str, tool_scope="own")


@tool
def add(a: int, b: int = 1) -> dict:
    """Add two numbers."""
    return {"sum": a + b, "sign": "±"}


async def results_of(config, tools, *calls, **settings):
    driver = ScriptedDriver(using(*calls))
    assert await execute(WORK, config=config(driver, tools=Tools(own=tools), **settings)) == "Done."
    return tool_results(driver.requests[-1])


async def test_a_result_reaches_the_model_as_readable_json(config):
    assert await results_of(config, [add], call("add", a=2)) == ['{"sum":3,"sign":"±"}']


async def test_each_bad_call_gets_one_error_and_its_siblings_go_on(config):
    def crash() -> None:
        raise KeyError("gone")

    def decline() -> None:
        raise ToolError("Try the other one.")

    async def hang() -> None:
        await asyncio.Event().wait()

    tools = [add, tool(crash), tool(decline), tool(hang, timeout=0.01)]
    calls = [call("ad"), call("add", a="x"), ToolCall("", "add", '{"a": '), call("add", a=1, c=1)]
    calls += [call("crash"), call("decline"), call("hang"), ToolCall("", "add", '"{\\"a\\": 1}"')]
    expected = ["Did you mean 'add'", "a: Input should be a valid integer", "not valid JSON", "c: "]
    expected += ["KeyError", "Try the other one.", "timed out after 0.01 s", '"sum":2']
    for result, wanted in zip(await results_of(config, tools, *calls), expected, strict=True):
        assert wanted in result


async def test_sync_tools_of_one_round_run_at_once_and_off_the_loop(config):
    both = threading.Barrier(2, timeout=30)

    def meet() -> str:
        both.wait()
        return "met"

    assert await results_of(config, [tool(meet)], call("meet"), call("meet")) == ["met", "met"]


async def test_a_parameter_from_the_store_is_injected_and_hidden(config):
    class Database:
        name = "live"

    def look(word: str, brief: Brief, database: Database) -> str:
        return f"{word} {brief.topic} {database.name}"

    store = ContextStore().register(Brief, Brief(topic="tea")).provide(Database, Database())
    driver = ScriptedDriver(using(call("look", word="see")))
    await execute(WORK, config=config(driver, tools=Tools(own=[tool(look)]), context=store))
    assert list(driver.requests[0].tools[0].input_schema["properties"]) == ["word"]
    assert tool_results(driver.requests[1]) == ["see tea live"]


async def test_a_huge_result_is_cut_and_the_model_is_told(config):
    (result,) = await results_of(config, [tool(lambda: "é" * 2**20, name="dump")], call("dump"))
    assert len(result.encode()) < 2**20 + 100
    assert "cut at 1 MiB" in result


async def test_endless_calls_end_with_a_round_without_tools(config):
    driver = ScriptedDriver(lambda request: call("add", a=1))
    with pytest.raises(RoundLimitError, match="max_model_rounds"):
        await execute(WORK, config=config(driver, tools=Tools(own=[add]), max_model_rounds=3))
    assert [len(request.tools) for request in driver.requests] == [1, 1, 0]


async def test_no_tool_runs_on_cut_arguments(config):
    ran = []
    reply = RuntimeResponse(tool_calls=[call("pay")], stop_reason="length")
    tools = Tools(own=[tool(lambda: ran.append(1), name="pay")])
    with pytest.raises(OutputTruncatedError):
        await execute(WORK, config=config(ScriptedDriver([reply]), tools=tools))
    assert not ran


async def test_a_tool_with_the_output_schema_delivers_the_answer(config):
    submit = ToolSchema("submit", "Submit.", Draft.model_json_schema())
    driver = ScriptedDriver([call("submit", text=1), call("submit", text="fine")])
    settings = config(driver, tools=Tools(own=[submit]))
    assert await execute(step("work", tool_scope="own"), config=settings) == Draft(text="fine")
    assert "valid string" in tool_results(driver.requests[1])[0]


async def test_other_scopes_are_never_offered_found_or_run(config):
    ran = []
    weather = tool(lambda: "sun", name="weather", description="the weather", deferred=True)
    drop = tool(lambda: ran.append(1), name="drop_db", description="the weather and all")
    script = [call("request_capability", description="the weather"), call("drop_db")]
    driver = ScriptedDriver([*script, call("weather"), "Done."])
    work = WORK.replace(max_retrieval_rounds=1)
    await execute(work, config=config(driver, tools=Tools(own=[weather], admin=[drop])))
    offered = [[each.name for each in request.tools] for request in driver.requests]
    assert offered[:2] == [["request_capability"], ["request_capability", "weather"]]
    assert (ran, tool_results(driver.requests[-1])[-1]) == ([], "sun")


async def test_clashing_and_unsafe_names_get_stable_aliases(config):
    def named(name, result):
        return tool(lambda: result, name=name)

    tools = Tools(a=[named("read", "a"), named("files.read", "f")], b=[named("read", "b")])
    driver = ScriptedDriver(using(call("a_read"), call("b_read"), call("files_read")))
    await execute(step("work", str, tool_scope=["a", "b"]), config=config(driver, tools=tools))
    assert tool_results(driver.requests[-1]) == ["a", "b", "f"]


async def test_what_a_provider_wants_back_returns_unchanged(config):
    signed = {"vendor": {"signature": "opaque"}}
    first = RuntimeResponse(tool_calls=[call("add", a=1)], provider_data=signed)
    driver = ScriptedDriver([first, "Done."])
    await execute(WORK, config=config(driver, tools=Tools(own=[add])))
    asked, answered = driver.requests[1].conversation_history
    assert asked.provider_data == signed
    assert asked.tool_calls[0].id == answered.tool_call_id != ""


async def test_what_a_partial_binds_is_out_of_the_models_reach(config):
    def read(query: str, tenant: str) -> str:
        return f"{query} of {tenant}"

    bound = tool(functools.partial(read, tenant="ours"))
    results = await results_of(
        config, [bound], call("read", query="q"), call("read", query="q", tenant="x")
    )
    assert "ours" not in str(bound.input_schema)
    assert (results[0], results[1][:24]) == ("q of ours", "Error: invalid arguments")
