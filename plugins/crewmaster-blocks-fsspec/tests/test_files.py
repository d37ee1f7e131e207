import subprocess
import sys
import threading
import uuid
import zipfile
from urllib.request import Request, urlopen

import pytest

from crewmaster.errors import BlockError, BlockNotFoundError, BlockStoreError, ConfigurationError
from crewmaster.plugins import load_block_store
from crewmaster.testing import BlockStoreContract

KEYS = {"key": "testing", "secret": "not-a-real-secret"}


@pytest.fixture(scope="session")
def s3_endpoint():
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "0"]
    environment = {"AWS_EC2_METADATA_DISABLED": "true", "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            started = next(line for line in server.stderr if "Running on" in line)
            threading.Thread(target=server.stderr.read, daemon=True).start()
            yield started.split()[-1]
        finally:
            server.kill()


@pytest.fixture(params=["file", "memory", pytest.param("s3", marks=pytest.mark.servers)])
def open_store(request, tmp_path):
    """Each call gives another store on the same empty folder."""
    name, options = uuid.uuid4().hex, {}
    url = f"fsspec+file://{tmp_path}" if request.param == "file" else f"fsspec+memory://{name}/"
    if request.param == "s3":
        endpoint = request.getfixturevalue("s3_endpoint")
        urlopen(Request(f"{endpoint}/{name}", method="PUT")).close()
        url, options = f"s3://{name}/team/prompts", {"endpoint_url": endpoint, **KEYS}
    timeouts = iter(range(30, 60))
    return lambda: load_block_store(url, timeout=next(timeouts), **options)


def test_what_others_add_and_edit_is_seen(open_store):
    reader, writer = open_store(), open_store()
    assert reader.list() == []
    with pytest.raises(BlockNotFoundError):
        reader.resolve("blocks://tasks/a")
    for text in ("one", "", "\ufeff---\r\nkind: task\r\n---\r\nlonger ñ"):
        writer.push("blocks://tasks/a", text)
        assert reader.list() == ["blocks://tasks/a.j2"]
        assert reader.source("blocks://tasks/a") == text
    assert reader.resolve("blocks://tasks/a.j2").content == "longer ñ"


def test_folders_patterns_and_hidden_files_are_not_blocks(open_store):
    store = open_store()
    for name in ("a/b.j2", "a/[b] *.j2", "a/.draft.j2", "a.j2", "notes.md"):
        store.push(f"blocks://{name}", name)
    assert store.list() == ["blocks://a.j2", "blocks://a/[b] *.j2", "blocks://a/b.j2"]
    assert store.source("blocks://a") == "a.j2"
    assert store.source("blocks://a/[b] *.j2") == "a/[b] *.j2"
    for missing in ("a/*.j2", "a.j2/x.j2"):
        with pytest.raises(BlockNotFoundError):
            store.resolve(f"blocks://{missing}")


def test_a_bad_push_leaves_the_block_as_it_was(open_store):
    store = open_store()
    store.push("blocks://a.j2", "good")
    with pytest.raises(BlockError, match="never closes"):
        store.push("blocks://a.j2", "---\nkind: task")
    with pytest.raises(BlockError, match="not a block URI"):
        store.push("blocks://../a.j2", "new")
    with pytest.raises(ConfigurationError, match="no labels"):
        store.push("blocks://a.j2", "new", label="production")
    assert store.source("blocks://a.j2") == "good"


def test_an_archive_is_read_anew_each_time(tmp_path):
    store = load_block_store(f"fsspec+zip://prompts::file://{tmp_path}/bundle.zip")
    with pytest.raises(BlockStoreError, match=r"bundle\.zip"):
        store.resolve("blocks://a")
    for text in ("one", "a second text"):
        with zipfile.ZipFile(tmp_path / "bundle.zip", "w") as archive:
            archive.writestr("prompts/a.j2", text)
        assert (store.list(), store.source("blocks://a")) == (["blocks://a.j2"], text)


def test_a_missing_folder_a_link_out_and_a_huge_file_are_refused(tmp_path):
    root = tmp_path / "prompts"
    store = load_block_store(f"fsspec+file://{root}")
    with pytest.raises(BlockStoreError, match="no such folder"):
        store.resolve("blocks://a")
    root.mkdir()
    (tmp_path / "private").write_text("private")
    (root / "link.j2").symlink_to(tmp_path / "private")
    (root / "huge.j2").write_text("x" * 2**21)
    for name, reason in (("link", "link out"), ("huge", "1 MiB")):
        with pytest.raises(BlockError, match=reason):
            store.resolve(f"blocks://{name}")


def test_an_unknown_scheme_is_named():
    with pytest.raises(BlockStoreError, match="nonesuch"):
        load_block_store("fsspec+nonesuch://prompts").resolve("blocks://a")


@pytest.mark.parametrize("url", ["fsspec://prompts", "s3:bucket", "s3://id:hunter/2@bucket"])
def test_a_malformed_url_is_refused(url):
    with pytest.raises(ConfigurationError, match="URL") as caught:
        load_block_store(url)
    assert "hunter" not in str(caught.value)


@pytest.mark.servers
def test_a_missing_bucket_is_not_a_missing_block_and_is_not_made(s3_endpoint):
    store = load_block_store("s3://absent/prompts", endpoint_url=s3_endpoint, **KEYS)
    with pytest.raises(BlockStoreError, match="bucket"):
        store.push("blocks://a.j2", "a")
    for use in (store.list, lambda: store.resolve("blocks://a")):
        with pytest.raises(BlockStoreError, match="no such bucket"):
            use()


@pytest.mark.servers
def test_an_unreachable_endpoint_is_not_a_missing_block(closed_port):
    store = load_block_store("s3://b/p", endpoint_url=f"http://{closed_port}", timeout=2, **KEYS)
    with pytest.raises(BlockStoreError, match="s3://b/p"):
        store.resolve("blocks://a")


class TestFileSystems(BlockStoreContract):
    @pytest.fixture
    def block_store(self, open_store):
        writer = open_store()
        for name, content in self.FILES.items():
            writer.push(f"blocks://{name}", content)
        return open_store()
