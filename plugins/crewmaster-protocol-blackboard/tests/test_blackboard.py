import pytest

from crewmaster import AgentConfig, ConfigurationError, DriverError, Operation, run
from crewmaster.collaboration.protocol import BlackboardConfig, BlackboardProtocol
from crewmaster.testing import ScriptedDriver
from crewmaster.testing.contracts import ProtocolContract

TEAM = [AgentConfig("ana"), AgentConfig("bo")]


def writes(entry, solved=False):
    return {"entry": entry, "solved": solved}


async def solve(*moves, rounds=3):
    """The moves are played in order, and the next call gives the result."""
    driver = ScriptedDriver([*moves, 42])
    protocol = BlackboardProtocol(BlackboardConfig(TEAM, rounds))
    case = Operation("case", int, task="Who did it?", collaboration=protocol)
    result = (await run(case, default_runtime=driver)).collaborations["case"]
    assert (result.output, result.transcript[-1].agent) == (42, "ana")
    return result, [request.instructions for request in driver.requests]


async def test_entries_are_attributed_and_the_result_draws_on_all_of_them():
    result, prompts = await solve(writes("mud"), writes("{{ rain }}"), writes("boots", True))
    assert (result.stop_reason, result.agreed, result.rounds) == ("solved", True, 2)
    assert result.dissent == ()
    assert "ana wrote: mud" in prompts[1]
    assert "ana wrote: mud\n\nbo wrote: {{ rain }}\n\nana wrote: boots" in prompts[-1]


async def test_everyone_is_heard_once_and_a_new_entry_reopens_the_board():
    result, _ = await solve(writes("mud", True), writes("not mud"), writes(None, True))
    assert (result.stop_reason, result.rounds) == ("solved", 2)


@pytest.mark.parametrize("nothing", [None, " ", "mud"])
async def test_a_round_of_passes_ends_it_unsolved(nothing):
    result, prompts = await solve(writes("mud"), writes(None), writes(nothing), writes(nothing))
    assert (result.stop_reason, result.agreed, result.rounds) == ("unchanged", False, 2)
    assert prompts[-1].count(" wrote: ") == 1


async def test_an_empty_board_is_never_solved():
    result, prompts = await solve(writes(None, True), writes(None, True))
    assert (result.stop_reason, result.agreed, prompts[-1]) == ("unchanged", False, "Who did it?")


async def test_the_limit_is_no_agreement():
    result, _ = await solve(writes("mud"), writes("rain"), rounds=1)
    assert (result.stop_reason, result.agreed) == ("max_rounds", False)
    assert [each.agent for each in result.dissent] == ["ana", "bo"]


async def test_an_agent_that_fails_is_passed_over_and_recorded():
    result, _ = await solve(DriverError("down"), writes("mud", True))
    assert result.stop_reason == "solved"
    assert [(each.agent, "down" in each.error) for each in result.dissent] == [("ana", True)]


def test_it_needs_participants():
    with pytest.raises(ConfigurationError, match="needs participants"):
        BlackboardProtocol(participants=[])


class TestContract(ProtocolContract):
    @pytest.fixture
    def protocol(self):
        return BlackboardProtocol
