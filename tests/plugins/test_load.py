import subprocess
import sys
from pathlib import Path

import pytest
from load import load
from stub_provider import serving

CAPPED = """
import resource, sys, pytest
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
"""


@pytest.mark.filterwarnings("error")
async def test_every_run_ends_right_or_typed_and_nothing_is_left(caplog):
    with serving() as url:
        endings, _ = await load(url, runs=400, at_once=50)
    assert endings.total() == 400
    assert endings["right"] > 300
    assert endings["cancelled"] > 10
    assert not caplog.records


def test_the_limits_hold_within_a_gigabyte():
    tests = Path(__file__).parents[1]
    cases = [tests / "kernel/test_limits.py", tests / "behaviour/test_tools.py"]
    command = [sys.executable, "-c", CAPPED, *cases, "-k", "test_limits or (huge and plain)"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
