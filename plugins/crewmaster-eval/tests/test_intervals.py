import random

import pytest

from crewmaster_eval.intervals import mean_score, paired_difference


@pytest.mark.parametrize(
    ("passed", "cases", "low", "high"),
    [(5, 10, 0.2366, 0.7634), (0, 20, 0.0, 0.1611), (20, 20, 0.8389, 1.0)],
)
def test_wilsons_interval(passed, cases, low, high):
    found = mean_score([1] * passed + [0] * (cases - passed))
    assert (found.low, found.high) == pytest.approx((low, high), abs=1e-4)


def test_pairing_shows_a_gain_that_the_two_intervals_hide():
    baseline, better = [1] * 50 + [0] * 50, [1] * 60 + [0] * 40
    gap = paired_difference(better, baseline)
    assert mean_score(better).low < mean_score(baseline).high
    assert (gap.value, gap.wins, gap.losses, gap.is_clear) == (0.1, 10, 0, True)


def test_two_wins_prove_nothing():
    assert not paired_difference([1, 1], [0, 0]).is_clear


def test_the_difference_is_covered_about_95_times_in_100():
    chance = random.Random(1)
    samples = (chance.choices([1, 0, -1], [0.25, 0.65, 0.1], k=40) for _ in range(1500))
    found = [paired_difference(gaps, [0] * 40) for gaps in samples]
    assert 0.935 < sum(each.low <= 0.15 <= each.high for each in found) / len(found) < 0.98
