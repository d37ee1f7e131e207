"""``crewmaster migrate``."""

import argparse
import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from crewmaster.errors import ConfigurationError
from crewmaster_cli import terminal
from crewmaster_cli.exits import Exit
from crewmaster_cli.legacy_scan import Use, scan

_NOT_SOURCE = ("__pycache__", "node_modules", "site-packages")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a file or a folder")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def main(args: argparse.Namespace) -> int:
    uses: list[Use] = []
    unread: list[dict[str, Any]] = []

    def give_up(file: object, error: Exception) -> None:
        reason = getattr(error, "msg", None) or getattr(error, "strerror", None) or str(error)
        unread.append({"file": str(file), "line": getattr(error, "lineno", 1), "reason": reason})

    files = dict.fromkeys(file for path in args.paths for file in _sources(path, give_up))
    if not files and not unread:
        raise ConfigurationError(f"There is no Python file in {', '.join(map(str, args.paths))}.")
    for file in files:
        try:
            uses += scan(file.read_bytes(), str(file))
        except (SyntaxError, ValueError, OSError, RecursionError, MemoryError) as error:
            give_up(file, error)
    if args.json:
        found = {"files": len(files), "findings": uses, "unreadable": unread}
        terminal.result_json({"ok": not (uses or unread), **found})
    else:
        _print(uses, unread, len(files))
    return Exit.FAILED if uses or unread else Exit.OK


def _print(uses: list[Use], unread: list[dict[str, Any]], files: int) -> None:
    lines = [f"{use.file}:{use.line}: {use.name}: use {use.replacement}" for use in uses]
    lines += [f"{e['file']}:{e['line'] or 1}: not scanned: {e['reason']}" for e in unread]
    scanned = terminal.counted(files - len(unread), "file")
    lines.append(f"{terminal.counted(len(uses), 'use')} of the legacy API in {scanned}.")
    pages = Counter(use.page for use in uses)
    lines += [f"{count:>6}  {page}" for page, count in pages.most_common()]
    terminal.result("\n".join(lines))


def _sources(path: Path, give_up: Callable[[object, Exception], None]) -> Iterator[Path]:
    """Hidden folders and environments hold other people's code."""
    if not path.exists():
        raise ConfigurationError(f"{path} does not exist.")
    if not path.is_dir():
        yield path
        return
    for folder, inner, names in os.walk(path, onerror=lambda e: give_up(e.filename, e)):
        inner[:] = sorted(name for name in inner if _holds_source(Path(folder, name)))
        yield from (Path(folder, name) for name in sorted(names) if name.endswith((".py", ".pyi")))


def _holds_source(folder: Path) -> bool:
    is_environment = any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return not (folder.name.startswith(".") or folder.name in _NOT_SOURCE or is_environment)
