import asyncio
import sys

import pytest

from crewmaster import DriverError

RUN = ("run", "--input", "brief=brief.yaml")


def test_the_result_is_on_stdout_and_progress_on_stderr(cli):
    cli.append("story.py", "print('noise')")
    ended = cli(*RUN)
    assert (ended.code, ended.json) == (0, {"body": "Año 日本"})
    for expected in ("noise", "started outline", "done    text", "completed: 2 model calls"):
        assert expected in ended.err


def test_a_terminal_gets_a_line_of_what_is_at_work(cli, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "\rrunning outline" in cli(*RUN).err


def test_quiet_says_nothing(cli):
    assert cli(*RUN, "--quiet").err == ""


@pytest.mark.parametrize("text", ["a: b # c", "1.10", "{{ x }}", "no", "x=y", "[unclosed"])
def test_set_keeps_text_as_it_was_typed(cli, text):
    cli(*RUN, "--set", f"cfg.language={text}", "--set", f"brief.tone={text}")
    assert cli.prompts == [f"Outline the sea, {text}.", f"Write Tides in {text}."]


def test_runtime_and_set_override_the_file(cli):
    cli(*RUN, "--runtime", "scripted:big", "--set", "agents.critic.runtime_hints.temperature=0.5")
    assert cli.drivers == ["big", "big"]
    assert [each.runtime_hints for each in cli.driver.requests] == [{}, {"temperature": 0.5}]


def test_another_model_of_the_same_driver_keeps_the_files_options(cli):
    cli.write("crewmaster.yaml", "pipeline: story:book\nruntime: {use: scripted, base_uri: x}\n")
    ended = cli(*RUN, "--runtime", "scripted:big", "--set", "cfg.language=en", "--no-journal")
    assert (ended.code, "base_uri" in ended.err) == (2, True)


def test_the_plans_warnings_are_shown_once(cli):
    cli.script({"shop": "Bought."})
    assert cli("run", "--pipeline", "story:shop").err.count("warning: ") == 1


def test_the_file_is_found_from_a_folder_below(cli, monkeypatch):
    cli.write("inputs/brief.json", '{"topic": "rain"}')
    monkeypatch.chdir("inputs")
    assert cli("run").code == 0
    assert cli.prompts[0] == "Outline rain, calm."


def test_reuse_and_force_redo_only_what_they_must(cli):
    cli(*RUN)
    assert "reused  outline" in cli(*RUN, "--reuse").err
    assert len(cli.prompts) == 2
    cli(*RUN, "--force", "text")
    assert cli.prompts[2:] == ["Write Tides in en."]


def test_a_failed_run_goes_on_under_its_id_with_no_input(cli):
    cli.script({"outline": {"chapters": ["Tides"]}, "text": [DriverError("Down."), {"body": "b"}]})
    failed = cli(*RUN, "--run-id", "one")
    assert (failed.code, failed.out) == (1, "")
    assert "error: book/text: " in failed.err
    assert "crewmaster resume one" in failed.err
    assert cli("run", "--run-id", "one").json == {"body": "b"}
    assert len(cli.prompts) == 3


def test_full_reports_every_failure_of_a_run_that_keeps_going(cli):
    cli.append("story.py", "two = Operation('two', None, sub_operations=[")
    cli.append("story.py", "Operation(n, str, agent=writer, task=n) for n in 'ab'])")
    cli.script(lambda request: DriverError("Down."))
    ended = cli("run", "--pipeline", "story:two", "--keep-going", "--full")
    assert ended.json["status"] == "failed"
    assert sorted(error["operation"] for error in ended.json["errors"]) == ["two/a", "two/b"]


def test_a_spent_budget_has_its_own_code_and_can_be_raised(cli):
    assert cli(*RUN, "--set", "budget.calls=1").code == 5
    assert cli("resume", "last").code == 5
    assert cli("resume", "last", "--set", "budget.calls=2").code == 0


def test_a_run_that_someone_else_holds_is_unavailable(cli):
    asyncio.run(cli.journal.open_run("held", "book"))
    assert cli(*RUN, "--run-id", "held").code == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "needs --input brief=FILE (Brief)"),
        (("-i", "breif=brief.yaml"), "Did you mean 'brief'?"),
        (("-i", "brief=gone.yaml"), "gone.yaml cannot be read"),
        (("-i", "brief.yaml", "-i", "brief.yaml"), "given twice"),
        (("-i", "brief.yaml", "--set", "language=es"), "--set cfg.language="),
        (("-i", "brief.yaml", "--set", "max_retries=many"), "max_retries"),
        (("-i", "brief.yaml", "--set", "cfg"), "KEY=VALUE"),
        (("-i", "brief.yaml", "--runtime", "scriptd"), "Did you mean 'scripted'?"),
        (("-i", "brief.yaml", "--force", "txt"), "Did you mean 'text'?"),
        (("-i", "brief.yaml", "--no-journal", "--reuse"), "needs a journal"),
        (("--pipeline", "story:writer"), "Name an Operation"),
        (("--config", "gone.yaml"), "gone.yaml cannot be read"),
        (("--nonsense",), "unrecognized arguments"),
    ],
)
def test_a_mistake_is_named_and_costs_nothing(cli, arguments, message):
    ended = cli("run", *arguments)
    assert (ended.code, ended.out, cli.prompts) == (2, "", [])
    assert message in ended.err


def test_a_variable_is_needed_only_while_its_setting_is_in_use(cli):
    cli.write("crewmaster.yaml", "pipeline: story:book\ncfg: {language: en}\nruntime:\n")
    cli.append("crewmaster.yaml", "  use: scripted\n  api_key: ${STORY_API_KEY}\n")
    assert "crewmaster.yaml:3: The environment variable STORY_API_KEY" in cli(*RUN).err
    assert cli(*RUN, "--runtime", "scripted", "--no-journal").code == 0
