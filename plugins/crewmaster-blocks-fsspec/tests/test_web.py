import base64
import contextlib
import socket
import traceback
from http.server import SimpleHTTPRequestHandler

import pytest

from crewmaster.errors import BlockError, BlockNotFoundError, BlockStoreError, ConfigurationError
from crewmaster.plugins import load_block_store
from crewmaster.testing import BlockStoreContract


@pytest.fixture
def site(serve, tmp_path):
    class Site(SimpleHTTPRequestHandler):
        def __init__(self, *args):
            super().__init__(*args, directory=tmp_path)

        def do_GET(self):
            Site.last = self
            name = self.path.partition("?")[0].strip("/").removesuffix(".j2")
            if name.isdigit():
                self.send_error(int(name))
            elif name in ("endless", "cut"):
                self.send_response(200)
                self.send_header("Content-Length", str(2**40))
                self.end_headers()
                with contextlib.suppress(ConnectionError):
                    self.wfile.write(b"x" * 100)
                    while name == "endless":
                        self.wfile.write(b"x" * 2**16)
            else:
                super().do_GET()

    Site.address = serve(Site)
    return Site


@pytest.fixture
def store(site):
    return load_block_store(f"http://me:hunter2@{site.address}/?grant=abc%2Fdef")


def test_edits_are_seen_and_names_arrive_as_written(store, tmp_path):
    for text in ("one\r\n", "", "two"):
        (tmp_path / "año #1 ?%41.j2").write_bytes(text.encode())
        assert store.source("blocks://año #1 ?%41") == text


def test_credentials_are_sent_and_never_shown(store, site, tmp_path):
    (tmp_path / "a.j2").write_text("a")
    assert store.resolve("blocks://a.j2").file == f"http://{site.address}/a.j2"
    assert site.last.path == "/a.j2?grant=abc%2Fdef"
    assert site.last.headers["Authorization"] == f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    with_token = load_block_store(f"fsspec+http://{site.address}", headers={"X-Token": "t"})
    assert with_token.resolve("blocks://a").content == "a"
    assert site.last.headers["X-Token"] == "t"


def test_a_folder_is_not_a_block(store, tmp_path):
    (tmp_path / "tasks").mkdir()
    with pytest.raises(BlockNotFoundError):
        store.resolve("blocks://tasks")
    (tmp_path / "tasks.j2").write_text("the block")
    assert store.resolve("blocks://tasks").content == "the block"


def test_a_sign_in_page_is_not_a_block(store, tmp_path):
    for name in ("a.j2", "mail.html.j2"):
        (tmp_path / name).write_text("<!DOCTYPE html><p>Sign in")
    with pytest.raises(BlockStoreError, match="web page"):
        store.resolve("blocks://a.j2")
    assert store.resolve("blocks://mail.html.j2").content.endswith("Sign in")


@pytest.mark.parametrize("name", ["401", "403", "503", "cut"])
def test_a_failed_request_is_not_a_missing_block(store, name):
    with pytest.raises(BlockStoreError, match=name if name.isdigit() else "not completed"):
        store.resolve(f"blocks://{name}.j2")


def test_reading_stops_at_the_size_limit(store):
    with pytest.raises(BlockError, match="1 MiB"):
        store.resolve("blocks://endless.j2")


def test_an_unreachable_server_is_named_without_secrets(closed_port):
    store = load_block_store(f"https://me:x@hunter2@{closed_port}/prompts?grant=opensesame")
    with pytest.raises(BlockStoreError, match=f"https://{closed_port}/prompts") as caught:
        store.resolve("blocks://a.j2")
    shown = "".join(traceback.format_exception(caught.value)) + repr(store)
    assert "hunter2" not in shown
    assert "opensesame" not in shown


def test_a_password_that_would_be_read_as_a_path_is_refused():
    with pytest.raises(ConfigurationError, match="%2F") as caught:
        load_block_store("http://me:hunter/2@127.0.0.1/prompts")
    assert "hunter" not in str(caught.value)


def test_a_silent_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = load_block_store(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.1)
        with pytest.raises(BlockStoreError, match=r"no answer in 0\.1 s"):
            store.resolve("blocks://a.j2")


class TestWebStore(BlockStoreContract):
    @pytest.fixture
    def block_store(self, store, tmp_path):
        for name, content in self.FILES.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content)
        return store
