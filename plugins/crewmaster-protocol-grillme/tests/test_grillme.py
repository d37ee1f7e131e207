import pytest

from crewmaster import AgentConfig, ConfigurationError, DriverError, Operation, run
from crewmaster.collaboration.protocol import GrillMeConfig, GrillMeProtocol
from crewmaster.testing import ScriptedDriver
from crewmaster.testing.contracts import ProtocolContract

AUTHOR, CRITIC, LAWYER = map(AgentConfig, ["author", "critic", "lawyer"])
YES = {"approved": True}
NO = {"questions": ["Which {{ year }}?"], "objections": ["Too vague."], "approved": False}


async def grill(script, critic=CRITIC, turns=3):
    protocol, driver = GrillMeProtocol(GrillMeConfig(AUTHOR, critic, turns)), ScriptedDriver(script)
    essay = Operation("essay", str, task="Write.", collaboration=protocol)
    result = await run(essay, default_runtime=driver)
    return result.collaborations["essay"], [request.instructions for request in driver.requests]


async def test_the_draft_is_revised_until_it_is_approved():
    result, prompts = await grill({"author": ["first", "second"], "critic": [NO, YES]})
    assert (result.output, result.stop_reason, result.agreed) == ("second", "approved", True)
    assert (result.rounds, result.dissent, result.usage.calls) == (2, (), 4)
    assert prompts[0] == "Write."
    assert all(text in prompts[2] for text in ("first", "Which {{ year }}?", "Too vague."))
    assert all(text in prompts[3] for text in ("second", "Too vague."))


async def test_every_critic_must_approve_and_none_sees_another():
    script = {"author": ["first", "second"], "critic": YES, "lawyer": [NO, YES]}
    result, prompts = await grill(script, [CRITIC, LAWYER])
    assert (result.output, result.agreed) == ("second", True)
    assert ["Too vague." in prompt for prompt in prompts[-2:]] == [False, True]


async def test_a_revision_that_changes_nothing_ends_it_without_agreement():
    result, prompts = await grill({"author": ["same", "same\n"], "critic": NO})
    assert (result.stop_reason, result.agreed, len(prompts)) == ("unchanged", False, 3)
    assert result.dissent[0].output.objections == ["Too vague."]


async def test_the_limit_gives_the_last_revision_without_agreement():
    result, _ = await grill({"author": ["a", "b", "c"], "critic": NO}, turns=2)
    assert (result.output, result.stop_reason, result.agreed) == ("c", "max_rounds", False)


async def test_a_critic_that_fails_has_not_approved():
    script = {"author": ["first"], "critic": YES, "lawyer": DriverError("down")}
    result, _ = await grill(script, [CRITIC, LAWYER])
    assert (result.output, result.stop_reason, result.agreed) == ("first", "unreviewed", False)
    assert [(each.agent, "down" in each.error) for each in result.dissent] == [("lawyer", True)]


@pytest.mark.parametrize("team", [[], [AUTHOR], [AUTHOR, AUTHOR]])
def test_it_needs_a_critic_who_is_someone_else(team):
    with pytest.raises(ConfigurationError, match=r"participants|a respondent and a critic"):
        GrillMeProtocol(participants=team)


class TestContract(ProtocolContract):
    @pytest.fixture
    def protocol(self):
        return GrillMeProtocol
