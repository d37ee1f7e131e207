"""Who holds a run, and whether that process still lives."""

import contextlib
import functools
import os
import socket
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import psutil  # type: ignore[import-untyped, unused-ignore]

__all__ = ["Claim", "Claims", "has_died"]


@dataclass(eq=False)
class Claim:
    """One opening of a run."""

    earlier_status: str = "cancelled"
    """What the run goes back to if the opening is cancelled."""


@dataclass
class Claims:
    """What one journal holds. Only its worker thread touches this."""

    lease: float
    held: dict[str, Claim] = field(default_factory=dict)
    """Runs opened and not yet closed, even those taken over since: their writes must fail."""
    tended: set[str] = field(default_factory=set)
    """Runs whose rows may name this holder. Each is renewed if held, and otherwise freed."""

    @functools.cached_property
    def holder(self) -> str:
        return f"{uuid.uuid4().hex} {os.getpid()} {_machine()}"


def has_died(holder: str) -> bool:
    """True only if it is certain. Otherwise the lease decides."""
    _, pid, machine = holder.split(" ", 2)
    if machine != _machine():
        return False
    if not psutil.pid_exists(int(pid)):
        return True
    with contextlib.suppress(psutil.Error):
        return bool(psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE)
    return False


@functools.cache
def _machine() -> str:
    """Names the place where a process id has its meaning: containers can share a host name."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        place = f"{boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        place = str(uuid.getnode())
    return f"{socket.gethostname()!a} {place}"
