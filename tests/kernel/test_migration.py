import importlib
import subprocess
import sys

import pytest
from pydantic import BaseModel
from stage import call, tool_results, using

from crewmaster import ConfigurationError, EntryPointRemovedError
from crewmaster.migration import LEGACY, agent_from_config
from crewmaster.testing import ScriptedDriver

OURS = [
    (module, legacy, pattern)
    for pattern in LEGACY
    for legacy in pattern.names
    for module in legacy.modules
    if module.startswith("crewmaster.")
]


@pytest.mark.parametrize(
    ("module", "legacy", "pattern"), OURS, ids=[f"{m}.{each.name}" for m, each, _ in OURS]
)
def test_a_legacy_name_imports_and_refuses_every_use(module, legacy, pattern):
    removed = getattr(importlib.import_module(module), legacy.name)

    def subclass():
        class Mine(removed): ...

    def mix_in():
        class Mine(BaseModel, removed[int]): ...

    for use in (lambda: removed(name="x"), subclass, mix_in, lambda: removed.COMPUTATION):
        with pytest.raises(EntryPointRemovedError) as caught:
            use()
        for words in (legacy.replacement, pattern.page, "crewmaster<2", "separate environment"):
            assert words in str(caught.value)


def test_a_legacy_name_may_still_stand_in_an_annotation():
    from crewmaster.features import TeamBase

    def build(team: TeamBase | None, more: list[TeamBase]): ...

    assert not isinstance(build, TeamBase)


def test_legacy_names_load_nothing_else():
    code = (
        "import sys; old = set(sys.modules)\n"
        "import crewmaster.features.skill.types, crewmaster.features.http_driver\n"
        "print(*set(sys.modules) - old)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name.split(".")[0] for name in loaded} - sys.stdlib_module_names == {"crewmaster"}
    assert not any(name.startswith(("crewmaster.runner", "crewmaster.facade")) for name in loaded)


def test_settings_become_an_agent_and_options_that_are_off_pass():
    driver = ScriptedDriver(using(call("now")))

    def now() -> str:
        return "noon"

    off = {"auto_hydrate": False, "subagents": [], "memory": {"enabled": False, "size": 3}}
    settings = {"llm": driver, "system_prompt": "Be brief.", "skills": [now], "temperature": 0}
    assert agent_from_config(settings | off).run_sync("Time?").text == "Done."
    last = driver.requests[-1]
    assert (last.identity, last.runtime_hints) == ("Be brief.", {"temperature": 0})
    assert tool_results(last) == ["noon"]


def test_every_active_option_without_a_translation_is_named():
    active = {"auto_hydrate": True, "memory": {"backend": "graph"}, "top_k": 0, "instrctions": "x"}
    with pytest.raises(ConfigurationError) as caught:
        agent_from_config({"llm": ScriptedDriver([]), **active})
    for words in ("'auto_hydrate'", "'memory.backend'", "'top_k'", "Did you mean 'instructions'"):
        assert words in str(caught.value)
