"""Formats the comparison as rows of text, for the terminal and for the page."""

import math
from collections import Counter

from crewmaster import TokenUsage
from crewmaster_eval.results import ReviewResult, VariantResult


def summary_rows(result: ReviewResult) -> list[tuple[str, list[str]]]:
    """List each measure's name, with one cell for each variant."""
    columns = [_column(result, variant) for variant in result.variants.values()]
    names = dict.fromkeys(name for column in reversed(columns) for name in column)
    return [(name, [column.get(name, "") for column in columns]) for name in names]


def commonest_errors(variant: VariantResult) -> list[tuple[str, int]]:
    causes = (each.error.partition("\n")[0] for each in variant.outcomes if each.error)
    return Counter(causes).most_common(3)


def _column(result: ReviewResult, variant: VariantResult) -> dict[str, str]:
    score, count, latency = variant.score, len(variant.outcomes), variant.latency
    cells = {"Score": f"{score.value:.1%}", "95% interval": f"{score.low:.1%} to {score.high:.1%}"}
    if variant is not result.baseline:
        gap = result.difference(variant.name)
        cells["Difference"] = f"{gap.value * 100:+.1f} points"
        cells["Its interval"] = f"{gap.low * 100:+.1f} to {gap.high * 100:+.1f}"
        cells["Won, lost"] = f"{gap.wins}, {gap.losses}"
        direction = "better" if gap.value > 0 else "worse"
        cells["Verdict"] = direction if gap.is_clear else "not clear"
    elif len(result.variants) > 1:
        cells["Difference"] = "baseline"
    if len(variant.by_scorer) > 1:
        cells |= {f"By {name}": f"{mean:.1%}" for name, mean in variant.by_scorer.items()}
    cells |= {"Passed": f"{variant.passed:,} of {count:,}", "Errors": f"{variant.errors:,}"}
    cells |= {"Tokens": _tokens(variant.usage), "Cost": _cost(variant.usage)}
    timed = count - len(variant.warm_up)
    cells |= {
        "Latency, median": f"{latency['median']:.2f} s",
        "Latency, p95": f"{latency['p95']:.2f} s",
        "Cases timed": f"{timed:,} of {count:,}" if timed else "all, with start-up",
    }
    if variant.judging.calls:
        cells |= {
            "Judges' tokens": _tokens(variant.judging),
            "Judges' cost": _cost(variant.judging),
        }
    return cells


def _tokens(usage: TokenUsage) -> str:
    if usage.total_tokens is None:
        return "unknown" if usage.calls else "0"
    return f"{'at least ' if usage.unreported_calls else ''}{usage.total_tokens:,}"


def _cost(usage: TokenUsage) -> str:
    """Format a cost with four decimals, or as many as it takes to show three digits."""
    if usage.cost is None:
        return "no price"
    decimals = 2 - math.floor(math.log10(usage.cost)) if usage.cost > 0 else 0
    return f"{'at least ' if usage.unpriced_calls else ''}{usage.cost:,.{max(4, decimals)}f}"
