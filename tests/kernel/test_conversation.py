import json

import pytest
from stage import Blocks, Score, Tools, call, using

from crewmaster import (
    AgentConfig,
    ConfigurationError,
    ExecutionConfig,
    PlanBuildError,
    RunChangedError,
    RunPaused,
    RuntimeResponse,
    tool,
)
from crewmaster.conversation.channel import (
    ChannelAgentMessage,
    ChannelDelta,
    Silent,
    channel_dispatch,
)
from crewmaster.conversation.dialogue import (
    AgentOutputClarification,
    DialogueAgentMessage,
    DialogueComplete,
    dialogue,
)
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.testing import ScriptedDriver

GUIDE = AgentConfig("guide", ["blocks://guide"])
BLOCKS = Blocks({"guide.j2": "You guide."})
TEAM = [AgentConfig(name) for name in ("design", "legal", "sales")]


def says(message, **more):
    return {"action": "answer", "message": message, **more}


async def talk(driver, message, history=None, **options):
    events = dialogue(GUIDE, message, history, runtime=driver, block_store=BLOCKS, **options)
    return [event async for event in events]


async def post(driver, message, order=("design", "legal", "sales"), agents=TEAM, **options):
    return [e async for e in channel_dispatch(message, order, agents, runtime=driver, **options)]


async def test_a_dialogue_gives_a_message_and_then_completes():
    driver = ScriptedDriver([says("Hello.")])
    message, complete = await talk(driver, "Hi {{ ctx }}")
    assert (message, type(complete)) == (DialogueAgentMessage("Hello."), DialogueComplete)
    assert [m.content for m in driver.requests[0].messages] == ["You guide.", "Hi {{ ctx }}"]


async def test_a_question_is_typed_and_its_history_goes_through_json():
    ask = {"action": "ask", "message": "Which scale?", "choices": ["5", "10"]}
    driver = ScriptedDriver([ask, says("Rated.", output={"points": 4})])
    question, paused = await talk(driver, "Rate it.", output_type=Score)
    assert question == AgentOutputClarification(
        "Which scale?", {"type": "string", "enum": ["5", "10"]}
    )
    assert paused.typed_output is None
    _, done = await talk(driver, "5", paused.history_json(), output_type=Score)
    assert done.typed_output == Score(points=4)
    assert [m.role for m in driver.requests[1].messages] == ["system", "user", "assistant", "user"]
    assert done.history[:2] == paused.history
    assert len(json.loads(done.model_dump_json())["history"]) == 4


async def test_an_answer_without_its_output_goes_back():
    driver = ScriptedDriver([says("Rated."), says("Rated.", output={"points": 1})])
    assert (await talk(driver, "Rate.", output_type=Score))[-1].typed_output == Score(points=1)


async def test_a_dialogue_streams_the_message_and_no_json():
    text = 'A "long" answer,\nwritten in several pieces.'
    *deltas, message, _ = await talk(ScriptedDriver([says(text)]), "Hi", stream=True)
    assert len(deltas) > 1
    assert "".join(delta.content for delta in deltas) == message.content == text


async def test_a_history_that_is_none_is_refused():
    with pytest.raises(ConfigurationError, match=r"history.*role"):
        await talk(ScriptedDriver([]), "Hi", [{"speaker": "me"}])


async def test_each_agent_sees_the_earlier_replies_and_may_stay_silent():
    first = RuntimeResponse({"speak": True, "message": "Blue."}, provider_data={"x": "thinking"})
    driver = ScriptedDriver([first, {"speak": False}, {"speak": True, "message": "Sold."}])
    assert await post(driver, "Colour?") == [
        ChannelAgentMessage("design", "Blue."),
        Silent("legal"),
        ChannelAgentMessage("sales", "Sold."),
    ]
    (seen,) = driver.requests[2].messages
    assert json.loads(seen.content)["channel"][1:] == [{"from": "design", "message": "Blue."}]
    assert "thinking" not in seen.model_dump_json()


async def test_a_named_agent_must_answer():
    driver = ScriptedDriver([{"speak": False}, {"message": "Fine."}])
    assert await post(driver, "@legal, ok?", ["legal"]) == [ChannelAgentMessage("legal", "Fine.")]
    assert await post(ScriptedDriver([{"speak": False}]), "me@legal", ["legal"]) == [
        Silent("legal")
    ]


async def test_a_channel_streams_only_what_is_said():
    driver = ScriptedDriver(
        [{"speak": False, "message": "never mind"}, {"speak": True, "message": "Yes"}]
    )
    silent, *deltas, _ = await post(driver, "Well?", ["design", "legal"], stream=True)
    assert (silent, {type(each) for each in deltas}) == (Silent("design"), {ChannelDelta})
    assert "".join(each.content for each in deltas) == "Yes"


async def test_a_mistake_in_the_last_agent_costs_no_call():
    driver = ScriptedDriver([])
    with pytest.raises(ConfigurationError, match="Did you mean 'legal'"):
        await post(driver, "Hi", ["design", "legl"])
    with pytest.raises(PlanBuildError, match="blocks://guide"):
        await post(driver, "Hi", ["design", "guide"], [*TEAM, GUIDE])
    assert not driver.requests


async def test_a_channels_pause_is_answered_and_nobody_speaks_twice():
    said = {"speak": True, "message": "Done."}
    driver = ScriptedDriver({"design": said, "legal": using(call("pay"), then=said)})
    tools = Tools(own=[tool(lambda: 1, name="pay", needs_approval=True)])
    team = [TEAM[0], AgentConfig("legal", default_tool_scope="own")]
    config = ExecutionConfig(journal=MemoryJournal(), tools=tools)
    with pytest.raises(RunPaused) as caught:
        await post(driver, "Go.", team, team, config=config)
    config = config.replace(
        run_id=caught.value.run_id, answers={caught.value.interrupts[0].id: True}
    )
    assert [each.content for each in await post(driver, "Go.", team, team, config=config)] == [
        "Done."
    ] * 2
    assert len(driver.requests) == 3


async def test_another_message_under_a_used_run_id_is_refused():
    driver, config = (
        ScriptedDriver([says("Paris.")]),
        ExecutionConfig(journal=MemoryJournal(), run_id="r"),
    )
    await talk(driver, "France?", config=config)
    with pytest.raises(RunChangedError, match="another message"):
        await talk(driver, "Italy?", config=config)
