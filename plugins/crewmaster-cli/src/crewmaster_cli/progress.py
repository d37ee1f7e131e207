"""Shows a run as it goes: a line for each event, and on a terminal a line of what is at work."""

import asyncio
import shutil
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from crewmaster import RuntimeStreamChunk, TokenUsage
from crewmaster.execution import paths
from crewmaster.execution.journal import Record
from crewmaster_cli import terminal
from crewmaster_cli.bar import cost_of
from crewmaster_cli.list_counts import ListCounts

_REDRAW_SECONDS = 0.2
_MOST_ITEM_LINES = 10


class StatusLine:
    """The last line of a terminal, which is drawn again and again."""

    def __init__(self, *, quiet: bool) -> None:
        self.is_live = sys.stderr.isatty() and not quiet
        self._width = 0

    def draw(self, line: str) -> None:
        """Put this in place of the line before. An empty one clears it."""
        if self.is_live and (line or self._width):
            line = terminal.printable(line)[: shutil.get_terminal_size().columns - 1]
            sys.stderr.write(f"\r{line:<{self._width}}\r")
            sys.stderr.flush()
            self._width = len(line)


@asynccontextmanager
async def redrawing(draw: Callable[[], None]) -> AsyncIterator[None]:
    """Call `draw` a few times a second while the block runs."""

    async def repeat() -> None:
        while True:
            await asyncio.sleep(_REDRAW_SECONDS)
            draw()

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()


class Progress:
    """The items of a list get one bar, and no lines of their own."""

    def __init__(self, *, quiet: bool, is_remote: bool = False) -> None:
        self.lists = ListCounts()
        self._quiet, self._is_remote, self._status = quiet, is_remote, StatusLine(quiet=quiet)
        self._began: dict[str, float] = {}
        self._written: Counter[str] = Counter()
        self._item_lines = 0

    def show(self, chunk: RuntimeStreamChunk) -> None:
        name = paths.below_root(chunk.path)
        if next(paths.items_in(chunk.path), None):
            self._show_item(chunk, name)
            return
        match chunk.kind:
            case "node_start":
                self._began[name] = time.monotonic()
                if self._status.is_live:
                    self.draw()
                else:
                    self.say(f"{'started':<8}{name}")
            case "node_complete":
                began = self._began.pop(name, None)
                facts = [f"{time.monotonic() - began:.1f} s"] if began else []
                facts += [spending(chunk.usage)] if chunk.usage and chunk.usage.calls else []
                detail = f" ({', '.join(facts)})" if facts and chunk.status == "done" else ""
                self.say(f"{chunk.status or 'done':<8}{name}{detail}")
            case "tool_call" | "retry":
                self._say_event(chunk, name)
            case "text_delta":
                self._written[name] += len(chunk.content)

    def say(self, line: str) -> None:
        if not self._quiet:
            self._status.draw("")
            terminal.note(line)
            if self._status.is_live:
                self.draw()

    def draw(self) -> None:
        lists = self.lists.under_way()
        if not self._status.is_live:
            for name, bar, progress in lists:
                if bar.is_line_due():
                    self.say(f"{'running':<8}{name} {bar.line(progress)}")
            return
        names = [f"{name} {bar.line(progress, drawn=True)}" for name, bar, progress in lists]
        names += [
            f"{name} ({self._written[name]:,} characters)" if self._written[name] else name
            for name in self._began
        ]
        self._status.draw(f"{'' if lists else 'running '}{', '.join(names)}" if names else "")

    def close(self) -> None:
        self._began.clear()
        self._status.draw("")

    def _show_item(self, chunk: RuntimeStreamChunk, name: str) -> None:
        if chunk.kind in ("tool_call", "retry") and self._item_lines < _MOST_ITEM_LINES:
            self._item_lines += 1
            self._say_event(chunk, name)
        elif chunk.kind == "node_complete" and self._is_remote:  # observers are the workers'
            data = {"reused": chunk.status == "reused"}
            self.lists.observe("", Record("operation", chunk.path, "done", data=data))

    def _say_event(self, chunk: RuntimeStreamChunk, name: str) -> None:
        if chunk.kind == "retry":
            self._written.pop(name, None)
            self.say(f"{'retry':<8}{name}: {' '.join(chunk.content.split())[:200]}")
        else:
            self.say(f"{'tool':<8}{name}: {chunk.tool_name}")


def spending(usage: TokenUsage) -> str:
    parts = [terminal.counted(usage.calls, "model call")]
    if usage.total_tokens is not None:
        parts.append(terminal.counted(usage.total_tokens, "token"))
    return ", ".join(filter(None, [*parts, cost_of(usage)]))
