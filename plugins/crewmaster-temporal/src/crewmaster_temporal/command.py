"""``crewmaster worker``."""

import argparse
import asyncio
import contextlib
import gc
import logging
import math
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from crewmaster import ConfigurationError, CrewMasterError, ExecutionConfig, Operation
from crewmaster_temporal.worker import GRACE, SLOTS, create_worker

_FILE_NAMES = ("crewmaster.yaml", "crewmaster.yml")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def command(args: Sequence[str]) -> int:
    """Do the work of the pipeline's runs on Temporal."""
    parser = _parser()
    options = parser.parse_args(args)
    if options.slots < 1 or not 0 <= options.grace < math.inf:
        parser.error("--slots must be at least 1, and --grace a number of seconds from 0")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    try:
        config = ExecutionConfig.from_file(_file(options.config))
        asyncio.run(_serve(_pipeline(config), config, options))
    except CrewMasterError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigurationError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="crewmaster worker", description=command.__doc__)
    add = parser.add_argument
    add("-c", "--config", metavar="FILE", type=Path, help="default: the nearest crewmaster.yaml")
    add("--queue", metavar="NAME", help="do only the operations that name this queue")
    add("--slots", type=int, default=SLOTS, metavar="N", help=f"operations at once ({SLOTS})")
    add(
        "--grace",
        type=float,
        default=GRACE,
        metavar="SECONDS",
        help=f"time for operations to finish when the worker is stopped ({GRACE:g})",
    )
    return parser


def _file(given: Path | None) -> Path:
    if given and not given.is_dir():
        return given
    folders = [given] if given else [Path.cwd(), *Path.cwd().parents]
    for file in (folder / name for folder in folders for name in _FILE_NAMES):
        if file.is_file():
            return file
    place = f"in {given}" if given else "here or above"
    raise ConfigurationError(f"There is no crewmaster.yaml {place}. Give --config FILE.")


def _pipeline(config: ExecutionConfig) -> Operation[Any]:
    if not config.pipeline:
        raise ConfigurationError(
            "A worker needs 'pipeline: module:attribute' in its configuration."
        )
    found = config.load(config.pipeline)
    if not isinstance(found, Operation):
        raise ConfigurationError(
            f"The pipeline {config.pipeline} is a {type(found).__name__}. Name an Operation."
        )
    return found


async def _serve(
    operation: Operation[Any], config: ExecutionConfig, options: argparse.Namespace
) -> None:
    worker = await create_worker(
        operation, config, queue=options.queue, slots=options.slots, grace=options.grace
    )
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    with contextlib.suppress(NotImplementedError):  # on Windows, Ctrl-C cancels this task
        for number in _STOP_SIGNALS:
            loop.add_signal_handler(number, stop.set)
    async with worker:
        _say(f"Serving {operation.name} on '{worker.task_queue}' with {options.slots} slots.")
        await stop.wait()
        _say(f"Stopping. Operations have {options.grace:g} s to finish; signal again to end now.")
        for number in _STOP_SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)
    # The SDK drops unfinished workflows as they are. Collected at exit, they would print errors.
    gc.freeze()


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
