"""Shows a run as it goes: a line for each event, and on a terminal a line of what is at work."""

import shutil
import sys
import time
from collections import Counter

from crewmaster import RuntimeStreamChunk, TokenUsage
from crewmaster.execution import paths
from crewmaster_cli import terminal

_REDRAW_SECONDS = 0.1


class Progress:
    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self._is_live = sys.stderr.isatty() and not quiet
        self._began: dict[str, float] = {}
        self._written: Counter[str] = Counter()
        self._drawn_at, self._drawn_width = 0.0, 0

    def show(self, chunk: RuntimeStreamChunk) -> None:
        name = paths.below_root(chunk.path)
        match chunk.kind:
            case "node_start":
                self._began[name] = time.monotonic()
                if self._is_live:
                    self._draw()
                else:
                    self.say(f"{'started':<8}{name}")
            case "node_complete":
                began = self._began.pop(name, None)
                facts = [f"{time.monotonic() - began:.1f} s"] if began else []
                facts += [spending(chunk.usage)] if chunk.usage and chunk.usage.calls else []
                detail = f" ({', '.join(facts)})" if facts and chunk.status == "done" else ""
                self.say(f"{chunk.status or 'done':<8}{name}{detail}")
            case "tool_call":
                self.say(f"{'tool':<8}{name}: {chunk.tool_name}")
            case "retry":
                self._written[name] = 0
                self.say(f"{'retry':<8}{name}: {' '.join(chunk.content.split())[:200]}")
            case "text_delta":
                self._written[name] += len(chunk.content)
                if self._is_live and time.monotonic() - self._drawn_at > _REDRAW_SECONDS:
                    self._draw()

    def say(self, line: str) -> None:
        if not self._quiet:
            self._overwrite("")
            terminal.note(line)
            self._draw()

    def close(self) -> None:
        self._began.clear()
        self._overwrite("")

    def _draw(self) -> None:
        if self._is_live and self._began:
            names = [
                f"{name} ({self._written[name]:,} characters)" if self._written[name] else name
                for name in self._began
            ]
            width = shutil.get_terminal_size().columns - 1
            self._overwrite(f"{'running':<8}{', '.join(names)}"[:width])
            self._drawn_at = time.monotonic()

    def _overwrite(self, line: str) -> None:
        if line or self._drawn_width:
            sys.stderr.write(f"\r{terminal.printable(line):<{self._drawn_width}}\r")
            sys.stderr.flush()
        self._drawn_width = len(line)


def spending(usage: TokenUsage) -> str:
    parts = [terminal.counted(usage.calls, "model call")]
    if usage.total_tokens is not None:
        parts.append(terminal.counted(usage.total_tokens, "token"))
    if usage.cost is not None:
        parts.append(f"cost {usage.cost:.4g}")
    return ", ".join(parts)
