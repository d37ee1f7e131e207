import pytest
from stage import Draft, Tools, call, flow, step, tool_results, using

from crewmaster import (
    InvalidAnswerError,
    Operation,
    Refusal,
    RunPaused,
    ToolSchema,
    ask_person,
    execute,
    run,
    tool,
)
from crewmaster.testing import ScriptedDriver

WORK = step("work", str, tool_scope="own")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def desk(durable, run_id, paid):
    """Runs WORK, or another operation, with a model that makes the given calls."""

    def pay(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    stock = ToolSchema("stock", "How many are left.", output_schema={"type": "integer"})
    tools = Tools(own=[tool(pay, needs_approval=True), stock, ask_person])

    def open_desk(*calls, operation=WORK):
        driver = ScriptedDriver({str: using(*calls), Draft: Draft(text="done")})

        def go(answers=None):
            settings = durable(driver, tools=tools, run_id=run_id, answers=answers or {})
            return run(operation, config=settings)

        return go, driver

    return open_desk


async def test_two_approvals_are_answered_one_at_a_time(desk, paid):
    go, driver = desk(call("pay", amount=1), call("pay", amount=2))
    first, second = (await go()).interrupts
    assert (first.kind, first.arguments, paid) == ("approval", {"amount": 1}, [])
    assert list((await go({second.id: True})).interrupts) == [first]
    assert (await go({first.id: Refusal("Too much.")})).output == "Done."
    assert paid == [2]
    assert tool_results(driver.requests[-1]) == [
        "Error: the call was refused. Reason: Too much.",
        "paid 2",
    ]
    assert len(driver.requests) == 2


async def test_independent_work_finishes_before_the_pause(desk):
    pipeline = flow(WORK, step("free"), step("blocked", int, consumes=[str]))
    result = await desk(call("pay", amount=1), operation=pipeline)[0]()
    assert (result.status, list(result.artifacts)) == ("paused", ["free"])


async def test_the_application_and_a_person_can_answer(desk):
    go, driver = desk(call("stock"), call("ask_person", question="Which?", choices=["a", "b"]))
    stock, question = (await go()).interrupts
    assert (stock.kind, question.kind, question.question) == ("tool", "question", "Which?")
    await go({stock.id: 7, question.id: "b"})
    assert tool_results(driver.requests[-1]) == ["7", "b"]


async def test_one_bad_answer_stores_none_and_the_run_stays_paused(desk, paid):
    go, _ = desk(call("pay", amount=1), call("stock"))
    approval, stock = (await go()).interrupts
    for answers in ({approval.id: True, stock.id: "many"}, {approval.id: "yes"}, {"other": True}):
        with pytest.raises(InvalidAnswerError):
            await go(answers)
    assert (list((await go()).interrupts), paid) == ([approval, stock], [])


async def test_an_answer_cannot_be_taken_back(desk):
    go, _ = desk(call("pay", amount=1))
    (approval,) = (await go()).interrupts
    await go({approval.id: False})
    with pytest.raises(InvalidAnswerError, match="another answer"):
        await go({approval.id: True})


async def test_a_plan_inside_a_function_pauses_the_whole_run(desk, paid):
    async def outer() -> str:
        return await execute(WORK)

    go, driver = desk(call("pay", amount=5), operation=Operation("outer", function=outer))
    (approval,) = (await go()).interrupts
    assert (await go({approval.id: True})).output == "Done."
    assert (paid, len(driver.requests)) == ([5], 2)


async def test_execute_raises_the_pause(durable):
    settings = durable(ScriptedDriver(using(call("stock"))), tools=Tools(own=[ToolSchema("stock")]))
    with pytest.raises(RunPaused) as caught:
        await execute(WORK, config=settings)
    assert (await settings.journal.get_run(caught.value.run_id)).status == "paused"
