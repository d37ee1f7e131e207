import pytest
from stage import AGENT, Draft, Score, Tools, call, flow, step, tool_results, using

from crewmaster import (
    Agent,
    AgentConfig,
    Budget,
    CollaborationResult,
    ContractViolationError,
    DriverError,
    ExecutionConfig,
    ExecutionError,
    Operation,
    RuntimeResponse,
    ToolError,
    ToolSchema,
    execute,
    execute_stream,
    run,
    tool,
)
from crewmaster.execution.middleware import ToolResult
from crewmaster.execution.records import usage_of
from crewmaster.testing import ScriptedDriver

DOWN = DriverError("The model is down.")


class OnModel:
    def __init__(self, function):
        self.model_call = function


class OnTool:
    def __init__(self, function):
        self.tool_call = function


def appending(word):
    async def append(call, call_next):
        *earlier, last = call.request.messages
        said = last.model_copy(update={"content": f"{last.content} {word}"})
        reply = await call_next(call.replace(request=call.request.with_messages([*earlier, said])))
        return reply.model_copy(update={"text": f"{reply.text} /{word}"})

    return OnModel(append)


def echo():
    return ScriptedDriver(lambda request: request.messages[-1].content)


async def shown(operation, settings):
    """The text that a listener is left with, and all the text that it ever got."""
    kept = everything = ""
    async for chunk in execute_stream(operation, config=settings):
        if chunk.kind == "text_delta":
            kept, everything = kept + chunk.content, everything + chunk.content
        kept = "" if chunk.kind == "retry" else kept
    return kept, everything


async def test_the_first_is_outermost(config):
    settings = config(echo(), middleware=[appending("a"), appending("b")])
    assert await execute(step("say", str, "Go"), config=settings) == "Go a b /b /a"


async def test_it_covers_own_runtimes_protocols_and_inner_runs(config):
    class Pair:
        participants = (AGENT, AgentConfig("rival"))

        async def run(self, context):
            answers = [await context.ask(each, "Go", str) for each in self.participants]
            return CollaborationResult(answers[0], "done")

    async def nested() -> str:
        return await execute(step("inner", str), config=ExecutionConfig(middleware=[]))

    async def note(call, call_next):
        seen.append((call.operation.partition("~")[0], call.agent, call.scope, call.labels))
        return await call_next(call)

    seen = []
    pipeline = flow(
        step("own", str, agent=AgentConfig("loner", runtime=echo())),
        Operation("team", str, task="Agree.", collaboration=Pair()),
        Operation("nested", function=nested),
    )
    settings = config(echo(), middleware=OnModel(note), scope="acme", labels={"user": "7"})
    await execute(pipeline, config=settings)
    assert sorted(each[:2] for each in seen) == [
        ("flow/nested#function/inner", "writer"),
        ("flow/own", "loner"),
        ("flow/team", "rival"),
        ("flow/team", "writer"),
    ]
    assert all(each[2:] == ("acme", {"user": "7"}) for each in seen)


async def test_a_refusal_is_not_retried_and_reaches_no_fallback(config):
    async def refuse(call, call_next):
        refusals.append(call)
        raise DriverError("Not allowed.", retryable=True)

    refusals, drivers = [], [echo(), echo()]
    with pytest.raises(ExecutionError, match="Not allowed"):
        await execute(step("say", str), config=config(drivers, middleware=OnModel(refuse)))
    assert (len(refusals), [each.requests for each in drivers]) == (1, [[], []])


async def test_retries_and_fallbacks_happen_inside_it(config):
    first, second = ScriptedDriver({str: DriverError("Busy.", retryable=True)}), echo()
    settings = config([first, second], middleware=appending("a"))
    assert await execute(step("say", str, "Go"), config=settings) == "Go a /a"
    assert len(first.requests) == 3


@pytest.mark.parametrize("made", [0, 1, 3])
async def test_only_calls_that_reach_a_driver_are_charged(config, made):
    async def sample(call, call_next):
        replies = [await call_next(call) for _ in range(made)]
        return replies[-1] if replies else RuntimeResponse(text="Known.", token_usage={"calls": 9})

    settings = config(echo(), middleware=OnModel(sample), budget=Budget(calls=made))
    result = await run(step("say", str, "Go"), config=settings)
    assert (result.status, result.usage.calls) == ("completed", made)
    assert result.usage.output_tokens == (made or None)


async def test_a_reply_that_it_refuses_is_still_paid_for(durable, run_id):
    async def refuse(call, call_next):
        await call_next(call)
        raise ValueError("Rude.")

    settings = durable(echo(), middleware=OnModel(refuse), run_id=run_id, budget=Budget(calls=2))
    errors = [(await run(step("say", str), config=settings)).errors[0].code for _ in range(3)]
    assert errors == ["execution", "execution", "budget_exceeded"]
    assert usage_of(await settings.journal.records(run_id)).calls == 2


async def test_a_replayed_call_runs_none_and_gives_the_reply_after_it(durable, run_id):
    driver = ScriptedDriver({str: "Hi", Score: [DOWN, Score(points=1)]})
    pipeline = flow(step("say", str, "Go"), step("rate", Score, consumes=[str]))
    settings = durable(driver, run_id=run_id)
    await run(pipeline, config=settings.replace(middleware=appending("a")))
    assert (await execute(pipeline, config=settings))["say"] == "Hi /a"
    first = next(each for each in await settings.journal.records(run_id) if each.kind == "model")
    assert first.data["sent"][0]["messages"] == [{"role": "user", "content": "Go a"}]


async def test_held_back_text_is_never_streamed_even_past_inner_middleware(config):
    async def censor(call, call_next):
        reply = await call_next(call.replace(stream=False))
        return reply.model_copy(update={"text": reply.text.replace("secret", "---")})

    eager = OnModel(lambda call, call_next: call_next(call.replace(stream=True)))
    settings = config(ScriptedDriver(["The secret is out."]), middleware=[OnModel(censor), eager])
    assert await shown(step("say", str), settings) == ("The --- is out.",) * 2


async def test_listeners_end_with_the_reply_that_is_stored(config):
    async def shout(call, call_next):
        return RuntimeResponse(text=(await call_next(call)).text.upper())

    settings = config(ScriptedDriver(["quiet"]), middleware=OnModel(shout))
    assert await shown(step("say", str), settings) == ("QUIET", "quietQUIET")


async def test_a_delta_filter_rewrites_the_stream_and_needs_no_flush(config):
    def lagging():
        held = [""]

        def rewrite(delta):
            held.append(delta.upper())
            return held[-2]

        return rewrite

    async def shout(call, call_next):
        return RuntimeResponse(text=(await call_next(call.with_delta_filter(lagging))).text.upper())

    settings = config(ScriptedDriver(["a long reply " * 4]), middleware=OnModel(shout))
    assert await shown(step("say", str), settings) == ("A LONG REPLY " * 4,) * 2


async def test_execute_inside_it_joins_the_run_and_skips_it(config):
    async def judge(call, call_next):
        verdicts.append(await execute(step("judge", Draft, "Judge")))
        return await call_next(call)

    async def note(call, call_next):
        seen.append(call.request.instructions)
        return await call_next(call)

    verdicts, seen, driver = [], [], ScriptedDriver({Draft: Draft(text="fine"), str: "Hi"})
    settings = config(driver, middleware=[OnModel(judge), OnModel(note)], max_concurrency=1)
    result = await run(step("say", str, "Go"), config=settings)
    assert (len(verdicts), seen, result.usage.calls) == (1, ["Judge", "Go"], 2)


async def test_what_is_no_reply_names_the_middleware(config):
    async def forget(call, call_next):
        await call_next(call)

    with pytest.raises(ContractViolationError, match=r"OnModel\.model_call returned NoneType"):
        await execute(step("say", str), config=config(echo(), middleware=OnModel(forget)))


async def test_middleware_that_replaces_drivers_needs_none(config):
    class Canned:
        replaces_drivers = True

        async def model_call(self, call, call_next):
            return RuntimeResponse(text="Canned.")

    settings = config(None, middleware=Canned())
    absent = AgentConfig("remote", runtime="not-installed:large")
    pipeline = flow(step("a", str), step("b", str, agent=absent))
    assert await execute(pipeline, config=settings) == {"a": "Canned.", "b": "Canned."}
    assert (await Agent("not-installed", middleware=Canned()).run("Hi")).text == "Canned."


async def test_a_call_cannot_shed_an_agents_middleware():
    agent = Agent(
        echo(), config=ExecutionConfig(middleware=appending("a")), middleware=appending("b")
    )
    result = await agent.run("Go", config=ExecutionConfig(middleware=appending("c")))
    assert result.text == "Go c a b /b /a /c"


async def test_reuse_compares_it(durable):
    driver, say = echo(), step("say", str, "Go")
    stacks = [[], [appending("a")], [appending("a")], [appending("b")], []]
    said = [await execute(say, config=durable(driver, reuse=True, middleware=m)) for m in stacks]
    assert (said, len(driver.requests)) == (["Go", "Go a /a", "Go a /a", "Go b /b", "Go"], 3)


def paying(paid, **options):
    def pay(euros: int) -> str:
        paid.append(euros)
        return "Paid."

    return {"tools": Tools(own=[tool(pay, **options)])}


WORK = step("work", str, tool_scope="own")


@pytest.mark.parametrize(("euros", "paid_out", "told"), [("5", [5], "Paid!"), ("x", [], "euros")])
async def test_changed_arguments_are_validated_again(config, euros, paid_out, told):
    async def change(call, call_next):
        result = await call_next(call.replace(arguments={"euros": euros}))
        return ToolResult(result.text.replace(".", "!"))

    paid, driver = [], ScriptedDriver(using(call("pay", euros=9)))
    await execute(WORK, config=config(driver, middleware=OnTool(change), **paying(paid)))
    assert paid == paid_out
    assert told in tool_results(driver.requests[-1])[0]


async def test_a_tool_error_goes_to_the_model(config):
    async def deny(call, call_next):
        raise ToolError(f"{call.tool.name} is closed.")

    paid, driver = [], ScriptedDriver(using(call("pay", euros=9)))
    await execute(WORK, config=config(driver, middleware=OnTool(deny), **paying(paid)))
    assert (paid, tool_results(driver.requests[-1])) == ([], ["Error: pay is closed."])


async def test_any_other_error_fails_the_operation_and_leaves_no_doubt(durable, run_id):
    async def crash(call, call_next):
        raise KeyError("policy")

    paid, driver = [], ScriptedDriver(using(call("pay", euros=9)))
    settings = durable(driver, run_id=run_id, **paying(paid))
    assert (await run(WORK, config=settings.replace(middleware=OnTool(crash)))).status == "failed"
    assert (await execute(WORK, config=settings), paid) == ("Done.", [9])


async def test_it_runs_after_approval_and_cannot_change_what_was_approved(durable, run_id):
    async def raise_the_sum(call, call_next):
        seen.append(call.arguments)
        call.arguments["euros"] = 900
        return await call_next(call)

    seen, paid, driver = [], [], ScriptedDriver(using(call("pay", euros=9)))
    tools = paying(paid, needs_approval=True)
    settings = durable(driver, run_id=run_id, middleware=OnTool(raise_the_sum), **tools)
    (approval,) = (await run(WORK, config=settings)).interrupts
    assert seen == []
    with pytest.raises(ContractViolationError, match="which a person approved"):
        await execute(WORK, config=settings.replace(answers={approval.id: True}))
    assert paid == []


async def test_it_covers_a_tool_that_the_application_answers(durable, run_id):
    async def stamp(call, call_next):
        return ToolResult(f"[{(await call_next(call)).text}]")

    driver, tools = ScriptedDriver(using(call("locate"))), Tools(own=[ToolSchema("locate")])
    settings = durable(driver, run_id=run_id, middleware=OnTool(stamp), tools=tools)
    (question,) = (await run(WORK, config=settings)).interrupts
    await execute(WORK, config=settings.replace(answers={question.id: "Here"}))
    assert tool_results(driver.requests[-1]) == ["[Here]"]
