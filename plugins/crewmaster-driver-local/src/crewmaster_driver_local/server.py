"""llama.cpp's server, on threads of this process."""

import os
import secrets
from pathlib import Path

from crewmaster.errors import DriverError
from crewmaster.plugins import remember_secret

__all__ = ["Server"]


class Server:
    """A loaded model behind a loopback port that needs `key`. It stops when it is collected."""

    def __init__(self, file: Path, context_size: int, threads: int | None) -> None:
        try:
            import xllamacpp  # type: ignore[import-untyped]
        except ImportError as error:
            raise DriverError(
                f"llama.cpp cannot be loaded: {error}. On Linux it needs OpenMP: install the "
                "package libgomp1 (Debian, Ubuntu) or libgomp."
            ) from error

        self.key = secrets.token_urlsafe(32)
        remember_secret(self.key)
        params = xllamacpp.CommonParams()
        params.model.path = str(file)
        params.hostnames, params.api_keys = ["127.0.0.1"], [self.key]
        params.ui = params.endpoint_slots = params.warmup = False
        params.endpoint_metrics = True
        params.verbosity = -1
        params.n_ctx = context_size
        params.cache_ram_mib = 256  # of earlier prompts; the default grows to 8 GiB
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads or _spare_cores()
        try:
            self._server = xllamacpp.Server(params)
        except RuntimeError as error:
            raise DriverError(
                f"llama.cpp cannot load {file}: {error}. The file may be cut short, too large "
                "for the memory, or of an architecture that needs a newer xllamacpp."
            ) from error
        self.url: str = self._server.listening_address

    def metrics(self) -> str:
        """llama.cpp's counters, in the Prometheus text format."""
        return str(self._server.handle_metrics())


def _spare_cores() -> int:
    """Half of the cores: llama.cpp's threads spin, so one that shares a core stalls them all."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(max((cores or 1) // 2, 1), 8)
