import pytest

from crewmaster.migration import LEGACY


def found(cli, source):
    cli.write("app/module.py", source)
    return [
        (each["line"], each["name"]) for each in cli("migrate", "app", "--json").json["findings"]
    ]


def test_every_name_of_every_pattern_is_found_without_importing(cli):
    names = [(pattern, name) for pattern in LEGACY for name in pattern.names]
    lines = [f"from {(*n.modules, 'app.context')[0]} import {n.name}" for _, n in names]
    cli.write("app/old.py", "\n".join([*lines, "raise SystemExit(9)"]))
    ended = cli("migrate", "app", "--json")
    assert ended.code == 1
    assert [(e["pattern"], e["name"], e["replacement"]) for e in ended.json["findings"]] == [
        (pattern.key, name.name, name.replacement) for pattern, name in names
    ]
    assert len({each["pattern"] for each in ended.json["findings"]}) == 9
    assert "old.py:1: Bundle: use Operation(" in cli("migrate", "app").out


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "from langgraph.graph import StateGraph as G\nG()",
            [(1, "StateGraph"), (2, "StateGraph")],
        ),
        ("import langgraph.graph as g\ng.StateGraph()", [(2, "StateGraph")]),
        (
            "from scouters_crew.review_steps import *\nclass A(ReviewStep[int]): ...",
            [(2, "ReviewStep")],
        ),
        ("from .agent_with_bundle import (\n  other,\n  Bundle)", [(3, "Bundle")]),
        ("class ContextTransformer: ...", [(1, "ContextTransformer")]),
        ("from crewmaster.features.crew import Other", [(1, "crewmaster.features.crew.Other")]),
        (
            "import importlib\nimportlib.import_module('crewmaster.features')",
            [(2, "crewmaster.features")],
        ),
        ("x = config['configurable']['a']", [(1, '["configurable"]')]),
        ("x = config.get('configurable', {})", [(1, '["configurable"]')]),
        ("x = (self.run_config or {}).get('configurable')", [(1, '["configurable"]')]),
        ("from myapp.agent_with_bundle import Bundle", [(1, "Bundle")]),
        ("from review_steps.base import ReviewStep", [(1, "ReviewStep")]),
        ("from ..review_steps.base import ReviewStep", [(1, "ReviewStep")]),
        ("import a.b.router.prompt_engine as p\np.BlockRegistry()", [(2, "BlockRegistry")]),
        ("from langchain.schema.runnable import RunnableConfig", [(1, "RunnableConfig")]),
        (b"# coding: latin-1\r\n# \xe9\r\nfrom crewmaster.features import Skill", [(3, "Skill")]),
    ],
)
def test_aliases_and_other_spellings_are_followed(cli, source, expected):
    assert found(cli, source) == expected


def test_an_applications_own_names_and_other_peoples_code_pass(cli):
    cli.write("app/env/pyvenv.cfg", "")
    cli.write("app/env/old.py", "import crewmaster.features")
    source = (
        "from crewmaster.features.performance import PerformanceReview\n"
        "from crewmaster.features import performance\n"
        "from .skill import Skill\nfrom shop import Bundle\n"
        "from shop.my_review_steps import ReviewStep\nfrom shop.graph import StateGraph\n"
        "from shop.features import TeamBase\nfrom shop.runnables import RunnableConfig\n"
        "from crewmaster import ExecutionConfig, PromptEngine\n"
        "config.cfg.get('configurable'), product.get('configurable'), config.get('other')\n"
        "class CrewBase: ...  # StateGraph\nCrewBase(Skill, 'AgentBase')"
    )
    assert found(cli, source) == []
    assert cli("migrate", "app").code == 0


def test_a_file_that_cannot_be_parsed_is_not_called_clean(cli):
    cli.write("app/broken.py", "\nprint 'x'")
    ended = cli("migrate", "app")
    assert ended.code == 1
    assert "broken.py:2: not scanned" in ended.out
    assert cli("migrate", "nowhere").code == 2
