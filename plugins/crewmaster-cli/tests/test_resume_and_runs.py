import asyncio
import sys

import pytest

from crewmaster import ToolCall
from crewmaster.execution.journal import Record

SHOP = ("run", "--pipeline", "story:shop", "--set", "tools=story:tools", "--full")
PAY = ToolCall("a", "pay", {"amount": 5})
ASK = ToolCall("b", "ask_person", {"question": "Which?", "choices": ["Red", "Blue"]})


def told(cli):
    return [m.content for m in cli.driver.requests[-1].messages if m.role == "tool"]


def test_a_pause_is_answered_one_interrupt_at_a_time_with_the_same_settings(cli):
    cli.script([[PAY, ASK], "Bought."])
    paused = cli(*SHOP, "--runtime", "scripted:big")
    approval, question = (each["id"] for each in paused.json["interrupts"])
    assert paused.code == 3
    assert cli("resume", "last").code == 3
    assert cli("resume", "last", "--answer", "yes").code == 2
    assert "Red, Blue" in cli("resume", "last", "--answer", f"{question}=green").err
    assert cli("resume", "last", "--answer", f"{approval}=yes").code == 3
    assert cli("resume", paused.json["run_id"][-6:], "--answer", "blue").json == "Bought."
    assert (told(cli), sys.modules["story"].paid) == (["paid", "Blue"], [5])
    assert cli.drivers == ["big", "big"]


def test_a_terminal_is_asked_until_the_run_ends(cli):
    cli.script([PAY, ASK, "Nothing bought."])
    cli(*SHOP)
    ended = cli("resume", "last", typed="maybe\nno: too dear\nRed\n", terminal=True)
    assert ended.json == "Nothing bought."
    assert "'maybe' does not answer" in ended.err
    assert "too dear" in told(cli)[0]
    assert sys.modules["story"].paid == []


def test_an_empty_line_leaves_the_run_paused(cli):
    cli.script([PAY])
    cli(*SHOP)
    assert cli("resume", "last", typed="\n", terminal=True).code == 3


def test_a_question_can_be_refused(cli):
    cli.script([ASK, "Fine."])
    cli(*SHOP)
    assert cli("resume", "last", "--refuse", "not yours to know").code == 0
    assert "not yours to know" in told(cli)[0]


def test_a_credential_is_not_stored_and_is_asked_for_again(cli):
    cli.script([PAY, "Bought."])
    cli(*SHOP, "--run-id", "r", "--set", "runtime.api_key=abc")
    assert "abc" not in str(asyncio.run(cli.journal.documents("run:r")))
    assert "--set runtime.api_key=" in cli("resume", "r", "--answer", "y").err
    assert cli("resume", "r", "--answer", "y", "--set", "runtime.api_key=abc").code == 0


@pytest.fixture
def three_runs(cli):
    for name in ("old", "new"):
        cli("run", "-i", "brief.yaml", "--run-id", name)
    cli.script([PAY])
    cli(*SHOP, "--run-id", "waiting")
    return lambda: [run["run_id"] for run in cli("runs", "--json").json]


def test_runs_are_listed_and_shown(cli, three_runs):
    assert three_runs() == ["waiting", "new", "old"]
    assert "old" not in cli("runs", "list", "--status", "paused").out
    shown = cli("runs", "show", "old", "--json").json
    assert (shown["output"], shown["usage"]["calls"]) == ({"body": "Año 日本"}, 2)
    assert "Allow pay" in cli("runs", "show", "last").out
    assert "Did you mean 'waiting'?" in cli("runs", "show", "wating").err


def test_pruning_needs_a_choice_and_spares_paused_runs_unless_named(cli, three_runs):
    assert cli("runs", "prune").code == 2
    assert cli("runs", "prune", "--older-than", "1d").out == ""
    assert cli("runs", "prune", "--keep", "0", "--dry-run").out.split() == ["new", "old"]
    cli("runs", "prune", "--keep", "2")
    assert three_runs() == ["waiting", "new"]
    cli("runs", "prune", "--older-than", "0s")
    assert three_runs() == ["waiting"]
    cli("runs", "prune", "waiting")
    assert three_runs() == []


def test_a_run_that_an_engine_has_is_pruned_only_by_its_status(cli):
    async def hand_over():
        start = Record("run", "", "started", data={"settings": {}, "engine": "Elsewhere"})
        await cli.journal.open_run("live", "book")
        await cli.journal.close_run("live", "running", [start])

    asyncio.run(hand_over())
    assert "live is being worked on" in cli("runs", "prune", "live").err
    assert cli("runs", "prune", "live", "--status", "running").out.split() == ["live"]
