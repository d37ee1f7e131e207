import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from crewmaster_cli.commands.new import KINDS


def install(folder, site):
    """What pip would record, from the package's own pyproject.toml."""
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    info = site / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    ((group, entries),) = project["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {module}" for name, module in entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))


def test_a_plugin_of_each_kind_is_discovered_and_passes_its_contract(cli, tmp_path):
    for kind in KINDS:
        assert cli("new", "--plugin", kind, "my-acme", "--dir", kind).code == 0
        install(tmp_path / kind, tmp_path / "site")
    path = os.pathsep.join(["site", *(f"{kind}/src" for kind in KINDS)])
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-v",
        "--import-mode=importlib",
        "--rootdir=.",
        *KINDS,
    ]
    env = {**os.environ, "PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    ended = subprocess.run(command, env=env, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout
    assert "test_an_outage_is_a_retryable_error_after_one_request PASSED" in ended.stdout
    for kind in KINDS:
        assert f"{kind}/tests/test_contract.py::TestMyAcme" in ended.stdout


def test_nothing_is_written_over(cli):
    before = sorted(Path().rglob("*"))
    ended = cli("new", ".")
    assert (ended.code, sorted(Path().rglob("*"))) == (2, before)
    assert "crewmaster.yaml" in ended.err


@pytest.mark.parametrize(
    ("kind", "name", "message"),
    [
        ("drivr", "acme", "Did you mean 'driver'?"),
        ("block_stores", "My Store", "cannot name a plugin"),
        ("driver", "scripted", "already"),
    ],
)
def test_a_plugin_needs_a_known_kind_and_a_free_name(cli, kind, name, message):
    assert message in cli("new", "--plugin", kind, name).err
