import os
import subprocess
import sys

import pytest

import crewmaster
from crewmaster import ConfigurationError, PluginNotFoundError
from crewmaster.plugins import load_block_store, load_driver, register, unregister
from crewmaster.testing import ScriptedDriver

GOOD = """
import crewmaster
from crewmaster.testing import ScriptedDriver

@crewmaster.hookimpl
def crewmaster_drivers():
    return {NAME: lambda model: ScriptedDriver([], model=__name__)}
"""


@pytest.fixture
def site(tmp_path):
    """Installs plugins into a folder, and tries drivers in a new process that sees it."""

    class Site:
        def add(self, distribution, name, source=GOOD):
            module = distribution.replace("-", "_")
            (tmp_path / f"{module}.py").write_text(source.replace("NAME", repr(name)))
            (info := tmp_path / f"{module}-1.0.dist-info").mkdir()
            (info / "METADATA").write_text(f"Name: {distribution}\nVersion: 1.0\n")
            (info / "entry_points.txt").write_text(f"[crewmaster.drivers]\n{name} = {module}\n")

        def load(self, *names, **env):
            code = (
                "import sys, crewmaster\n"
                "for name in sys.argv[1:]:\n"
                "    try: print(crewmaster.plugins.load_driver(name).model)\n"
                "    except crewmaster.CrewMasterError as error: print(error.code, error)\n"
                "print(*sorted(m for m in sys.modules if m.startswith(('acme', 'crewmaster_'))))"
            )
            env = {**os.environ, "PYTHONPATH": str(tmp_path), **env}
            command = [sys.executable, "-c", code, *names]
            return subprocess.check_output(command, env=env, text=True).splitlines()

    return Site()


def test_a_plugin_is_imported_on_first_use_and_no_other_is(site):
    site.add("acme-one", "one")
    site.add("acme-two", "two")
    assert site.load("one") == ["acme_one", "acme_one"]


def test_a_broken_plugin_fails_alone_and_is_named(site):
    site.add("acme-import", "a", "import no_such_module")
    site.add("acme-exit", "b", "import sys; sys.exit(3)")
    site.add("acme-typo", "c", GOOD.replace("crewmaster_drivers", "crewmaster_driver"))
    site.add("acme-good", "d")
    missing, exits, typo, good, _ = site.load("a", "b", "c", "d")
    assert missing.startswith("contract_violation The driver 'a' from acme-import")
    assert "acme-exit cannot be loaded: SystemExit" in exits
    assert "Did you mean 'crewmaster_drivers'" in typo
    assert good == "acme_good"


def test_a_name_that_two_claim_says_how_to_pick(site):
    site.add("acme-one", "same")
    site.add("acme-two", "same")
    assert "acme-one and acme-two" in site.load("same")[0]
    assert site.load("same", CREWMASTER_DISABLE_PLUGINS="acme-two")[0] == "acme_one"


@pytest.fixture
def registered():
    class Store:
        def __init__(self, url, depth=0):
            self.url, self.depth = url, depth

        def resolve(self, uri):
            raise KeyError(uri)

    class Plugin:
        @crewmaster.hookimpl
        def crewmaster_block_stores(self):
            return {"redis": Store}

        @crewmaster.hookimpl
        def crewmaster_drivers(self):
            return {"fake": lambda model: ScriptedDriver([], model=model)}

    register(plugin := Plugin())
    yield
    unregister(plugin)


@pytest.mark.usefixtures("registered")
def test_a_plugin_can_be_registered_in_code_and_its_objects_are_shared():
    store = load_block_store("redis+tls://host/0", depth=2)
    assert (store.url, store.depth) == ("redis+tls://host/0", 2)
    assert load_driver("fake:a:b") is load_driver("fake:a:b") is not load_driver("fake:c")
    assert load_driver("fake:a:b").model == "a:b"
    with pytest.raises(ConfigurationError, match="Did you mean 'depth'"):
        load_block_store("redis://host", dept=2)


def test_one_of_ours_that_is_missing_comes_with_its_install_command(monkeypatch):
    monkeypatch.setenv("CREWMASTER_DISABLE_PLUGINS", "crewmaster-driver-openai")
    with pytest.raises(PluginNotFoundError, match=r"pip install .*\[openai\]"):
        load_driver("openai:never-loaded")
    monkeypatch.setitem(sys.modules, "crewmaster_host", None)
    with pytest.raises(ImportError, match=r"pip install .*\[host\]"):
        from crewmaster.platform import AgentHost  # noqa: F401
