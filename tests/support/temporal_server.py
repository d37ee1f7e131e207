"""A Temporal dev server on loopback. Its state is in a file, so that it can be restarted."""

import socket
import subprocess
import time


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class TemporalServer:
    def __init__(self, folder):
        self._folder, self._port = folder, free_port()
        self.address = f"127.0.0.1:{self._port}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
        command += ["--port", str(self._port), "--db-filename", self._folder / "temporal.db"]
        command += ["--sqlite-pragma", "journal_mode=wal", "--sqlite-pragma", "synchronous=off"]
        log = self._folder / "temporal.log"
        with log.open("w") as output:
            self._process = subprocess.Popen(command, stdout=output, stderr=output)
        deadline = time.monotonic() + 90
        while (
            self.address not in log.read_text() and f"localhost:{self._port}" not in log.read_text()
        ):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Temporal did not start:\n{log.read_text()}")
            time.sleep(0.1)

    def kill(self):
        self._process.kill()
        self._process.wait()
