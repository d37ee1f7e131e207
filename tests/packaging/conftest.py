"""Tests of what users install. `noxfile.py -s build` fills dist/ and then runs them."""

import shutil

import pytest
from workspace import ROOT, Environment, commit, run


@pytest.fixture
def clean(tmp_path):
    environment = Environment(tmp_path)
    yield environment
    shutil.rmtree(environment.bin.parent)


@pytest.fixture
def clone(tmp_path):
    """What a clone would hold if the working tree were committed now."""
    folder = tmp_path / "clone"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    commit(folder)
    return folder
