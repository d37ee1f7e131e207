"""A run outlives its workers, its server and its caller, and pays for no finished call twice."""

import asyncio
import json

import pytest
from fleet import until
from temporal_server import TemporalServer

from crewmaster import Budget, execute, execute_stream, run
from crewmaster.errors import EngineError
from crewmaster.plugins import as_plugin

pytestmark = [pytest.mark.servers, pytest.mark.timeout(240)]

ANSWER = "end hold one"


def assert_paid_once(fleet):
    """Four model calls and a payment. Only the call that was in flight may have begun again."""
    assert list(fleet.count("end").values()) == [1] * 5
    in_flight = fleet.events("start")[2][0]
    assert {path for path, times in fleet.count("start").items() if times > 1} <= {in_flight}


async def collect(stream, into):
    async for chunk in stream:
        into.append(chunk)


async def test_a_killed_workers_run_goes_on_in_another(fleet_for):
    fleet, chunks = fleet_for("relay", failover=5), []
    doomed = await fleet.worker()
    stream = execute_stream(fleet.operation, config=fleet.config())
    caller = asyncio.create_task(collect(stream, chunks))
    await fleet.is_held()
    await until(lambda: [each.kind for each in chunks[-2:]] == ["tool_result", "text_delta"])
    heir, shown = await fleet.worker(), len(chunks)
    doomed.kill()
    doomed.wait()
    fleet.release()
    await caller
    assert (chunks[-1].output, chunks[-1].usage.calls) == (ANSWER, 4)
    assert (chunks[shown].kind, chunks[shown].node_name) == ("retry", "held")
    assert [pid for _, pid, _ in fleet.events("end")] == [doomed.pid] * 3 + [heir.pid] * 2
    assert_paid_once(fleet)


async def test_a_killed_workers_call_is_not_charged_to_the_budget(fleet_for):
    fleet = fleet_for("relay", failover=5)
    doomed, config = await fleet.worker(), fleet.config().replace(budget=Budget(calls=4))
    caller = asyncio.create_task(execute(fleet.operation, config=config))
    await fleet.is_held()
    await fleet.worker()
    doomed.kill()
    doomed.wait()
    fleet.release()
    assert await caller == ANSWER


async def test_a_run_outlives_a_restart_of_the_server(fleet_for, tmp_path):
    with TemporalServer(tmp_path) as server:
        fleet = fleet_for("relay", address=server.address, failover=15)
        await fleet.worker()
        caller = asyncio.create_task(execute(fleet.operation, config=fleet.config()))
        await fleet.is_held()
        server.kill()
        fleet.release()
        await until(lambda: len(fleet.events("end")) == 4)  # it ends with nobody to tell
        assert not caller.done()
        await asyncio.to_thread(server.start)
        assert await caller == ANSWER
    assert_paid_once(fleet)


async def test_a_stopped_worker_hands_its_work_over(fleet_for):
    fleet = fleet_for("relay", failover=200)  # so that no timeout can do the handing over
    leaving = await fleet.worker("--grace", "0")
    caller = asyncio.create_task(execute(fleet.operation, config=fleet.config()))
    await fleet.is_held()
    leaving.terminate()
    assert await asyncio.to_thread(leaving.wait) == 0
    assert "Traceback" not in leaving.err.read_text()
    fleet.release()
    await fleet.worker()
    assert await asyncio.wait_for(caller, 100) == ANSWER
    assert_paid_once(fleet)


async def test_a_killed_caller_cancels_nothing_and_another_attaches(fleet_for):
    fleet = fleet_for("relay")
    await fleet.worker()
    first = fleet.command("run", "--run-id", fleet.run_id)
    await fleet.is_held()
    first.kill()
    first.wait()
    fleet.release()
    await until(lambda: len(fleet.events("end")) == 5)
    second = fleet.command("resume", fleet.run_id)
    assert await asyncio.to_thread(second.wait) == 0, second.err.read_text()
    assert json.loads(second.out.read_text()) == ANSWER
    report = fleet.command("report", fleet.run_id, "-o", "report.html")
    assert await asyncio.to_thread(report.wait) == 0, report.err.read_text()
    assert ANSWER in (fleet.folder / "report.html").read_text()
    assert list(fleet.count("start").values()) == [1] * 4


async def test_a_caller_detaches_and_attaches_to_the_same_workflow(fleet_for):
    fleet, chunks = fleet_for("relay", on_leave="detach"), []
    await fleet.worker()
    caller = asyncio.create_task(execute(fleet.operation, config=fleet.config()))
    await fleet.is_held()
    caller.cancel()
    await asyncio.wait([caller])
    workflow = await fleet.workflow()
    before = await workflow.describe()
    stream = execute_stream(fleet.operation, config=fleet.config())
    caller = asyncio.create_task(collect(stream, chunks))
    async for event in workflow.fetch_history_events(wait_new_event=True):
        if event.HasField("workflow_execution_signaled_event_attributes"):
            break
    fleet.release()
    await caller
    assert [(each.kind, each.node_name) for each in chunks] == [
        ("text_delta", "last"),
        ("node_complete", "last"),
        ("final", "flow"),
    ]
    assert (chunks[-1].output, (await workflow.describe()).run_id) == (ANSWER, before.run_id)
    assert list(fleet.count("start").values()) == [1] * 4


async def test_a_run_is_cancelled_by_its_id_and_goes_on_later(fleet_for):
    fleet = fleet_for("relay")
    engine = as_plugin("engines", fleet.engine)
    await fleet.worker()
    assert not await engine.cancel(fleet.run_id)
    caller = asyncio.create_task(execute(fleet.operation, config=fleet.config()))
    await fleet.is_held()
    assert await engine.cancel(fleet.run_id)
    with pytest.raises(EngineError, match="was cancelled from elsewhere"):
        await caller
    assert (len(fleet.events("cancelled")), await fleet.status()) == (1, "cancelled")
    assert not await engine.cancel(fleet.run_id)
    fleet.release()
    assert await execute(fleet.operation, config=fleet.config()) == ANSWER
    assert_paid_once(fleet)


async def test_a_pause_holds_no_worker(fleet_for):
    fleet = fleet_for("approval")
    worker = await fleet.worker()
    (approval,) = (await run(fleet.operation, config=fleet.config())).interrupts
    assert (await (await fleet.workflow()).describe()).status.name == "COMPLETED"
    worker.kill()
    await fleet.worker()
    answered = fleet.config(answers={approval.id: True})
    assert await execute(fleet.operation, config=answered) == "paid up"
    assert list(fleet.count("end").values()) == [1] * 3


async def test_temporal_does_not_retry_what_the_kernel_has(fleet_for):
    fleet = fleet_for("failing")
    await fleet.worker()
    result = await run(fleet.operation, config=fleet.config(max_retries=2, retry_delay=0))
    assert ([each.code for each in result.errors], len(fleet.events("start"))) == (
        ["model_call"],
        3,
    )


async def test_an_operation_that_kills_its_workers_is_given_up(fleet_for):
    fleet = fleet_for("deadly", failover=4, max_attempts=2)
    await asyncio.gather(*(fleet.worker() for _ in range(3)))
    with pytest.raises(EngineError, match=r"crash: .*max_attempts.*worker was lost"):
        await execute(fleet.operation, config=fleet.config())
    assert (len(fleet.events("start")), await fleet.status()) == (2, "failed")
