"""``crewmaster plan``."""

import argparse
import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from crewmaster import ExecutionPlan
from crewmaster.runner.preview import Forecast, forecast
from crewmaster_cli import diagrams, inputs, terminal
from crewmaster_cli.exits import Exit
from crewmaster_cli.project import Project, add_pipeline_options, open_project
from crewmaster_cli.stored import earlier_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_input_option(parser)
    add_pipeline_options(parser)
    parser.add_argument(
        "--force", action="append", metavar="OPERATION", help="as for run; repeatable"
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--mermaid", action="store_true", help="print a Mermaid flowchart")
    form.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> int:
    project = open_project(args, has_inputs=True)
    plan = project.plan()
    for warning in plan.warnings:
        terminal.note(f"warning: {warning}")
    if args.mermaid:
        terminal.result(diagrams.mermaid(plan))
        return Exit.OK
    given = inputs.read_inputs(project, args.input, plan)
    if args.json:
        foreseen = asyncio.run(_foresee(project, plan, given))
        terminal.result_json({**diagrams.outline(plan), "forecast": foreseen})
        return Exit.OK
    terminal.result(diagrams.tree(plan))
    if foreseen := asyncio.run(_foresee(project, plan, given)):
        rows = [(f.action, f.path.partition("/")[2] or f.path, f.reason) for f in foreseen]
        terminal.result(f"\nWith 'crewmaster run --reuse':\n{terminal.table(rows, '  ')}")
    return Exit.OK


async def _foresee(
    project: Project, plan: ExecutionPlan[Any], given: dict[Any, Any]
) -> Sequence[Forecast] | None:
    """None if the journal has no run of this pipeline, or something that it needs is missing."""
    earlier = await earlier_run(project, plan.root.name)
    if earlier is None:
        return None
    for each in inputs.lacking(plan, given):
        with suppress(LookupError):
            given[each.type] = earlier.input(each.type)
            terminal.note(f"Taking {each.name} from run {earlier.run_id}")
    if needs := inputs.advice(inputs.lacking(plan, given)) or ", ".join(project.unset()):
        terminal.note(f"To see what would run again, give {needs}.")
        return None
    return await forecast(await asyncio.to_thread(project.plan, given))
