import asyncio
import logging
import subprocess
import sys
import threading

import pytest
from stage import RelayEngine, Tools, call, flow, step, tool_results, using

import crewmaster
from crewmaster import (
    ConfigurationError,
    DriverError,
    ExecutionConfig,
    Operation,
    RunLockedError,
    ToolSchema,
    execute,
    execute_sync,
    run,
)
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.execution.observer import flush_observers
from crewmaster.plugins import PerLoop
from crewmaster.testing import ScriptedDriver


def python(code, **options):
    command = [sys.executable, "-W", "error", "-c", code]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options)


def test_importing_loads_nothing_from_outside():
    code = "import sys; old = set(sys.modules); import crewmaster; print(*set(sys.modules) - old)"
    loaded = {name.partition(".")[0] for name in python(code).stdout.split()}
    assert loaded - sys.stdlib_module_names == {"crewmaster"}


def test_every_exported_name_exists():
    assert all(getattr(crewmaster, name) for name in crewmaster.__all__)
    assert crewmaster.plugins.load_driver


def test_a_script_exits_in_silence_and_stores_nothing(tmp_path):
    done = python(
        "from crewmaster import Agent, DriverError, ExecutionConfig as C\n"
        "from crewmaster.testing import ScriptedDriver as S\n"
        "agent = Agent(S([DriverError('', True), 'ok']), config=C(retry_delay=0))\n"
        "print(agent.run_sync('Hi').text)",
        cwd=tmp_path,
    )
    assert (done.stdout, done.stderr, list(tmp_path.iterdir())) == ("ok\n", "", [])


async def test_execute_sync_works_twice_and_inside_a_running_loop():
    driver = ScriptedDriver(["one", "two"])
    assert [execute_sync(step("a", str), None, driver) for _ in range(2)] == ["one", "two"]


async def test_a_sync_function_leaves_the_loop_free_and_can_run_a_plan():
    released = threading.Event()

    def blocking() -> str:
        assert released.wait(30)
        return execute_sync(step("inner", str))

    async def release() -> int:
        released.set()
        return 0

    both = flow(Operation("blocking", function=blocking), Operation("release", function=release))
    result = await run(both, None, ScriptedDriver(["joined"]))
    assert (result.output["blocking"], result.usage.calls) == ("joined", 1)


async def test_no_task_outlives_a_failed_run():
    before = asyncio.all_tasks()
    driver = ScriptedDriver({"bad": DriverError("No."), "each": lambda _: asyncio.Event().wait()})
    pipeline = flow(step("each", str, for_each=int), step("bad", str))
    assert (await run(pipeline, None, driver, inputs=[[1, 2, 3]])).status == "failed"
    assert asyncio.all_tasks() == before


async def test_of_two_callers_of_one_run_the_second_is_told():
    began, may_end = asyncio.Event(), asyncio.Event()

    async def reply(request):
        began.set()
        await may_end.wait()
        return "ok"

    config = ExecutionConfig(runtime=ScriptedDriver(reply), journal=MemoryJournal(), run_id="r")
    first = asyncio.create_task(execute(step("a", str), config=config))
    await began.wait()
    with pytest.raises(RunLockedError):
        await execute(step("a", str), config=config)
    may_end.set()
    assert await first == "ok"


async def test_without_a_journal_the_applications_tool_is_unavailable_and_reuse_is_refused():
    driver = ScriptedDriver(using(call("search")))
    await execute(
        step("a", str, tool_scope="own"), None, driver, None, Tools(own=[ToolSchema("search")])
    )
    assert "unavailable" in tool_results(driver.requests[1])[0]
    with pytest.raises(ConfigurationError, match="'reuse' needs a journal"):
        await execute(step("a", str), None, driver, config=ExecutionConfig(reuse=True))


async def test_an_observer_that_hangs_or_raises_harms_nothing(caplog):
    run_is_over, seen = threading.Event(), []

    class Troubled:
        def observe(self, run_id, record):
            run_is_over.wait(30)
            seen.append((record.kind, record.status))
            raise RuntimeError("broken")

    config = ExecutionConfig(observers=[Troubled()])
    with caplog.at_level(logging.WARNING, "crewmaster"):
        assert await execute(step("a", str), None, ScriptedDriver(["ok"]), config=config) == "ok"
        assert not seen
        run_is_over.set()
        assert flush_observers(30)
    kinds = ["run", "operation", "turn", "model"]
    assert seen == [(k, "started") for k in kinds] + [(k, "done") for k in reversed(kinds)]
    assert caplog.messages == ["The observer Troubled raised RuntimeError."]


async def test_a_connections_sdk_is_imported_once_and_off_the_loop(tmp_path, monkeypatch):
    (tmp_path / "slow_sdk.py").write_text("import threading\nthread = threading.current_thread()")
    monkeypatch.syspath_prepend(tmp_path)
    closed = []

    async def close(connection):
        closed.append(connection)

    pool = PerLoop(object, close, imports=["slow_sdk"])
    first, second = await asyncio.gather(pool.get(), pool.get())
    await pool.aclose()
    assert sys.modules.pop("slow_sdk").thread is not threading.current_thread()
    assert [first] == [second] == closed


async def test_under_an_engine_a_caller_waits_out_a_brief_claim():
    refused = asyncio.Event()

    class Watched(MemoryJournal):
        async def open_run(self, *arguments):
            try:
                return await super().open_run(*arguments)
            except RunLockedError:
                refused.set()
                raise

    await (journal := Watched()).open_run("r", "a")
    config = ExecutionConfig(journal=journal, run_id="r", engine=RelayEngine())
    caller = asyncio.create_task(
        execute(step("a", str), config=config.replace(runtime=ScriptedDriver(["ok"])))
    )
    await refused.wait()
    await journal.close_run("r", "running")
    assert await caller == "ok"
