import re
import shutil

import pytest
from public_api import main

DISK = "plugins/crewmaster-blocks-disk/src/crewmaster_blocks_disk"


def edit(file, pattern, replacement):
    text, count = re.subn(pattern, replacement, file.read_text(encoding="utf-8"))
    assert count, f"{file} no longer holds {pattern}"
    file.write_text(text, encoding="utf-8")


def name_baseline(clone, commit):
    edit(clone / "pyproject.toml", r'api-baseline = ".*?"', f'api-baseline = "{commit}"')


def test_with_no_baseline_it_says_so_and_passes(clone, capsys):
    name_baseline(clone, "")
    assert main(clone) == 0
    assert "No api-baseline is named" in capsys.readouterr().out


def test_a_baseline_that_is_not_there_fails(clone):
    name_baseline(clone, "v0-absent")
    with pytest.raises(SystemExit, match="'v0-absent' is not in this clone"):
        main(clone)


def test_breaks_in_the_kernel_and_in_plugins_fail_and_are_named(clone, capsys):
    name_baseline(clone, "HEAD")
    kernel = clone / "src/crewmaster"
    edit(kernel / "plugins/loading.py", r"def load_driver\(spec", "def load_driver(name")
    edit(kernel / "agents/prompts/block.py", r'    "block_names",\n', "")
    edit(kernel / "agents/prompts/block.py", "def block_names", "def names")
    edit(kernel / "plugins/__init__.py", r'    "redact",\n', "")
    edit(clone / DISK / "folder.py", r"def list\(", "def listing(")
    shutil.rmtree(clone / "plugins/crewmaster-otel")
    assert main(clone) == 1
    printed = capsys.readouterr().out
    for broken in (
        "load_driver",
        "block_names",
        "redact",
        "LocalDiskStore.list",
        "crewmaster_otel",
    ):
        assert broken in printed


def test_additions_and_private_changes_pass(clone, capsys):
    name_baseline(clone, "HEAD")
    kernel = clone / "src/crewmaster"
    edit(kernel / "plugins/loading.py", r"\(spec: str, \*\*", "(spec: str, *, new: int = 0, **")
    edit(kernel / "plugins/loading.py", r"def shared\(", "def cached(")
    (kernel / "runner/effects/throttle.py").unlink()
    assert main(clone) == 0, capsys.readouterr().out
