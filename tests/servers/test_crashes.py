"""SIGKILL at 200 points on each database. `crashes.Trial` holds what every run must satisfy."""

import contextlib
import sqlite3

import pytest
from crashes import PLACES, survive

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "postgresql":
        yield request.getfixturevalue("journal_url")
        return
    yield f"sqlite:///{tmp_path}/runs.db"
    with contextlib.closing(sqlite3.connect(tmp_path / "runs.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.servers
def test_the_first_kills_on_postgresql(journal_url):
    tally = survive(journal_url, kills=15)
    assert tally["kills"] >= 15
    assert all(tally[f"killed in {place}"] for place in PLACES), tally


@pytest.mark.full
def test_killed_runs_resume_to_the_same_result(url):
    tally = survive(url, kills=200)
    print(dict(tally))
    assert tally["kills"] >= 200
    assert all(tally[f"killed in {place}"] >= 30 for place in PLACES), tally
    hard_cases = ["repeated model", "repeated look_up"]
    hard_cases += ["unfinished, had happened", "unfinished, had not happened"]
    assert all(tally[case] for case in hard_cases), tally
