"""95% intervals for scores between 0 and 1. Both stay honest at few cases and at the extremes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Difference(Estimate):
    """A variant's score less the baseline's, case by case."""

    wins: int
    losses: int

    @property
    def is_clear(self) -> bool:
        """Whether the interval leaves out zero."""
        return self.low > 0 or self.high < 0


def mean_score(scores: Sequence[float]) -> Estimate:
    """Wilson's interval. Partial scores vary less than passes and fails, so for them it is wide."""
    count, mean = len(scores), fmean(scores)
    centre = (count * mean + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(count * mean * (1 - mean) + _Z**2 / 4) / (count + _Z**2)
    return Estimate(mean, max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half)))


def paired_difference(scores: Sequence[float], baseline: Sequence[float]) -> Difference:
    """Bonett and Price's interval: the normal one, after adding one win and one loss."""
    gaps = [ours - theirs for ours, theirs in zip(scores, baseline, strict=True)]
    padded = [*gaps, 1.0, -1.0]
    centre = fmean(padded)
    half = _Z * math.sqrt((fmean(gap * gap for gap in padded) - centre**2) / len(padded))
    wins, losses = sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps)
    return Difference(fmean(gaps), max(-1.0, centre - half), min(1.0, centre + half), wins, losses)
