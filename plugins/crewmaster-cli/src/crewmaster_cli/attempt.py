"""One attempt at a run, for `run` and `resume`: show its progress, and say how it ended."""

import argparse
import asyncio
import secrets
import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from crewmaster import (
    ExecutionError,
    Interrupt,
    JournalError,
    OperationSkippedError,
    RunPaused,
    TokenUsage,
    execute_stream,
)
from crewmaster.execution.records import usage_of
from crewmaster_cli import invocation, terminal
from crewmaster_cli.answers import describe
from crewmaster_cli.exits import Exit, exit_for
from crewmaster_cli.progress import Progress, spending
from crewmaster_cli.project import Project
from crewmaster_cli.stored import errors_of


def add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    parser.add_argument(
        "--full",
        action="store_true",
        help="print status, run_id, output, usage, interrupts and errors, however the run ends",
    )


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


@dataclass
class Outcome:
    run_id: str
    status: str = "completed"
    output: Any = None
    usage: TokenUsage | None = None
    interrupts: Sequence[Interrupt] = ()
    errors: list[dict[str, Any]] = field(default_factory=list)
    exit_code: int = Exit.OK.value


@dataclass(frozen=True)
class Attempt:
    project: Project
    args: argparse.Namespace
    run_id: str
    changes: Mapping[str, Any]

    async def make(self, inputs: Any = (), **settings: Any) -> Outcome:
        """Mistakes are raised. How the run itself went is in the outcome."""
        outcome, progress = Outcome(self.run_id), Progress(quiet=self.args.quiet)
        try:
            await self._follow(outcome, progress, inputs, settings)
        except RunPaused as pause:
            outcome.status, outcome.interrupts = "paused", pause.interrupts
            outcome.exit_code = Exit.PAUSED.value
        except OperationSkippedError:
            outcome.status = "skipped"
        except JournalError:
            raise
        except ExecutionError as error:
            progress.close()
            terminal.note_traceback(error)
            await self._account_for(error, outcome)
        except asyncio.CancelledError:
            progress.close()
            self._say_how_to_go_on()
            raise
        finally:
            progress.close()
        return outcome

    def conclude(self, outcome: Outcome) -> int:
        for error in outcome.errors:
            place = f"{error['operation']}: " if error.get("operation") else ""
            terminal.note(f"error: {place}{error.get('error', '').removeprefix(place)}")
        for interrupt in outcome.interrupts:
            terminal.note(describe(interrupt))
        if outcome.exit_code or not self.args.quiet:
            spent = f": {spending(outcome.usage)}" if outcome.usage else ""
            terminal.note(f"Run {self.run_id} {outcome.status}{spent}.")
        if outcome.exit_code:
            self._say_how_to_go_on(" --answer ID=ANSWER" if outcome.interrupts else "")
        if self.args.full:
            terminal.result_json(vars(outcome))
        elif not outcome.exit_code:
            terminal.result_json(outcome.output)
        return outcome.exit_code

    async def _follow(
        self, outcome: Outcome, progress: Progress, inputs: Any, settings: Mapping[str, Any]
    ) -> None:
        operation, journal = self.project.operation(), self.project.journal_to_write()
        config = self.project.config.replace(run_id=self.run_id, stream_detail=True, **settings)
        has_begun = False
        async with aclosing(execute_stream(operation, inputs=inputs, config=config)) as chunks:
            async for chunk in chunks:
                if journal and not has_begun:  # only now is the run known to exist
                    await invocation.remember(journal, self.run_id, self.changes)
                    progress.say(f"{'run':<8}{self.run_id}")
                has_begun = True
                progress.show(chunk)
                if chunk.kind in ("final", "interrupt"):
                    outcome.usage = chunk.usage
                if chunk.kind == "final":
                    outcome.output = chunk.output

    async def _account_for(self, error: ExecutionError, outcome: Outcome) -> None:
        """A stream raises the first error alone. With `keep_going` the journal has the others."""
        outcome.status, outcome.exit_code = "failed", exit_for(error).value
        outcome.errors = [
            {"operation": error.operation, "error": error.message, "code": error.code}
        ]
        if journal := self.project.journal():
            records = await journal.records(self.run_id)
            outcome.usage = usage_of(records)
            outcome.errors += errors_of(records)[1:]

    def _say_how_to_go_on(self, options: str = "") -> None:
        if self.project.config.journal not in (None, "memory"):
            words = ["crewmaster", "resume", self.run_id]
            words += ["--config", str(self.args.config)] if self.args.config else []
            words += ["--journal", self.args.journal] if self.args.journal else []
            terminal.note(f"To go on: {shlex.join(words)}{options}")
