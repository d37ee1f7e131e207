"""``crewmaster eval``."""

import argparse
import asyncio
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from itertools import count
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Column, Table
from rich.text import Text

from crewmaster import ConfigurationError, CrewMasterError
from crewmaster_eval.results import Outcome, ReviewResult
from crewmaster_eval.review import PerformanceReview
from crewmaster_eval.review_file import load_review
from crewmaster_eval.summary import commonest_errors, summary_rows
from crewmaster_tables import add_read_options, printable


def command(args: Sequence[str]) -> int:
    """Score the pipeline on a dataset, and compare variants of it."""
    options = _parser().parse_args(args)
    try:
        for target in (options.json, options.html):
            if target and (Path(target).is_dir() or not Path(target).parent.is_dir()):
                raise ConfigurationError(f"{target} must be a file in a folder that exists.")
        with redirect_stdout(sys.stderr):  # what users' code prints must not spoil the JSON
            review = load_review(
                options.file,
                dataset=options.dataset,
                only=options.variant,
                limit=options.limit,
                read=dict(options.read),
            )
            result = asyncio.run(_with_progress(review, options.concurrency, options.resume))
        _write_results(result, options.json, options.html)
    except (CrewMasterError, OSError) as error:
        lines = [f"error: {error}", *getattr(error, "__notes__", ())]
        print(printable("\n".join(lines)), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Stopped. With a journal, --resume goes on from here.", file=sys.stderr)
        return 130
    bar = options.fail_under
    below = [each for each in result.variants.values() if each.score.value < bar - 1e-12]
    for each in below:
        print(f"{each.name} scores {each.score.value:.2%}, under {bar:.2%}.", file=sys.stderr)
    return 1 if below else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="crewmaster eval", description=command.__doc__)
    add = parser.add_argument
    add("file", nargs="?", type=Path, default=Path("eval.yaml"), help="default: eval.yaml")
    add("--dataset", type=Path, help="another dataset than the file names")
    add("--variant", action="append", default=[], metavar="NAME", help="only this one; repeatable")
    add("--limit", type=int, metavar="N", help="only the first N cases")
    add("--concurrency", type=int, default=8, metavar="N", help="cases at once (default: 8)")
    add("--resume", action="store_true", help="go on with the last evaluation in the journal")
    add("--json", metavar="FILE", help="write the results as JSON; - is standard output")
    add("--html", metavar="FILE", help="write a page with a plot of quality against cost")
    add("--fail-under", type=_share, default=0.0, metavar="SCORE", help="such as 0.8 or 80%%")
    add_read_options(parser)
    return parser


def _share(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise argparse.ArgumentTypeError(f"'{text}' is no score. Write 0.8 or 80%.")
    return share


async def _with_progress(review: PerformanceReview, concurrency: int, resume: bool) -> ReviewResult:
    """Run the review with a bar on a terminal, or in a log with a line for each tenth."""
    console, finished = Console(stderr=True), count(1)
    total = len(review.cases) * len(review.variants)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bars:
        task = bars.add_task("Scoring", total=total)

        def advance(_: Outcome) -> None:
            bars.advance(task)
            done = next(finished)
            if not console.is_terminal and done * 10 // total > (done - 1) * 10 // total:
                print(f"{done} of {total} scored", file=sys.stderr, flush=True)

        return await review.run(concurrency=concurrency, resume=resume, on_outcome=advance)


def _write_results(result: ReviewResult, json: str | None, html: str | None) -> None:
    console = Console(stderr=json == "-", highlight=False)
    headings = [Column(_text(n), justify="right", overflow="fold") for n in result.variants]
    table = Table("", *headings, box=None, padding=(0, 2))
    for name, cells in summary_rows(result):
        table.add_row(*map(_text, [name, *cells]))
    console.print(_text(result.name), table)
    for variant in result.variants.values():
        for cause, times in commonest_errors(variant):
            console.print(_text(f"{variant.name}, {times} failed: {cause}"), soft_wrap=True)
    if json == "-":
        print(result.to_json())
    elif json:
        Path(json).write_text(result.to_json() + "\n", encoding="utf-8")
    if html:
        Path(html).write_text(result.to_html(), encoding="utf-8", errors="replace")


def _text(text: str) -> Text:
    """Show text on one line, without reading markup or escape codes in it."""
    return Text(printable(text).replace("\n", " ").replace("\t", " "))
