"""The protocols example runs on the local model with only `protocol:` edited."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "docs/examples/protocols"
TURNS = {
    "grillme": "poet (review-1)",
    "debate": "poet (round-1): argument=",
    "blackboard": "poet (round-1): entry=",
    "supervisor": "owner (decision-1)",
    "consensus": "poet (round-1): name=",
}


@pytest.mark.servers
@pytest.mark.timeout(600)
@pytest.mark.parametrize("word", TURNS)
def test_the_example_gives_a_name(tmp_path, word):
    settings = shutil.copytree(EXAMPLE, tmp_path / "example") / "crewmaster.yaml"
    settings.write_text(re.sub(r"protocol: \w+", f"protocol: {word}", settings.read_text()))
    script = settings.with_name("naming.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert TURNS[word] in done.stdout
    assert re.fullmatch(r"\w+ \w+: \w+, \d+ calls", done.stdout.splitlines()[-1])
