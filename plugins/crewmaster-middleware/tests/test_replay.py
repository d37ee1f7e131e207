import asyncio
import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, create_model

from crewmaster import (
    Agent,
    AgentConfig,
    ConfigurationError,
    DriverError,
    ExecutionConfig,
    ModelCallError,
    Operation,
    RuntimeRequest,
    RuntimeResponse,
    ToolCall,
    execute,
    run,
)
from crewmaster.execution.middleware import ModelCall
from crewmaster.testing import ScriptedDriver
from crewmaster_middleware import Redact, Replay, ReplayError


class Poem(BaseModel):
    title: str


class LongPoem(Poem):
    verses: int = 0


@pytest.fixture
def file(tmp_path):
    return tmp_path / "recordings" / "calls.yaml"


def write(task="Write a poem.\nKeep it short.", produces=Poem, runtime=None, **options):
    agent = AgentConfig("poet", runtime=runtime)
    return Operation("write", produces, agent=agent, task=task, **options)


async def record(file, operation, script, **arguments):
    config = ExecutionConfig(middleware=[Replay(file, mode="record")])
    return await execute(operation, None, ScriptedDriver(script), config=config, **arguments)


async def play(file, operation, **arguments):
    return await execute(operation, config=ExecutionConfig(middleware=[Replay(file)]), **arguments)


async def test_playing_needs_no_driver_and_costs_nothing(file):
    await record(file, write(), ["not JSON", Poem(title="Tea")])
    config = ExecutionConfig(middleware=[Replay(file)], runtime="openai:any")
    result = await run(write(runtime="not-installed:any"), config=config)
    assert (result.output, result.usage.calls) == (Poem(title="Tea"), 0)
    assert "    - user: |-\n        Write a poem.\n        Keep it short.\n" in file.read_text()


@pytest.mark.parametrize(
    ("changed", "shown"),
    [
        (write("Write a poem.\nKeep it long."), r"\n- +Keep it short.\n\+ +Keep it long.\n"),
        (write(produces=LongPoem), r"\n\+ +verses:"),
        (write(runtime_hints={"temperature": 1}), r"\n\+ +temperature: 1"),
    ],
)
async def test_a_changed_request_fails_with_a_diff(file, changed, shown):
    await record(file, write(), [Poem(title="Tea")])
    with pytest.raises(ReplayError, match=shown):
        await play(file, changed)


async def test_tools_run_again_and_a_change_in_them_fails(file):
    def agent(replay, answer="rain", about="Forecasts.", runtime=None):
        def weather() -> str:
            return answer

        weather.__doc__ = about
        return Agent(runtime or ScriptedDriver([]), tools=[weather], middleware=replay)

    driver = ScriptedDriver([ToolCall("", "weather"), "Take a coat."])
    await agent(Replay(file, mode="record"), runtime=driver).run("Coat?")
    assert (await agent(Replay(file)).run("Coat?")).text == "Take a coat."
    with pytest.raises(ReplayError, match=r"\+.*tool: sun"):
        await agent(Replay(file), answer="sun").run("Coat?")
    with pytest.raises(ReplayError, match=r"\+.*description: Guesses"):
        await agent(Replay(file), about="Guesses.").run("Coat?")


async def test_the_order_of_answers_changes_neither_the_file_nor_the_playback(file):
    each = Operation("each", str, agent=AgentConfig("poet"), task="Again.", for_each=int)
    inputs, files = {list[int]: [7, 7, 7]}, []
    for order in ([0, 1, 2], [2, 0, 1]):
        turns = {index: asyncio.Event() for index in order}
        turns[order[0]].set()

        async def reply(request, turns=turns, order=order):
            index = next(n for n in order if f"[{n}]" in request.path)
            await turns[index].wait()
            turns[order[(order.index(index) + 1) % 3]].set()
            return f"answer {index}"

        await record(file, each, reply, inputs=inputs)
        files.append(file.read_text())
    assert files[0] == files[1]
    assert await play(file, each, inputs=inputs) == ["answer 0", "answer 1", "answer 2"]


async def test_one_question_asked_twice_gets_both_answers(file):
    agent = Agent(ScriptedDriver(["Heads.", "Tails."]), middleware=Replay(file, mode="record"))
    recorded = [(await agent.run("Toss")).text for _ in range(2)]
    agent = Agent(ScriptedDriver([]), middleware=Replay(file))
    assert [(await agent.run("Toss")).text for _ in range(2)] == recorded


async def test_a_failure_is_played_too_and_replaces_no_good_recording(file):
    with pytest.raises(ModelCallError):
        await record(file, write(), [DriverError("Down.")])
    with pytest.raises(ModelCallError, match="Down"):
        await play(file, write())
    await record(file, write(), [Poem(title="Tea")])
    with pytest.raises(ModelCallError):
        await record(file, write(), [DriverError("Down.")])
    assert await play(file, write()) == Poem(title="Tea")


async def test_no_secret_is_written(file, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", key := "key-from-the-environment")
    hints = {"extra_headers": {"X-Team": "in-a-header"}, "extra_body": {"api_key": "in-a-hint"}}
    operation = write(f"Use {key}, mail ana@example.com", str, runtime_hints=hints)
    reply = RuntimeResponse(text=f"{key} [EMAIL_1]", provider_data={"acme": "in-a-signature"})
    config = ExecutionConfig(middleware=[Redact(), Replay(file, mode="record")])
    await execute(operation, None, ScriptedDriver([reply]), config=config)
    assert not any(each in file.read_text() for each in (key, "in-a-", "ana@"))
    config = ExecutionConfig(middleware=[Redact(), Replay(file)])
    assert await execute(operation, config=config) == "*** ana@example.com"


@settings(
    max_examples=80,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    st.text(" \n\r\t\x85\u2028\ufeff\0#:-.|'\"\\1e0né😀") | st.sampled_from(["1.0e3", "no", "<<"])
)
async def test_any_text_survives_the_file(file, text):
    async def provider(call):
        return RuntimeResponse(text=text)

    call, recorder = ModelCall(RuntimeRequest(text)), Replay(file, mode="record")
    for _ in range(2):
        await recorder.model_call(call, provider)
    assert (await Replay(file).model_call(call, None)).text == text


async def test_a_large_recording_is_whole_before_it_is_closed(file):
    async def provider(call):
        return RuntimeResponse(text=call.request.path)

    recorder = Replay(file, mode="record")
    calls = [ModelCall(RuntimeRequest(name * 2**18, path=name)) for name in "cba"]
    for call in calls:
        await recorder.model_call(call, provider)
    assert (await Replay(file).model_call(calls[-1], None)).text == "a"
    recorder.close()
    assert [line[-1] for line in file.read_text().splitlines() if "path:" in line] == [*"abc"]


async def test_a_file_that_windows_saved_is_found_beside_the_configuration(file, tmp_path):
    await record(file, write(), [Poem(title="Té")])
    file.write_bytes(file.read_text("utf-8").replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "c.yaml").write_text("middleware: [{use: replay, path: recordings/calls.yaml}]")
    config = ExecutionConfig.from_file(tmp_path / "c.yaml")
    assert await execute(write(), config=config) == Poem(title="Té")


async def test_reuse_skips_no_recording_and_outlives_no_edit(file):
    driver = ScriptedDriver({Poem: Poem(title="Tea")})
    config = ExecutionConfig(journal="memory", reuse=True, scope=str(file), runtime=driver)
    for _ in range(2):
        await execute(write(), config=config.replace(middleware=[Replay(file, mode="record")]))
    assert len(driver.requests) == 2
    config = config.replace(middleware=[Replay(file)])
    await execute(write(), config=config)
    file.write_text(file.read_text().replace("Tea", "Coffee"))
    assert await execute(write(), config=config) == Poem(title="Coffee")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no recording at .*--record-replies"),
        ("format: 1\ncalls:\n", "holds no calls"),
        ("format: 2\ncalls: []", "At format"),
        ("format: 1\ncalls: [{path: a, request: {}}]", "At calls.0.*'reply' or 'error'"),
        ("format: 1\ncalls: [{path: a, request: {}, reply: {txet: b}}]", "At calls.0.*txet"),
        ("format: 1\n<<<<<<< HEAD\ncalls: []", r"calls.yaml:\d"),
    ],
)
async def test_a_missing_or_damaged_file_is_explained(tmp_path, content, message):
    if content:
        (tmp_path / "calls.yaml").write_text(content)
    with pytest.raises(ReplayError, match=message):
        await play(tmp_path / "calls.yaml", write())


def test_an_unknown_mode_is_refused(file):
    with pytest.raises(ConfigurationError, match="'play' or 'record'"):
        Replay(file, mode="recrod")


SUITE = """
import asyncio, contextlib, pytest
from crewmaster import Agent
from crewmaster.testing import ScriptedDriver

@pytest.mark.parametrize("word", ["a/b", "a:b"])
def test_word(replay, word):
    agent = Agent(ScriptedDriver([word] * (not replay.replaces_drivers)), middleware=replay)
    assert asyncio.run(agent.run("Say it.")).text == word

def test_forgiving(replay):
    with contextlib.suppress(Exception):
        asyncio.run(Agent(ScriptedDriver(["Hi."]), middleware=replay).run("Greet me."))
"""


def test_the_fixture_records_each_test_apart_and_fails_one_that_hides_a_change(tmp_path):
    def pytest_says(*options):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "crewmaster_middleware", *options]
        env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout

    (tmp_path / "test_words.py").write_text(SUITE)
    assert "3 passed" in pytest_says("--record-replies")
    assert (tmp_path / "recordings/test_words/test_forgiving.yaml").is_file()
    (tmp_path / "test_words.py").write_text(SUITE.replace("Greet me.", "Greet us."))
    said = pytest_says()
    assert "1 failed, 2 passed" in said
    assert "+- user: Greet us." in said


async def test_a_schema_whose_fields_changed_places_fails(file):
    first = create_model("Mark", reason=(str, ""), score=(int, 0))
    second = create_model("Mark", score=(int, 0), reason=(str, ""))
    await record(file, write(produces=first), [first(score=1)])
    assert await play(file, write(produces=first)) == first(score=1)
    with pytest.raises(ReplayError, match=r"\n\+ +(score|reason):"):
        await play(file, write(produces=second))


async def test_runs_side_by_side_are_recorded_and_played_whatever_the_order_of_answers(file):
    calls, files = [ModelCall(RuntimeRequest(text, path="p")) for text in "abaa"], set()
    for order in ([0, 1, 2, 3], [3, 2, 1, 0]):
        recorder = Replay(file, mode="record")
        answers = [asyncio.Future() for _ in calls]
        runs = [
            asyncio.create_task(recorder.model_call(call, lambda _, answer=answer: answer))
            for call, answer in zip(calls, answers, strict=True)
        ]
        for index in order:
            answers[index].set_result(RuntimeResponse(text=str(index)))
            await runs[index]
        files.add(file.read_text())
    player = Replay(file)
    played = await asyncio.gather(*(player.model_call(call, None) for call in calls))
    assert (len(files), [each.text for each in played]) == (1, [*"0123"])
