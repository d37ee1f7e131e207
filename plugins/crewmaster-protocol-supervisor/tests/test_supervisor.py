import asyncio

import pytest

from crewmaster import AgentConfig, ConfigurationError, DriverError, Operation, run
from crewmaster.collaboration.protocol import SupervisorConfig, SupervisorProtocol
from crewmaster.testing import ScriptedDriver
from crewmaster.testing.contracts import ProtocolContract

BOSS = AgentConfig("boss")
WORKERS = [AgentConfig("ana", description="Counts things"), AgentConfig("bo")]
DONE = {"review": "All there.", "done": True}


def assigns(*pairs):
    return {"done": False, "assignments": [{"worker": w, "task": task} for w, task in pairs]}


async def supervise(decisions, rounds=3, **workers):
    driver = ScriptedDriver({"boss": [*decisions, 42], "ana": "ana's part", **workers})
    protocol = SupervisorProtocol(SupervisorConfig(BOSS, WORKERS, rounds, max_assignments=3))
    job = Operation("job", int, task="Add it up.", collaboration=protocol)
    result = (await run(job, default_runtime=driver)).collaborations["job"]
    assert result.output == 42
    return result, driver.requests


def workers_asked(result):
    return [turn.agent for turn in result.transcript if turn.agent != "boss"]


async def test_assignments_run_in_parallel_and_are_reviewed():
    everyone = asyncio.Barrier(3)

    async def work(request):
        await everyone.wait()
        return f"did {request.instructions.splitlines()[-1]}"

    plan = assigns(("ana", "north"), ("ana", "south"), ("bo", "{{ east }}"))
    result, requests = await supervise([plan, DONE], ana=work, bo=work)
    assert (result.stop_reason, result.agreed, result.rounds) == ("done", True, 1)
    assert "ana: Counts things" in requests[0].instructions
    for request in requests[-2:]:
        assert "ana reported: did south" in request.instructions
        assert "bo reported: did {{ east }}" in request.instructions


async def test_later_work_sees_earlier_reports():
    plans = [assigns(("ana", "count")), assigns(("bo", "check")), DONE]
    _, requests = await supervise(plans, bo="fine")
    assert "@bo" in requests[3].path
    assert "ana's part" in requests[3].instructions


@pytest.mark.parametrize("bad", [[("zed", "count")], [("ana", letter) for letter in "abcd"]])
async def test_an_unknown_worker_or_too_much_work_goes_back_to_the_supervisor(bad):
    result, requests = await supervise([assigns(*bad), DONE])
    assert requests[0].json_schema["$defs"]["Assignment"]["properties"]["worker"]["enum"] == [
        "ana",
        "bo",
    ]
    assert "cannot be accepted" in requests[1].conversation_history[-1].content
    assert workers_asked(result) == []


async def test_it_stops_as_soon_as_it_is_done():
    result, requests = await supervise([assigns(("ana", "count")) | DONE])
    assert (result.stop_reason, result.rounds, len(requests)) == ("done", 0, 2)


async def test_a_repeated_assignment_is_not_run_and_repeats_alone_end_it():
    again = ("ana", "count  IT.")
    plans = [assigns(("ana", "Count it")), assigns(again, ("bo", "check")), assigns(again)]
    result, requests = await supervise(plans, bo="fine")
    assert (result.stop_reason, result.agreed) == ("stalled", False)
    assert workers_asked(result) == ["ana", "bo"]
    assert "Not run again" in requests[-2].instructions


async def test_failed_work_is_reported_and_may_be_assigned_again():
    plan = assigns(("bo", "count"))
    result, requests = await supervise([plan, plan, DONE], bo=[DriverError("down"), "six"])
    assert "bo failed to answer" in requests[2].instructions
    assert (workers_asked(result), result.dissent) == (["bo", "bo"], ())
    result, _ = await supervise([plan, DONE], bo=DriverError("down"))
    assert [each.agent for each in result.dissent] == ["bo"]


@pytest.mark.parametrize(
    ("last", "reason"), [(DONE, "done"), (assigns(("ana", "more")), "max_rounds")]
)
async def test_the_last_round_is_reviewed_and_nothing_runs_after_it(last, reason):
    result, _ = await supervise([assigns(("ana", "count")), last], rounds=1)
    assert (result.stop_reason, result.agreed) == (reason, reason == "done")
    assert workers_asked(result) == ["ana"]


def test_it_needs_a_worker():
    with pytest.raises(ConfigurationError, match="a supervisor and a worker"):
        SupervisorProtocol(participants=[BOSS])


class TestContract(ProtocolContract):
    @pytest.fixture
    def protocol(self):
        return SupervisorProtocol
