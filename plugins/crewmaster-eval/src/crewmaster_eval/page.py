"""The comparison as one HTML page, with a plot of quality against cost."""

import math
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from crewmaster.plugins import readable
from crewmaster_eval.results import ReviewResult
from crewmaster_eval.summary import summary_rows

_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 540, 16, 276


def render_page(result: ReviewResult) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["text"] = lambda v: v if isinstance(v, str) else readable(v, indent=None)
    source = files("crewmaster_eval").joinpath("page.html").read_text(encoding="utf-8")
    cases = list(zip(*(each.outcomes for each in result.variants.values()), strict=True))
    cases.sort(key=lambda row: (len({o.score for o in row}) == 1, row[0].score == 1))
    return environment.from_string(source).render(
        result=result, rows=summary_rows(result), plot=_plot(result), cases=cases
    )


def _plot(result: ReviewResult) -> dict[str, Any]:
    label, costs = _costs(result)
    step = _round_step(max(costs) / 4 or 1)
    steps = math.floor(max(costs) / step) + 1

    def x(cost: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * cost / (step * steps), 1)

    def y(score: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * score, 1)

    points: list[dict[str, Any]] = [
        {
            "name": v.name,
            "x": x(c),
            "y": y(v.score.value),
            "low": y(v.score.low),
            "high": y(v.score.high),
        }
        for v, c in zip(result.variants.values(), costs, strict=True)
    ]
    _spread_labels(points)
    return {
        "label": label,
        "points": points,
        "across": [(x(n * step), f"{n * step:,.10g}") for n in range(steps + 1)],
        "up": [(y(n / 4), f"{n / 4:.0%}") for n in range(5)],
    }


def _spread_labels(points: list[dict[str, Any]]) -> None:
    """Variants that are alike would have their names printed over each other."""
    placed: list[dict[str, Any]] = []
    for point in sorted(points, key=lambda each: each["y"]):
        taken = [each["label_y"] + 14 for each in placed if abs(each["x"] - point["x"]) < 110]
        point["label_y"] = max([point["y"] + 4, *taken])
        placed.append(point)


def _costs(result: ReviewResult) -> tuple[str, list[float]]:
    """Choose what to plot: money if every call has a price, or else tokens, or else time."""
    variants, count = result.variants.values(), len(result.baseline.outcomes)
    if all(each.usage.cost is not None and not each.usage.unpriced_calls for each in variants):
        return "Cost of 1,000 cases", [(v.usage.cost or 0) * 1000 / count for v in variants]
    if all(each.usage.total_tokens is not None for each in variants):
        return "Tokens for a case", [(v.usage.total_tokens or 0) / count for v in variants]
    return "Seconds for a case", [each.latency["median"] for each in variants]


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
