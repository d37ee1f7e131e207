"""The terminal: results go to stdout, and everything else to stderr."""

import io
import json
import logging
import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from typing import Any, TextIO

from crewmaster import plugins

DEBUG = "CREWMASTER_DEBUG"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_reserved: list[TextIO] = []
_warned: dict[str, None] = {}


def result_stream() -> TextIO:
    return _reserved[-1] if _reserved else sys.stdout


def result(text: str, end: str = "\n") -> None:
    stream = result_stream()
    print(printable(text) if stream.isatty() else text, end=end, file=stream, flush=True)


def result_json(value: Any) -> None:
    result(printable(json.dumps(plugins.plain(value), indent=2, ensure_ascii=False)))


def note(text: str, end: str = "\n") -> None:
    print(printable(plugins.redact(text)), end=end, file=sys.stderr, flush=True)


def warn(text: str) -> None:
    """Print a warning, unless this command has already."""
    if text not in _warned:
        _warned[text] = None
        note(f"warning: {text}")


def warnings_so_far() -> list[str]:
    return [*map(plugins.redact, _warned)]


def note_traceback(error: BaseException) -> None:
    if os.environ.get(DEBUG):
        note("".join(traceback.format_exception(error)))


def ask(prompt: str) -> str | None:
    """A line from the person, or None at the end of the input."""
    if sys.stdin.isatty():
        note(prompt, end="")
    line = sys.stdin.readline()
    return line.rstrip("\r\n") if line else None


def printable(text: str) -> str:
    """Write control characters as ``\\u001b``, so that no text can steer the terminal."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def table(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextmanager
def reserved_stdout() -> Iterator[None]:
    """Send what a user's code or its child processes print to stderr, so results stay parsable."""
    with ExitStack() as stack:
        stream: TextIO = sys.stdout
        if stream is sys.__stdout__ and isinstance(stream, io.TextIOWrapper):
            stream.flush()
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream = stack.enter_context(
                open(os.dup(1), "w", encoding=encoding, errors="backslashreplace")
            )
            os.dup2(2, 1)
            stack.callback(os.dup2, stream.fileno(), 1)
        _reserved.append(stream)
        stack.callback(_reserved.pop)
        stack.enter_context(redirect_stdout(sys.stderr))
        yield


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


@contextmanager
def logged_warnings() -> Iterator[None]:
    """Print the kernel's warnings, those in `RunResult.warnings` too, each as one line."""
    logger, handler = logging.getLogger("crewmaster"), _Warnings(logging.WARNING)
    logger.addHandler(handler)
    _warned.clear()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("always", category=RuntimeWarning, module=r"crewmaster\.")
            warnings.showwarning = partial(_show_warning, warnings.showwarning)
            yield
    finally:
        logger.removeHandler(handler)


def _show_warning(
    as_usual: Callable[..., None], message: Warning | str, category: type[Warning], *place: Any
) -> None:
    if category is RuntimeWarning:
        warn(str(message))
    else:
        as_usual(message, category, *place)
