"""The first points of tests/servers/test_crashes.py, on SQLite."""

from crashes import PLACES, survive


def test_killed_runs_resume_to_the_same_result(tmp_path):
    tally = survive(f"sqlite:///{tmp_path}/runs.db", kills=15)
    assert tally["kills"] >= 15
    assert all(tally[f"killed in {place}"] for place in PLACES), tally
