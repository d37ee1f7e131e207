import pytest
from stage import Draft, Score, flow, step

from crewmaster import (
    Budget,
    BudgetExceededError,
    ConfigurationError,
    ExecutionConfig,
    Operation,
    Price,
    RuntimeResponse,
    TokenUsage,
    execute,
    run,
)
from crewmaster.testing import ScriptedDriver

CHAIN = flow(step("a"), *(step(name, consumes=[Draft]) for name in "bcd"), produces=Draft)
REPLY = RuntimeResponse({"text": "x"}, token_usage=TokenUsage(600_000, 400_000))


@pytest.mark.parametrize("budget", [Budget(calls=2), Budget(tokens=1_500_000), Budget(money=2)])
async def test_a_spent_budget_stops_the_run_and_keeps_what_finished(config, budget):
    driver = ScriptedDriver({Draft: REPLY})
    with pytest.raises(BudgetExceededError, match=r"budget\.") as caught:
        await execute(CHAIN, config=config(driver, budget=budget, prices={"*": Price(1, 2)}))
    assert (list(caught.value.artifacts), len(driver.requests)) == (["a", "b"], 2)


async def test_parallel_work_cannot_overdraw_the_calls(config):
    driver = ScriptedDriver({Score: Score(points=1)})
    settings = config(driver, budget=Budget(calls=3))
    result = await run(step("each", Score, for_each=int), inputs=[[*range(9)]], config=settings)
    assert (len(driver.requests), len(result.artifacts), len(result.errors)) == (3, 3, 1)


async def test_usage_and_cost_add_up(config):
    settings = config(ScriptedDriver({Draft: REPLY}), prices={"scripted": Price(1, 2)})
    usage = (await run(CHAIN, config=settings)).usage
    assert (usage.calls, usage.total_tokens, usage.cost) == (4, 4_000_000, pytest.approx(5.6))


async def test_missing_usage_is_unknown_not_zero(config):
    usage = (await run(step("a", str), config=config(ScriptedDriver([RuntimeResponse("x")])))).usage
    assert (usage.total_tokens, usage.unreported_calls) == (None, 1)


async def test_a_money_budget_needs_a_price(config):
    with pytest.raises(ConfigurationError, match="'scripted' has no price"):
        await execute(CHAIN, config=config(ScriptedDriver([]), budget=Budget(money=1)))


async def test_a_budget_counts_across_resumes(durable, run_id):
    driver = ScriptedDriver({Draft: REPLY})
    for calls, status in ((2, "failed"), (3, "failed"), (4, "completed")):
        result = await run(CHAIN, config=durable(driver, run_id=run_id, budget=Budget(calls=calls)))
        assert (result.status, result.usage.calls, len(driver.requests)) == (status, calls, calls)


def chain_within(budget, **settings):
    async def inner() -> Draft:
        return await execute(CHAIN, config=ExecutionConfig(budget=budget, **settings))

    first = step("first", Score)
    return flow(first, Operation("inner", function=inner, after=[first]))


@pytest.mark.parametrize(
    ("inner", "outer", "calls"),
    [(Budget(calls=2), None, 3), (Budget(money=1), None, 2), (Budget(calls=9), Budget(calls=2), 2)],
)
async def test_a_run_inside_another_is_held_to_both_budgets(config, inner, outer, calls):
    driver = ScriptedDriver({Draft: REPLY, Score: Score(points=1)})
    with pytest.raises(BudgetExceededError):
        await execute(
            chain_within(inner, prices={"*": Price(1, 2)}), config=config(driver, budget=outer)
        )
    assert len(driver.requests) == calls


async def test_an_inner_budget_counts_across_resumes(durable, run_id):
    driver = ScriptedDriver({Draft: REPLY, Score: Score(points=1)})
    for calls, status in ((2, "failed"), (3, "failed"), (4, "completed")):
        result = await run(chain_within(Budget(calls=calls)), config=durable(driver, run_id=run_id))
        assert (result.status, len(driver.requests)) == (status, calls + 1)
