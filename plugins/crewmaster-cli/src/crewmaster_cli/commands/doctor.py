"""``crewmaster doctor``."""

import argparse
import asyncio
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from crewmaster import BlockNotFoundError, ConfigurationError, CrewMasterError, ExecutionPlan
from crewmaster.plugins import as_plugin, install_command, installed, redact
from crewmaster_cli import terminal
from crewmaster_cli.block_stores import Layers
from crewmaster_cli.commands.plugins import problem_of
from crewmaster_cli.exits import Exit
from crewmaster_cli.project import Project, add_pipeline_options, open_project
from crewmaster_cli.sqlite_files import absent_file

_KEYS = {
    "openai": ("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY"),
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
}


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "error"]
    message: str
    fix: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_pipeline_options(parser)
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")


def main(args: argparse.Namespace) -> int:
    findings = [_clash(), *_plugins(), *_project(args)]
    failing = ("error", "warning") if args.strict else ("error",)
    passed = not any(each.status in failing for each in findings)
    if args.json:
        checks = [{**vars(each), "message": redact(each.message)} for each in findings]
        terminal.result_json({"ok": passed, "checks": checks})
    else:
        for each in findings:
            text = f"{each.message}\nFix: {each.fix}" if each.fix else each.message
            indented = redact(text).replace("\n", "\n" + " " * 23)
            terminal.result(f"{each.status:<9}{each.check:<14}{indented}")
    return Exit.OK if passed else Exit.FAILED


def _clash() -> Finding:
    try:
        other = metadata.version("crewmaster")
    except metadata.PackageNotFoundError:
        return Finding(
            "installation", "ok", f"crewmaster-kernel {metadata.version('crewmaster-kernel')}"
        )
    return Finding(
        "installation",
        "error",
        f"The distribution 'crewmaster' {other} is installed too. It has the same import name as "
        "crewmaster-kernel, so they overwrite each other's files.",
        f"pip uninstall crewmaster crewmaster-kernel, and then: {install_command('standard')}",
    )


def _plugins() -> Iterator[Finding]:
    offered = installed()
    problems = {problem_of(info, load=True): info for info in offered}
    for problem, info in problems.items():
        if problem:
            fix = f"Upgrade {info.distribution}, or: pip uninstall {info.distribution}"
            yield Finding("plugins", "error", problem, fix)
    if not any(problems):
        count = terminal.counted(len({info.distribution for info in offered}), "distribution")
        yield Finding("plugins", "ok", f"Loaded {count}.")
    if not installed("drivers"):
        yield Finding("plugins", "warning", "No driver is installed.", install_command("openai"))


def _project(args: argparse.Namespace) -> Iterator[Finding]:
    try:
        project = open_project(args)
    except ConfigurationError as error:
        yield Finding("configuration", "error", str(error), "Correct the setting.")
        return
    if source := project.config.source:
        yield Finding("configuration", "ok", f"{source.name} is valid.")
    else:
        fix = "Start a project with 'crewmaster new DIR', or give --config FILE."
        yield Finding("configuration", "warning", "There is no crewmaster.yaml here or above.", fix)
    plans: list[ExecutionPlan[Any]] = []
    if project.config.pipeline:
        yield _tried("pipeline", lambda: _plan(project, plans), "See: crewmaster check")
    for warning in plans[0].warnings if plans else ():
        yield Finding("pipeline", "warning", warning, "Supply what is missing, or remove its use.")
    yield from _keys(project, [*plans[0].runtimes] if plans else [project.config.runtime])
    if project.config.blocks:
        fix = "Correct the 'blocks' setting, or start its server."
        yield _tried("blocks", lambda: _blocks(project), fix)
    if project.config.journal is None:
        message = "There is no journal, so runs cannot pause, resume or reuse."
        yield Finding("journal", "warning", message, install_command("standard"))
    else:
        yield _journal(project)
    if project.config.engine:
        fix = "Correct the 'engine' setting."
        yield _tried("engine", lambda: _load(project, "engine", [project.config.engine]), fix)
    if project.config.observers:
        fix = "Correct the 'observers' setting."
        yield _tried(
            "observers", lambda: _load(project, "observers", project.config.observers), fix
        )


def _keys(project: Project, runtimes: list[Any]) -> Iterator[Finding]:
    """Making a driver finds its key, and calls nobody."""
    unset = project.unset()
    empty = [name for name in project.variables if not os.environ.get(name, name).strip()]
    for name, is_set in project.variables.items():
        if name in empty:
            fix = f"export {name}=..., or write ${{{name}:-}} if it may be empty."
            yield Finding("keys", "error", f"{name} is empty.", fix)
        elif is_set:
            yield Finding("keys", "ok", f"{name} is set.")
        elif name in unset:
            yield Finding("keys", "error", f"{name} is not set.", f"export {name}=...")
    for setting in runtimes:
        if setting is None and project.config.source and not unset:
            yield Finding("runtime", "warning", "No runtime is set.", "Set 'runtime'.")
        for each in setting if isinstance(setting, list | tuple) else filter(None, [setting]):
            if not any(f"${{{name}}}" in str(each) for name in unset):
                finding = _runtime(each)
                if not empty or finding.status != "ok":  # the empty one may be its key
                    yield finding


def _runtime(setting: Any) -> Finding:
    spec = setting.get("use", "") if isinstance(setting, dict) else setting
    name = spec if isinstance(spec, str) else type(spec).__name__

    def load() -> str:
        as_plugin("drivers", setting)
        usual = _KEYS.get(name.partition(":")[0], ())
        keys = [key for key in usual if os.environ.get(key, "").strip()]
        return f"{name} has what it needs." + "".join(f" {key} is set." for key in keys)

    return _tried("runtime", load, "Do as the message says, or change 'runtime'.")


def _plan(project: Project, plans: list[ExecutionPlan[Any]]) -> str:
    plans.append(project.plan())
    return f"No problems in {terminal.counted(len(plans[0].nodes), 'operation')}."


def _blocks(project: Project) -> str:
    project.require(["blocks"])
    stores = Layers(project.config.blocks).stores
    for store in stores:
        with suppress(BlockNotFoundError):  # which is an answer
            store.resolve("blocks://crewmaster-doctor.j2")
    return f"{terminal.counted(len(stores), 'store')} answered."


def _load(project: Project, name: str, settings: Sequence[Any]) -> str:
    project.require([name])
    kind = "engines" if name == "engine" else name
    return f"Loaded {', '.join(type(as_plugin(kind, each)).__name__ for each in settings)}."


def _journal(project: Project) -> Finding:
    absent = absent_file(project.config.journal)
    fix = "Correct the 'journal' setting, or start its server."
    finding = _tried("journal", lambda: _ask_journal(project, absent), fix)
    if finding.status == "ok" and absent:
        folder = absent.parent.parent if absent.parent.name == ".crewmaster" else absent.parent
        if not folder.exists():
            message = f"There is no folder {folder}. {finding.message}"
            return Finding("journal", "warning", message, "Make the folder, or correct 'journal'.")
    return finding


def _ask_journal(project: Project, absent: Path | None) -> str:
    """Asking SQLite would make a file that is absent, and its folders."""
    journal = project.journal()
    if journal and not absent:
        asyncio.run(journal.runs(limit=1))
    if file := absent or project.default_journal:
        folder = next(each for each in file.parents if os.path.exists(each))
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise ConfigurationError(f"{folder} is not a folder that can be written.")
    return f"The first run makes {absent}." if absent else "The journal answered."


def _tried(check: str, action: Callable[[], str], fix: str) -> Finding:
    try:
        return Finding(check, "ok", action())
    except CrewMasterError as error:
        return Finding(check, "error", str(error), fix)
    except Exception as error:  # a user's own code runs here, and the other checks must go on
        return Finding(check, "error", f"{type(error).__name__}: {error}", fix)
