"""The evaluation example's three variants, with a scripted model in place of the local one."""

import json
import shutil
import sys
from pathlib import Path

from crewmaster import hookimpl
from crewmaster.plugins import register, unregister
from crewmaster.testing import ScriptedDriver
from crewmaster_cli import main

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "evaluation"


class WrongWithSeedOne:
    @hookimpl
    def crewmaster_drivers(self):
        def reply(request):
            return {"city": "Atlantis" if request.runtime_hints.get("seed") == 1 else "Vienna"}

        return {"seeded": lambda model: ScriptedDriver(reply)}


def test_the_example_compares_one_agent_with_a_vote(tmp_path, monkeypatch, capsys):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    settings = Path("crewmaster.yaml")
    settings.write_text(settings.read_text().replace("runtime: local", "runtime: seeded"))
    register(plugin := WrongWithSeedOne())
    try:
        assert main(["eval", "--limit", "2", "--json", "-"]) == 0
    finally:
        unregister(plugin)
    variants = json.loads(capsys.readouterr().out)["variants"]
    found = {name: (each["passed"], each["usage"]["calls"]) for name, each in variants.items()}
    assert found == {"single": (1, 2), "single-sampled": (0, 2), "consensus": (1, 6)}
    run_id = variants["consensus"]["cases"][0]["run_id"]
    assert (
        main(["report", run_id, "--journal", "sqlite:///.crewmaster/eval.db", "-o", "r.html"]) == 0
    )
    assert "Atlantis" in Path("r.html").read_text(encoding="utf-8")
