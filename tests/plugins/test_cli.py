"""The command line with the real disk and SQL plugins."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from crewmaster_cli import main

SCRIPTED = """
import asyncio, os, sys
from crewmaster import hookimpl
from crewmaster.plugins import register
from crewmaster.testing import ScriptedDriver, sample_reply

def reply(request):
    os.write(1, b"noise from a child process")
    if "headline" in request.path and os.path.exists("hang"):
        return asyncio.Event().wait()
    with open("calls", "a") as calls:
        print(request.path, file=calls)
    return sample_reply(request)

@hookimpl
def crewmaster_drivers():
    return {"scripted": lambda model: ScriptedDriver(reply)}

register(sys.modules[__name__])
"""
COMMAND = [sys.executable, "-m", "crewmaster"]
TASK = "blocks://tasks/headline.j2"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    assert main(["new", str(tmp_path / "my project"), "--runtime", "scripted"]) == 0
    monkeypatch.chdir(tmp_path / "my project")
    monkeypatch.setattr(sys, "path", [*sys.path])
    with open("pipeline.py", "a") as pipeline:
        pipeline.write(SCRIPTED)

    def call(*arguments, code=0):
        capsys.readouterr()
        ended, (out, err) = main(arguments), capsys.readouterr()
        assert ended == code, err
        return out

    return call


def shell(*arguments):
    ended = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


@pytest.mark.usefixtures("cli")
def test_a_new_project_passes_its_own_test():
    command = [sys.executable, "-m", "pytest", "-q"]
    assert "1 passed" in subprocess.run(command, capture_output=True, text=True).stdout


def test_an_interrupted_run_resumes_in_another_process_with_its_own_blocks(cli):
    assert cli("runs") == ""
    assert not Path(".crewmaster").exists()
    Path("hang").touch()
    with subprocess.Popen([*COMMAND, "run"], stderr=subprocess.PIPE, text=True) as process:
        assert any("started headline" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "crewmaster resume" in process.stderr.read()
    assert process.returncode == 130
    Path("hang").unlink()
    Path("prompts/tasks/headline.j2").write_text("{{ broken")
    assert list(json.loads(shell("resume", "last"))) == ["benefit", "headline"]
    assert len(Path("calls").read_text().splitlines()) == 2
    assert Path(".crewmaster/.gitignore").read_text() == "*\n"


@pytest.mark.usefixtures("cli")
def test_plan_sees_an_edited_block():
    shell("run")
    Path("prompts/tasks/headline.j2").write_text("Another task.")
    foreseen = json.loads(shell("plan", "--json"))["forecast"]
    assert [each["action"] for each in foreseen] == ["reuse", "run"]


def test_a_damaged_journal_is_unavailable(cli):
    Path(".crewmaster").mkdir()
    Path(".crewmaster/runs.db").write_text("not a database" * 100)
    cli("runs", code=4)


def test_blocks_are_pushed_compared_and_rolled_back(cli):
    store, file = "sqlite:///prompts.db", Path("prompts/tasks/headline.j2")
    file.write_bytes(b"\xef\xbb\xbf---\r\ntitle: Mine\r\n---\r\nFirst.\r\n")
    cli("blocks", "push", store, TASK)
    assert cli("blocks", "push", store, "--dry-run").count("new ") == 2
    assert cli("blocks", "list", "--store", store) == f"{TASK}\n"
    cli("blocks", "push", store, "--label", "production")
    assert cli("blocks", "diff", store) == ""
    assert cli("blocks", "show", TASK, "--store", store) == "---\ntitle: Mine\n---\nFirst.\n"

    file.write_text("---\ntitle: Mine\n---\nSecond.\n")
    assert "-First.\n+Second." in cli("blocks", "diff", store, code=1)
    assert f"changed   {TASK}@2" in cli("blocks", "push", store, "-m", "Shorter")
    assert "+Second." in cli("blocks", "diff", f"{TASK}@1", f"{TASK}@2", "--store", store, code=1)
    cli("blocks", "label", TASK, "production", "2", "--store", store)
    assert "production  Shorter" in cli("blocks", "history", TASK, "--store", store)
    cli("blocks", "rollback", TASK, "--label", "production", "--store", store)
    assert "First." in cli("blocks", "show", f"{TASK}@production", "--store", store)


def test_one_broken_block_stops_the_whole_push(cli):
    Path("prompts/z.j2").write_text("---\nnever closed")
    cli("blocks", "push", "sqlite:///prompts.db", code=2)
    assert not Path("prompts.db").exists()
