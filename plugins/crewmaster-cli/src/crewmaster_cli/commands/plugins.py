"""``crewmaster plugins``."""

import argparse

from crewmaster import CrewMasterError
from crewmaster.plugins import PluginInfo, find, installed
from crewmaster_cli import terminal
from crewmaster_cli.exits import Exit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--check", action="store_true", help="import each, and report broken ones")
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> int:
    rows = [
        {
            "kind": info.kind,
            "name": info.name,
            "distribution": info.distribution,
            "version": info.version,
            "problem": problem_of(info, load=args.check),
        }
        for info in installed()
    ]
    if args.json:
        terminal.result_json(rows)
    else:
        head = ["KIND", "NAME", "DISTRIBUTION", "VERSION", ""]
        terminal.result(terminal.table([head, *([v or "" for v in row.values()] for row in rows)]))
    return Exit.FAILED if args.check and any(row["problem"] for row in rows) else Exit.OK


def problem_of(info: PluginInfo, *, load: bool) -> str | None:
    """A clash of names shows in the metadata. Anything else shows only on loading."""
    try:
        find(info.kind, info.name)
        if load:
            info.load()
    except CrewMasterError as error:
        return str(error)
    return None
