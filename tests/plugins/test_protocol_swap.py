"""One word of configuration swaps the five protocols, and nothing else has to change."""

import asyncio
import re
from uuid import uuid4

import pytest
from pydantic import BaseModel

from crewmaster import (
    AgentConfig,
    Budget,
    ConfigurationError,
    DriverError,
    ExecutionConfig,
    Operation,
    PlanBuildError,
    execute_stream,
    resolve_plan,
    run,
)
from crewmaster.plugins import load_protocol
from crewmaster.testing import ScriptedDriver

FILE = """\
blocks: prompts
cfg: {language: es}
agents:
  bo: {description: Checks facts}
  cy: {description: Checks style}
operations:
  pick:
    collaboration:
      protocol: WORD
      participants: [ana, bo, cy]
      max_rounds: 2
      options: {debate: {judge: cy}, consensus: {consensus_threshold: 1.0}}
"""
MOST_CALLS = {"grillme": 7, "debate": 7, "blackboard": 7, "supervisor": 8, "consensus": 9}
pytestmark = pytest.mark.parametrize("word", MOST_CALLS)


class Font(BaseModel):
    name: str


VALUES = {
    Font: lambda n: Font(name=f"font {n}"),
    list[Font]: lambda n: [Font(name=f"font {n}"), Font(name="{{ 日本 }}")],
    int: lambda n: n,
    str: lambda n: f"Prose number {n}.",
}


def team(produces=Font, *, agreeable=True):
    """Plays any part in any protocol. A stubborn team never gives one answer twice."""

    def reply(request):
        number = 0 if agreeable else int.from_bytes(request.path.encode()) % 999_983
        answer = VALUES[produces](number)
        if request.output_schema == produces:
            return answer
        if request.output_schema is str:
            return "A report."
        work = [{"worker": name, "task": f"part {number}"} for name in ("bo", "cy")]
        done = agreeable and "reported" in request.instructions
        return {
            "Review": {"approved": agreeable, "objections": [] if agreeable else ["No."]},
            "Position": {"argument": "Because.", "answer": answer},
            "Move": {"entry": f"note {number}", "solved": agreeable},
            "Decision": {"done": done, "assignments": work},
            "Vote": {"adopt": None},
        }[request.json_schema["title"]]

    return reply


def pick(produces=Font, **fields):
    task = "Pick, in {{ cfg.language }}."
    return Operation("pick", produces, agent=AgentConfig("ana"), task=task, **fields)


def asked(driver):
    return sorted((request.path, request.instructions) for request in driver.requests)


@pytest.fixture
def config(tmp_path, word):
    (tmp_path / "prompts").mkdir()
    (tmp_path / "crewmaster.yaml").write_text(FILE.replace("WORD", word))
    return ExecutionConfig.from_file(tmp_path / "crewmaster.yaml")


@pytest.fixture
def journaled(config, tmp_path):
    return config.replace(journal=f"sqlite:///{tmp_path}/runs.db", run_id=uuid4().hex)


@pytest.mark.parametrize("produces", VALUES, ids=str)
async def test_it_returns_the_declared_type(config, produces):
    driver = ScriptedDriver(team(produces))
    result = await run(pick(produces), default_runtime=driver, config=config)
    teamwork = result.collaborations["pick"]
    assert (result.output, teamwork.agreed) == (VALUES[produces](0), True)
    assert {turn.agent for turn in teamwork.transcript} == {"ana", "bo", "cy"}
    assert teamwork.usage.calls == len(teamwork.transcript) == len(driver.requests)
    assert all(request.instructions.startswith("Pick, in es.") for request in driver.requests)


@pytest.mark.parametrize("produces", VALUES, ids=str)
async def test_running_out_of_rounds_is_no_agreement(config, word, produces):
    driver = ScriptedDriver(team(produces, agreeable=False))
    result = await run(pick(produces), default_runtime=driver, config=config)
    teamwork = result.collaborations["pick"]
    assert (teamwork.agreed, teamwork.rounds, teamwork.usage.calls) == (False, 2, MOST_CALLS[word])
    assert teamwork.dissent


async def test_no_agreement_can_be_an_error(word):
    agents = [AgentConfig(name) for name in ("ana", "bo", "cy")]
    protocol = load_protocol(word, participants=agents, max_rounds=1, on_no_agreement="error")
    operation = Operation("pick", Font, task="Pick.", collaboration=protocol)
    result = await run(operation, default_runtime=ScriptedDriver(team(agreeable=False)))
    assert [error.code for error in result.errors] == ["no_agreement"]


async def test_the_order_in_which_calls_finish_changes_nothing(config):
    async def outcome(order):
        async def reply(request):
            for _ in range(50 * order.index(re.search(r"@(\w+)", request.path)[1])):
                await asyncio.sleep(0)
            return team(agreeable=False)(request)

        driver = ScriptedDriver(reply)
        result = await run(pick(), default_runtime=driver, config=config)
        return asked(driver), result.collaborations["pick"]

    assert await outcome(["ana", "bo", "cy"]) == await outcome(["cy", "bo", "ana"])


@pytest.mark.parametrize("produces", VALUES, ids=str)
async def test_a_budget_stops_it_and_no_resume_pays_twice(config, journaled, word, produces):
    whole, pieces = (ScriptedDriver(team(produces, agreeable=False)) for _ in range(2))
    expected = await run(pick(produces), default_runtime=whole, config=config)
    for calls in range(1, MOST_CALLS[word] + 1):
        limited = journaled.replace(budget=Budget(calls=calls))
        result = await run(pick(produces), default_runtime=pieces, config=limited)
        assert len(pieces.requests) == calls
        stops = ["budget_exceeded"] if calls < MOST_CALLS[word] else []
        assert [error.code for error in result.errors] == stops
    assert asked(pieces) == asked(whole)
    assert result.collaborations == expected.collaborations


async def test_an_outage_fails_the_run_and_a_resume_recovers(journaled):
    down = ScriptedDriver(lambda request: DriverError("down"))
    failed = await run(pick(), default_runtime=down, config=journaled)
    assert [error.code for error in failed.errors] == ["model_call"]
    resumed = await run(pick(), default_runtime=ScriptedDriver(team()), config=journaled)
    teamwork = resumed.collaborations["pick"]
    assert (teamwork.output, teamwork.agreed) == (VALUES[Font](0), True)
    assert not any(turn.error for turn in teamwork.transcript)


async def test_the_operations_checks_hold(config):
    def is_allowed(font: Font) -> bool:
        return font.name == "allowed"

    def reply(request):
        was_told = request.conversation_history or "Correct it" in request.instructions
        return Font(name="allowed") if was_told else team()(request)

    operation = pick(checks=[is_allowed])
    result = await run(operation, default_runtime=ScriptedDriver(reply), config=config)
    assert result.output == Font(name="allowed")


async def test_every_agent_streams(config):
    stream = execute_stream(pick(), default_runtime=ScriptedDriver(team()), config=config)
    chunks = [chunk async for chunk in stream]
    assert {chunk.agent for chunk in chunks if chunk.kind == "text_delta"} == {"ana", "bo", "cy"}
    assert chunks[-1].output == VALUES[Font](0)


def override(tmp_path, word, text):
    protocol = load_protocol(word, participants=[AgentConfig("a"), AgentConfig("b")])
    for uri in protocol.default_blocks:
        file = tmp_path / "prompts" / uri.removeprefix("blocks://")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")


async def test_blocks_hold_every_word_that_a_protocol_says(config, tmp_path, word):
    override(tmp_path, word, "¡Sigue en {{ cfg.language }}!")
    driver = ScriptedDriver(team(agreeable=False))
    await run(pick(), default_runtime=driver, config=config)
    added = {request.instructions.removeprefix("Pick, in es.") for request in driver.requests}
    assert added - {""} == {"\n\n¡Sigue en es!"}
    assert not any("description" in str(request.json_schema) for request in driver.requests)


def test_a_mistake_in_an_override_is_found_before_any_call(config, tmp_path, word):
    override(tmp_path, word, "{{ deps.nonsense }}")
    with pytest.raises(PlanBuildError, match="nonsense"):
        resolve_plan(pick(), default_runtime=ScriptedDriver([]), config=config)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"max_rounds": 0}, "greater than or equal to 1"),
        ({"max_round": 2}, "Did you mean 'max_rounds'"),
        ({"on_no_agreement": "raise"}, "'best' or 'error'"),
        ({"participants": [AgentConfig("a"), AgentConfig("a")]}, r"got \['a', 'a'\]"),
        ({"config": "fast"}, "takes either"),
    ],
)
def test_bad_settings_name_their_cause(word, settings, cause):
    with pytest.raises(ConfigurationError, match=cause):
        load_protocol(word, **{"participants": [AgentConfig("a"), AgentConfig("b")], **settings})
