import asyncio

import pytest

from crewmaster import AgentConfig, ConfigurationError, DriverError, Operation, run
from crewmaster.collaboration.protocol import DebateConfig, DebateProtocol
from crewmaster.testing import ScriptedDriver
from crewmaster.testing.contracts import ProtocolContract

PRO, CON, THIRD, JUDGE = map(AgentConfig, ["pro", "con", "third", "judge"])
DOWN = DriverError("down")


def says(*answers):
    return [{"argument": f"case for {answer}", "answer": answer} for answer in answers]


async def debate(script, config):
    driver = ScriptedDriver(script)
    motion = Operation("motion", int, task="How many?", collaboration=DebateProtocol(config))
    result = await run(motion, default_runtime=driver)
    prompts = {r.path.partition("@")[2].partition("#")[0]: r.instructions for r in driver.requests}
    return result.collaborations.get("motion") or result.errors[0], prompts


async def test_the_first_round_is_blind_and_parallel_and_agreement_needs_no_judge():
    both = asyncio.Barrier(2)

    async def reply(request):
        await both.wait()
        return says(7)[0]

    result, prompts = await debate(reply, DebateConfig(PRO, CON, JUDGE))
    assert (result.output, result.stop_reason, result.agreed) == (7, "agreement", True)
    assert list(prompts) == ["pro:round-1", "con:round-1"]
    assert prompts["pro:round-1"] == prompts["con:round-1"]


async def test_each_round_sees_the_round_before_and_no_other():
    script = {"pro": says(11, 33, 44), "con": says(22, 44, 44)}
    result, prompts = await debate(script, DebateConfig(PRO, CON, max_turns=5))
    assert (result.output, result.rounds, result.agreed, result.dissent) == (44, 3, True, ())
    seen = {key: [n for n in (11, 22, 33, 44) if f"for {n}" in p] for key, p in prompts.items()}
    assert (seen["con:round-2"], seen["con:round-3"]) == ([11, 22], [33, 44])


async def test_the_judge_reads_every_round_and_its_verdict_is_no_agreement():
    script = {"pro": says(11, 33), "con": says(22, 44), "judge": [44]}
    result, prompts = await debate(script, DebateConfig(PRO, CON, JUDGE, 2))
    assert (result.output, result.stop_reason, result.agreed) == (44, "judged", False)
    assert [each.agent for each in result.dissent] == ["pro"]
    assert all(f"case for {n}" in prompts["judge:verdict"] for n in (11, 22, 33, 44))


@pytest.mark.parametrize("judge", [None, JUDGE])
@pytest.mark.parametrize(("answers", "winner"), [((1, 0, 0), 0), ((3, 2, 1), 3)])
async def test_without_a_verdict_plurality_decides_and_ties_go_first(judge, answers, winner):
    script = dict(zip(["pro", "con", "third"], map(says, answers), strict=True)) | {"judge": DOWN}
    config = DebateConfig(debaters=[PRO, CON, THIRD], judge=judge, max_turns=1)
    result, _ = await debate(script, config)
    assert (result.output, result.stop_reason, result.agreed) == (winner, "max_rounds", False)


async def test_a_debater_that_fails_has_not_agreed_and_may_come_back():
    result, _ = await debate({"pro": says(1, 1), "con": [DOWN, *says(1)]}, DebateConfig(PRO, CON))
    assert (result.rounds, result.agreed) == (2, True)


async def test_a_round_that_everyone_fails_keeps_the_one_before():
    script = {"pro": [*says(1), DOWN], "con": [*says(2), DOWN]}
    result, _ = await debate(script, DebateConfig(PRO, CON))
    assert (result.output, result.stop_reason, result.agreed) == (1, "no_answers", False)


async def test_with_no_position_at_all_the_cause_is_raised():
    error, _ = await debate({"pro": DOWN, "con": DOWN}, DebateConfig(PRO, CON))
    assert error.code == "model_call"


async def test_no_verdict_is_paid_for_when_disagreement_is_an_error():
    config = DebateConfig(PRO, CON, JUDGE, 1, on_no_agreement="error")
    error, prompts = await debate({"pro": says(1), "con": says(2)}, config)
    assert (error.code, len(prompts)) == ("no_agreement", 2)


def test_it_needs_two_sides():
    with pytest.raises(ConfigurationError, match="two or more debaters"):
        DebateConfig(PRO, judge=JUDGE)


class TestContract(ProtocolContract):
    @pytest.fixture
    def protocol(self):
        return DebateProtocol
