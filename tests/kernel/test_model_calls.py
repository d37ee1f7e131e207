import asyncio
import collections
import selectors
import time

import pytest
from stage import Score, flow, step

from crewmaster import (
    AgentConfig,
    Budget,
    BudgetExceededError,
    ContractViolationError,
    DriverError,
    ExecutionConfig,
    ModelCallError,
    Operation,
    Price,
    PromptTooLongError,
    RateLimit,
    RuntimeRequest,
    RuntimeResponse,
    TokenUsage,
    execute,
    run,
)
from crewmaster.execution.middleware import ModelCall
from crewmaster.runner.effects import layers
from crewmaster.runner.effects.throttle import Throttle
from crewmaster.runner.state.ledger import Ledger
from crewmaster.testing import ScriptedDriver

BUSY = DriverError("Busy.", retryable=True)


@pytest.fixture
def simulate(monkeypatch):
    """Runs a coroutine on a clock that starts at 0 and jumps over every wait."""
    now = 0.0

    class Jumping(selectors.DefaultSelector):
        def select(self, timeout=None):
            nonlocal now
            now += timeout or 0
            return super().select(timeout and 0)

    monkeypatch.setattr(time, "monotonic", lambda: now)

    def run(work):
        with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(Jumping())) as runner:
            return runner.run(work)

    return run


def timed(*replies):
    """A driver that notes when it is called. Its last reply repeats."""
    times = []

    def reply(request):
        times.append(round(time.monotonic(), 3))
        return replies[min(len(times), len(replies)) - 1]

    return ScriptedDriver(reply), times


def ask(runtime, operation=None, **settings):
    return execute(operation or step("a", str), None, runtime, config=ExecutionConfig(**settings))


def test_only_the_failed_call_is_retried_with_growing_waits(simulate):
    driver, times = timed(Score(points=1), BUSY, BUSY, "ok")
    simulate(ask(driver, flow(step("first", Score), step("a", str, consumes=[Score]))))
    assert len(times) == 4
    assert 0.375 <= times[2] - times[1] <= 0.625 < 0.75 <= times[3] - times[2] <= 1.25


def test_retries_are_bounded_and_the_cause_is_chained(simulate):
    driver, times = timed(BUSY)
    with pytest.raises(ModelCallError) as caught:
        simulate(ask(driver, max_retries=3))
    assert (len(times), caught.value.__cause__) == (4, BUSY)


def test_a_lasting_error_is_not_retried(simulate):
    driver, times = timed(DriverError("Wrong key.", status=401))
    with pytest.raises(ModelCallError, match="Wrong key"):
        simulate(ask(driver))
    assert len(times) == 1


def test_a_429_holds_back_every_run_for_as_long_as_it_asks(simulate):
    driver, times = timed(DriverError("Slow down.", True, 30, status=429), "ok")

    async def late():
        await asyncio.sleep(1)
        return await ask(driver)

    async def both():
        return await asyncio.gather(asyncio.sleep(0), ask(driver), late())

    simulate(both())
    assert min(times[1:]) >= times[0] + 30


def test_a_call_that_hangs_is_cut_and_tried_again(simulate):
    driver = ScriptedDriver([lambda request: asyncio.Event().wait(), "ok"])
    assert simulate(ask(driver, timeout=5)) == "ok"


@pytest.mark.parametrize(
    ("limit", "gap"),
    [(RateLimit(requests_per_minute=30), 2), (RateLimit(tokens_per_minute=600), 10)],
)
def test_rate_limits_space_the_calls_of_separate_runs(simulate, limit, gap):
    driver, times = timed(RuntimeResponse("ok", token_usage=TokenUsage(90, 10)))

    async def three():
        for _ in range(3):
            await ask(driver, rate_limits={"scripted": limit})

    simulate(three())
    assert [times[1] - times[0], times[2] - times[1]] == pytest.approx([gap, gap])


async def test_concurrency_is_shared_by_drivers_of_one_endpoint():
    at_work, most = 0, 0

    async def reply(request):
        nonlocal at_work, most
        at_work += 1
        most = max(most, at_work)
        await asyncio.sleep(0.01)
        at_work -= 1
        return "ok"

    drivers = [ScriptedDriver(reply) for _ in range(6)]
    for driver in drivers:
        driver.endpoint = "http://127.0.0.1:1/shared"
    await asyncio.gather(*(ask(d, rate_limits={"*": RateLimit(concurrency=2)}) for d in drivers))
    assert most <= 2


async def test_the_next_runtime_takes_over_without_the_model_hint():
    first, second = ScriptedDriver({str: BUSY}), ScriptedDriver(["ok"])
    hints = {"model": "big", "seed": 1}
    assert await ask([first, second], runtime_hints=hints, retry_delay=0) == "ok"
    assert [r.runtime_hints for r in first.requests] == [hints] * 3
    assert second.requests[0].runtime_hints == {"seed": 1}


async def test_a_driver_that_breaks_its_contract_is_named():
    class Sloppy:
        async def execute(self, request):
            return "text"

    with pytest.raises(ContractViolationError, match=r"Sloppy\.execute returned str"):
        await ask(Sloppy())


async def test_a_key_from_the_environment_never_reaches_an_error(monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "sk-very-secret-value")
    with pytest.raises(ModelCallError) as caught:
        await ask(ScriptedDriver([RuntimeError("bad key sk-very-secret-value")]))
    assert "very-secret" not in str(caught.value)


@pytest.mark.parametrize("limit", [RateLimit(concurrency=1), RateLimit(requests_per_minute=60)])
def test_a_call_that_waited_at_a_rate_limit_is_held_to_the_budget(simulate, limit):
    async def reply(request):
        await asyncio.sleep(0.1)
        return RuntimeResponse("ok", token_usage=TokenUsage(900, 100))

    driver, pipeline = ScriptedDriver(reply), flow(*(step(f"s{n}", str) for n in range(9)))
    with pytest.raises(BudgetExceededError):
        simulate(ask(driver, pipeline, budget=Budget(tokens=2000), rate_limits={"*": limit}))
    assert len(driver.requests) == 2


def pacing_provider(per_second):
    """Answers so many calls in each second, and tells the others when the next one begins."""
    served = collections.Counter()

    async def reply(request):
        second, fraction = divmod(time.monotonic(), 1)
        if served[second] >= per_second:
            return DriverError("Slow down.", True, 1 - fraction + 1e-6, status=429)
        served[second] += 1
        await asyncio.sleep(0.05)
        return "ok"

    return ScriptedDriver(reply)


def test_a_provider_that_only_paces_fails_nothing_and_is_not_hammered(simulate):
    driver, each = pacing_provider(20), step("each", str, for_each=int)
    settings = ExecutionConfig(max_retries=0)
    assert (
        simulate(execute(each, None, driver, inputs=[[*range(200)]], config=settings))
        == ["ok"] * 200
    )
    assert len(driver.requests) < 330
    assert time.monotonic() < 15


def test_a_429_for_ever_is_an_outage(simulate):
    with pytest.raises(ModelCallError, match="Slow down"):
        simulate(ask(ScriptedDriver({str: DriverError("Slow down.", True, status=429)})))


def test_pacing_holds_no_run_that_has_a_fallback(simulate):
    paced, times = timed(DriverError("Slow down.", True, 30, status=429))

    async def two():
        return [await ask([paced, ScriptedDriver(["spare"])]) for _ in range(2)]

    assert (simulate(two()), times, time.monotonic()) == (["spare"] * 2, [0], 0)


def test_a_paced_runtime_is_waited_for_if_its_fallback_is_down(simulate):
    paced, times = timed(DriverError("Slow down.", True, 30, status=429), "ok")
    assert simulate(ask([paced, ScriptedDriver([DriverError("Down.")])])) == "ok"
    assert times == [0, 30]


def test_an_inner_run_honours_its_own_rate_limits(simulate):
    driver, times = timed("ok")
    limited = ExecutionConfig(rate_limits={"*": RateLimit(requests_per_minute=30)})

    async def twice() -> list[str]:
        return [await execute(step("inner", str), config=limited) for _ in range(2)]

    simulate(ask(driver, Operation("twice", function=twice)))
    assert times == [0, 2]


@pytest.mark.parametrize(
    ("reasons", "kind"),
    [(["prompt_too_long"], PromptTooLongError), (["prompt_too_long", None], ModelCallError)],
)
async def test_a_prompt_that_no_runtime_can_take_is_its_own_error(reasons, kind):
    with pytest.raises(ModelCallError) as caught:
        await ask([ScriptedDriver([DriverError("No.", reason=each)]) for each in reasons])
    assert type(caught.value) is kind


async def test_a_cost_says_how_many_calls_it_leaves_out():
    free = AgentConfig("other", runtime=ScriptedDriver({str: "ok"}, model="unpriced"))
    pipeline = flow(step("a", str), step("b", str, agent=free))
    settings = ExecutionConfig(prices={"scripted": Price(1, 1)})
    usage = (await run(pipeline, None, ScriptedDriver({str: "ok"}), config=settings)).usage
    assert (usage.calls, usage.unpriced_calls, (usage + usage).unpriced_calls) == (2, 1, 2)


def test_the_layers_work_with_no_plan(simulate):
    times, replies = [], iter([None, BUSY, "ok"])

    async def reply(request):
        times.append(time.monotonic())
        return next(replies) or await asyncio.Event().wait()

    driver = ScriptedDriver(reply)
    ledger, throttle, retried = Ledger(Budget(calls=1)), Throttle(), []

    async def note(error, wait):
        retried.append(str(error))

    send = layers.chain(
        [
            layers.Retry(2, 0, throttle, note),
            layers.RateLimiter(throttle, RateLimit(requests_per_minute=6)),
            layers.Budget(ledger, lambda tokens: Price(1e6, 0), lambda usage, charge: None),
            layers.Timeout(5),
        ],
        lambda call: driver.execute(call.request),
    )
    call = ModelCall(RuntimeRequest("Hi"))
    assert simulate(send(call)).token_usage.cost == ledger.spent.money == 1
    assert (times, retried) == ([0, 10, 20], ["No reply within 5 s (timeout).", "Busy."])
    with pytest.raises(BudgetExceededError):
        simulate(send(call))
