import os
import socket
import threading
from http.server import ThreadingHTTPServer

import pytest


@pytest.fixture(autouse=True)
def no_clouds(monkeypatch, tmp_path):
    """Keeps the libraries away from real credentials, proxies and metadata services."""
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "GOOGLE_", "GCE_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "NETRC"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    for name in ("AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK", "GCSFS_NO_TELEMETRY"):
        monkeypatch.setenv(name, "true")


@pytest.fixture
def serve():
    """Starts a server with this handler, and returns its host and port."""
    servers = []

    def start(handler):
        server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        servers.append(server)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return f"127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"
