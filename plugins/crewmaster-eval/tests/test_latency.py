"""The clock is the tests' own: only a driver moves it."""

import time

import pytest

from crewmaster import AgentConfig, DriverError, ExecutionConfig, Operation
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.testing import ScriptedDriver
from crewmaster_eval import PerformanceReview

ECHO = Operation("echo", str, agent=AgentConfig("a"), task="{{ deps.str }}", consumes=[str])
CASES = [{"input": text, "expected": "ok"} for text in "abcd"]


@pytest.fixture
def taking(monkeypatch):
    """Makes a driver whose calls take these seconds in turn. A negative one ends in an outage."""
    now = [float(int(time.time()))]
    monkeypatch.setattr(time, "time", lambda: now[0])

    def driver(*seconds):
        left = iter(seconds)

        def reply(request):
            now[0] += abs(taken := next(left))
            return "ok" if taken > 0 else DriverError("down")

        return ScriptedDriver(reply)

    return driver


async def test_a_drivers_start_is_left_out_for_all_variants_and_after_a_resume(taking):
    journal = MemoryJournal()
    for driver, resume in ((taking(60, *[1] * 7), False), (taking(), True)):
        config = ExecutionConfig(runtime=driver, journal=journal)
        review = PerformanceReview(ECHO, CASES, variants={"a": {}, "same": {}}, config=config)
        result = await review.run(concurrency=1, resume=resume)
        assert [each.latency for each in result.variants.values()] == [{"median": 1, "p95": 1}] * 2
        assert "3 of 4" in result.to_html()


async def test_a_review_that_is_all_warm_up_says_so(taking):
    config = ExecutionConfig(runtime=taking(60))
    result = await PerformanceReview(ECHO, CASES[:1], config=config).run()
    assert result.baseline.latency["median"] == 60
    assert "all, with start-up" in result.to_html()


async def test_a_resumed_case_took_as_long_as_the_calls_that_were_answered(taking):
    draft = Operation("draft", str, agent=AgentConfig("a"), task="Draft.")
    both = Operation("both", str, agent=AgentConfig("a"), task="Polish.", sub_operations=[draft])
    journal = MemoryJournal()
    for driver in (taking(2, -100), taking(-200), taking(3)):
        config = ExecutionConfig(runtime=driver, journal=journal)
        result = await PerformanceReview(both, [{"expected": "ok"}], config=config).run(resume=True)
    (outcome,) = result.baseline.outcomes
    assert (outcome.score, outcome.trial.seconds) == (1, 5)
