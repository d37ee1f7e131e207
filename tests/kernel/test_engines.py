import asyncio

import pytest
from stage import Draft, RelayEngine, Score, flow, step

from crewmaster import (
    Budget,
    ConfigurationError,
    EngineError,
    ExecutionConfig,
    PluginNotFoundError,
    RunLockedError,
    execute,
    run,
)
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.runner.remote import Outpost
from crewmaster.testing import ScriptedDriver

WRITE = step("write", str)


class Unreachable:
    async def run(self, job):
        error = EngineError("No server.")
        await job.stop(error, began=False)
        raise error


class Forgetful:
    """It takes the run, and the caller leaves."""

    async def run(self, job):
        raise TimeoutError


class WithWorker:
    def __init__(self, **settings):
        self._settings = settings

    async def run(self, job):
        job.config = job.config.replace(**self._settings)
        return await RelayEngine().run(job)


@pytest.fixture
def config():
    return ExecutionConfig(
        runtime=ScriptedDriver({str: "Hi."}), journal=MemoryJournal(), run_id="r"
    )


async def status_after_outage(config):
    with pytest.raises(EngineError):
        await execute(WRITE, config=config.replace(engine=Unreachable()))
    return (await config.journal.get_run("r")).status


async def test_an_unreachable_engine_fails_a_new_run_and_leaves_an_old_one(config):
    assert await status_after_outage(config) == "failed"
    assert (await config.journal.records("r"))[-1].data["errors"][0]["error"] == "No server."
    await execute(WRITE, config=config)
    assert [await status_after_outage(config) for _ in range(2)] == ["completed"] * 2


async def test_a_run_that_an_engine_has_is_not_also_done_here(config):
    with pytest.raises(TimeoutError):
        await execute(WRITE, config=config.replace(engine=Forgetful()))
    with pytest.raises(RunLockedError, match="under way on an engine"):
        await execute(WRITE, config=config)
    assert (await status_after_outage(config), config.runtime.requests) == ("running", [])
    assert await execute(WRITE, config=config.replace(take_over=True)) == "Hi."


async def test_a_secret_hint_is_the_workers_own_and_is_never_stored(config):
    def hints(key):
        return {"extra_headers": {"x-api-key": key}}

    config = config.replace(runtime_hints={"stop": ["***"], **hints("the-callers-key")})
    with pytest.raises(ConfigurationError, match="'extra_headers' holds a secret"):
        await execute(WRITE, config=config.replace(engine=WithWorker(runtime_hints={})))
    worker = WithWorker(runtime_hints=hints("the-workers-key"))
    await execute(WRITE, config=config.replace(engine=worker))
    assert config.runtime.requests[0].runtime_hints == {"stop": ["***"], **hints("the-workers-key")}
    assert "s-key" not in repr(await config.journal.records("r"))


async def test_the_call_of_a_lost_worker_goes_back_to_the_budget(config):
    called = asyncio.Event()

    async def reply(request):
        if not called.is_set():
            called.set()
            await asyncio.Event().wait()
        return "Hi."

    class LosesAWorker:
        async def run(self, job):
            outpost = Outpost(WRITE, job.config)

            async def dispatch(task):
                lost = asyncio.create_task(outpost.perform(task))
                await called.wait()
                lost.cancel()
                await asyncio.wait([lost])
                return await outpost.perform(task, again=True)

            course = outpost.course(await outpost.brief(job.run_id), dispatch)
            return await job.result(await outpost.conclude(await course.run()))

    settings = {"runtime": ScriptedDriver(reply), "budget": Budget(calls=1)}
    assert await execute(WRITE, config=config.replace(engine=LosesAWorker(), **settings)) == "Hi."


async def test_an_operation_that_never_started_has_no_record(config):
    pipeline = flow(step("draft"), step("score", Score, consumes=[Draft]))
    settings = {"runtime": ScriptedDriver([ValueError("Down.")]), "keep_going": True}
    await run(pipeline, config=config.replace(engine=RelayEngine(), **settings))
    records = await config.journal.records("r")
    assert {each.path for each in records if each.kind == "operation"} == {"flow", "flow/draft"}


def test_a_worker_with_a_misspelt_runtime_does_not_start(config):
    with pytest.raises(PluginNotFoundError, match="opnai"):
        Outpost(WRITE, config.replace(runtime="opnai:x"))
