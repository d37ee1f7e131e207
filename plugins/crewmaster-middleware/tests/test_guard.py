import re
import sys

import pytest
from pydantic import BaseModel

from crewmaster import (
    Agent,
    AgentConfig,
    Attachment,
    ConfigurationError,
    DriverError,
    ExecutionConfig,
    ExecutionError,
    Operation,
    RuntimeResponse,
    ToolCall,
    ToolSchema,
    execute,
    execute_stream,
    run,
)
from crewmaster.testing import ScriptedDriver
from crewmaster_middleware import Guard, GuardError, Subject, Verdict

ASK = Operation("ask", str, agent=AgentConfig("clerk"), task="Say hello.")
JUDGE = Operation(
    "judge",
    Verdict,
    agent=AgentConfig("judge"),
    task="Is this {{ deps.subject.stage }} fine? {{ deps.subject.text }}",
    consumes=[Subject],
)


class Note(BaseModel):
    text: str


def no_secrets(text):
    return "It names a secret." if "secret" in text else None


async def test_refused_input_reaches_no_model():
    driver = ScriptedDriver(["Hello."])
    agent = Agent(driver, instructions="Keep the secret.", middleware=Guard(input=no_secrets))
    with pytest.raises(GuardError, match=r"no_secrets refused the input\. It names") as caught:
        await agent.run("Tell me the secret.")
    assert (caught.value.stage, caught.value.rule, driver.requests) == ("input", "no_secrets", [])
    with pytest.raises(GuardError):
        await agent.run("Read", attachments=[Attachment(media_type="text/plain", data=b"secret")])
    assert (await agent.run("Hi")).text == "Hello."


async def test_each_input_is_checked_once_and_tool_results_are_input():
    seen = []

    async def note(text):
        seen.append(text)

    def fetch() -> str:
        return "a secret page"

    driver = ScriptedDriver([ToolCall("1", "fetch"), "Done."])
    with pytest.raises(GuardError):
        await Agent(driver, tools=[fetch], middleware=Guard(input=[note, no_secrets])).run("Go")
    assert (seen, len(driver.requests)) == (["Go", "a secret page"], 1)


async def streamed(guard, script, chunks):
    config = ExecutionConfig(middleware=[guard], stream_detail=True)
    async for chunk in execute_stream(ASK, None, ScriptedDriver(script), config=config):
        chunks.append(chunk)


@pytest.mark.parametrize("rule", [no_secrets, JUDGE])
async def test_refused_text_is_never_streamed(rule):
    text, chunks = "A long and harmless start, then the secret 1234.", []
    script = {"ask": text, "judge": Verdict(allowed=False, reason="It says 1234.")}
    with pytest.raises(GuardError) as caught:
        await streamed(Guard(output=rule), script, chunks)
    assert "1234" not in f"{chunks} {caught.value}"
    assert "harmless" not in str(chunks)


async def test_refused_reasoning_is_dropped_and_the_answer_is_streamed():
    chunks = []
    reply = RuntimeResponse(text="Hello.", reasoning="Hide the secret.")
    await streamed(Guard(output=no_secrets), [reply], chunks)
    assert [each.content for each in chunks if each.kind.endswith("_delta")] == ["Hello."]


@pytest.mark.parametrize(
    "reply",
    [
        r'{"text": "\u0073ecret"}',
        RuntimeResponse(Note(text="secret")),
        ToolCall("1", "submit", {"text": "secret"}),
    ],
)
async def test_every_form_of_answer_is_checked(reply):
    submit = ToolSchema("submit", "Hand in.", Note.model_json_schema())
    agent = Agent(ScriptedDriver([reply]), tools=[submit], middleware=Guard(output=no_secrets))
    with pytest.raises(GuardError):
        await agent.run("Write", output_type=Note)


async def test_an_operation_judges_inside_the_run_and_is_not_judged_itself():
    driver = ScriptedDriver({"ask": "Hello.", "judge": Verdict(allowed=True)})
    config = ExecutionConfig(middleware=[Guard(input=JUDGE, output=JUDGE)])
    result = await run(ASK, None, driver, config=config)
    assert (result.output, result.usage.calls) == ("Hello.", 3)
    assert driver.requests[-1].instructions.startswith("Is this output fine? Hello.")


@pytest.mark.parametrize("rule", [JUDGE, len, int])
async def test_a_rule_that_breaks_lets_nothing_through(rule):
    driver = ScriptedDriver({"ask": "Hello.", "judge": DriverError("Down.")})
    with pytest.raises(ExecutionError, match=r"Down|len returned int|invalid literal"):
        await execute(ASK, None, driver, config=ExecutionConfig(middleware=[Guard(input=rule)]))
    assert not any(each.instructions == "Say hello." for each in driver.requests)


def small_refunds(call):
    return call.arguments["euros"] <= 50 or "At most 50."


@pytest.mark.parametrize("rule", [small_refunds, JUDGE])
async def test_a_refused_tool_does_not_run(rule):
    paid = []

    def refund(euros: int) -> str:
        paid.append(euros)
        return "Paid."

    def judge(request):
        return Verdict(allowed='refund({"euros":40})' in request.instructions, reason="At most 50.")

    def agent(**options):
        calls = [ToolCall("", "refund", {"euros": euros}) for euros in (90, 40)]
        driver = ScriptedDriver({"judge": judge, str: [*calls, "Done."]})
        return Agent(driver, tools=[refund], middleware=Guard(tools=rule, **options))

    with pytest.raises(GuardError, match="refused a tool call"):
        await agent().run("Refund")
    told = [m.content for m in (await agent(tell_model=True).run("Refund")).messages if m.is_error]
    assert (paid, told) == ([40], ["Error: the call was refused. At most 50."])


async def test_rules_are_found_beside_the_configuration_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "house_rules.py").write_text("def short(text):\n    return len(text) < 5")
    (file := tmp_path / "c.yaml").write_text(
        "middleware: [{use: guard, output: house_rules:short}]"
    )
    with pytest.raises(GuardError, match="short refused the reply"):
        await execute(ASK, None, ScriptedDriver(["Hello."]), config=ExecutionConfig.from_file(file))


async def test_a_result_is_not_reused_past_a_new_rule(tmp_path):
    driver = ScriptedDriver({str: "A secret."})
    config = ExecutionConfig(journal="memory", reuse=True, scope=str(tmp_path))
    for _ in range(2):
        rules = Guard(input=JUDGE.model_copy(update={"task": "Fine?"}), output=lambda text: True)
        judged = ScriptedDriver({str: "A secret.", Verdict: Verdict(allowed=True)})
        await execute(ASK, None, judged, config=config.replace(middleware=[rules]))
    assert judged.requests == []
    with pytest.raises(GuardError):
        await execute(ASK, None, driver, config=config.replace(middleware=Guard(output=no_secrets)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "has no rules"),
        ({"input": "secret"}, "module:attribute"),
        ({"input": 3}, "not int"),
        ({"output": ASK}, "must produce bool or Verdict"),
    ],
)
def test_a_wrong_rule_is_named(options, message):
    with pytest.raises(ConfigurationError, match=message):
        Guard(**options)


@pytest.mark.parametrize(
    "reply",
    [
        '```json\n{"text": "contrase\\u00f1a"}\n```',
        r'Here it is: {"text": "contrase\u00f1a"}',
        r'{"text": "http:\/\/example.com"}',
        r'{"text": "My\npin"}',
        RuntimeResponse(Note(text="My\tpin")),
    ],
)
async def test_an_escape_hides_nothing_from_a_rule(reply):
    guard = Guard(output=lambda text: not re.search(r"contraseña|http://|\bpin", text))
    with pytest.raises(GuardError):
        await Agent(ScriptedDriver([reply]), middleware=guard).run("Write", output_type=Note)


@pytest.mark.parametrize("data", ["secret".encode("utf-16"), rb'["\u0073ecret"]'])
async def test_a_file_is_checked_as_the_model_reads_it(data):
    agent = Agent(ScriptedDriver(["Read."]), middleware=Guard(input=no_secrets))
    with pytest.raises(GuardError):
        await agent.run("Read", attachments=[Attachment(media_type="text/plain", data=data)])
