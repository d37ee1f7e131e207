"""The kernel's tests, with only the kernel and its `test` group, on all that it supports."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from workspace import ROOT, Environment, projects, run

KERNEL = projects()[0]
DECLARED = KERNEL.settings["project"]
PYTHONS = re.findall(r"Python :: (3\.\d+)", " ".join(DECLARED["classifiers"]))


def interpreter(version):
    """One that is installed, or else one from conda-forge, or else the version for uv to fetch."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    prefix = ROOT / ".nox" / f"_python{version}"
    installed = [shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")]
    for each in filter(None, [*installed, *prefix.glob("bin/python")]):
        if subprocess.run([each, "-V"], capture_output=True).returncode == 0:  # a shim may be idle
            return each
    if conda := next(filter(shutil.which, ("micromamba", "mamba", "conda")), None):
        run(conda, "create", "-y", "-p", prefix, "-c", "conda-forge", f"python={version}", cwd=ROOT)
        return prefix / "bin/python"
    return version


def lowest():
    """A pin of each dependency at its lower bound."""
    return [
        f"{each.name}=={next(s.version for s in each.specifier if s.operator in ('>=', '~='))}"
        for each in map(Requirement, DECLARED["dependencies"])
    ]


@pytest.mark.parametrize(
    ("version", "pins"),
    [
        *(pytest.param(version, [], id=version) for version in PYTHONS),
        pytest.param(PYTHONS[0], lowest(), id="lowest"),
    ],
)
def test_the_kernel_passes(version, pins, clone, tmp_path):
    clean = Environment(tmp_path, interpreter(version))
    clean.uv("--no-sources", clone, *KERNEL.test_group, *pins)
    assert clean.run("python", "-V").startswith(f"Python {version}.")
    assert " passed" in clean.run("pytest", "-q", "tests/kernel", "tests/behaviour", cwd=clone)
