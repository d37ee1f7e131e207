import sys
import zipfile
from pathlib import Path

import pytest

from crewmaster.agents.prompts.block import MAX_BLOCK_BYTES, LocalDiskStore
from crewmaster.errors import BlockError, BlockNotFoundError, BlockStoreError, ConfigurationError
from crewmaster.plugins import load_block_store


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = tmp_path / "my prompts"
    (root / "tasks").mkdir(parents=True)
    (root / "tasks/report.j2").write_text("---\nrequires: ctx.topic\n---\nReport.\n")
    return root


@pytest.mark.parametrize("uri", ["blocks://tasks/report.j2", "blocks://tasks/report"])
def test_a_block_knows_its_file_and_line(root, uri):
    block = LocalDiskStore(base_dir="my prompts").resolve(uri)
    assert (block.id, block.content, block.requires) == (uri, "Report.", ("ctx.topic",))
    assert (Path(block.file), block.first_line) == (Path("my prompts/tasks/report.j2"), 4)


def test_paths_and_file_urls_load_the_store(root):
    for location in ("my prompts", root, root.as_uri()):
        assert load_block_store(location).list() == ["blocks://tasks/report.j2"]
    with pytest.raises(ConfigurationError, match="names the host 'prompts'"):
        load_block_store("file://prompts")


def test_an_edit_is_seen_at_once_even_from_another_directory(root, monkeypatch):
    store = LocalDiskStore("my prompts")
    store.resolve("blocks://tasks/report")
    (root / "tasks/report.j2").write_text("Edited.")
    monkeypatch.chdir(root / "tasks")
    assert store.resolve("blocks://tasks/report").content == "Edited."


def test_a_folder_does_not_hide_the_block_of_its_name(root):
    (root / "tasks.j2").write_text("All tasks.")
    assert LocalDiskStore(root).resolve("blocks://tasks").content == "All tasks."


def test_a_missing_block_differs_from_a_missing_folder(root):
    with pytest.raises(BlockNotFoundError, match=r"other\.j2 does not exist"):
        LocalDiskStore(root).resolve("blocks://other")
    with pytest.raises(BlockStoreError, match="promts does not exist"):
        LocalDiskStore("promts").resolve("blocks://other")


@pytest.mark.parametrize(
    "uri", ["blocks://../secret.j2", "/secret.j2", "blocks://link.j2", "blocks://up/secret.j2"]
)
def test_nothing_outside_the_root_is_read(root, uri):
    (root.parent / "secret.j2").write_text("secret")
    (root / "link.j2").symlink_to(root.parent / "secret.j2")
    (root / "up").symlink_to(root.parent)
    store = LocalDiskStore(root)
    with pytest.raises(BlockError, match=r"leads out of|not a block URI"):
        store.resolve(uri)
    assert store.list() == ["blocks://tasks/report.j2"]


def test_links_within_the_root_work_and_cycles_end(root):
    (root / "alias").symlink_to(root / "tasks")
    (root / "tasks/loop").symlink_to(root)
    (root / "._report.j2").write_bytes(b"\0")
    (root.parent / "current").symlink_to(root)
    store = LocalDiskStore("current")
    assert store.list() == ["blocks://alias/report.j2", "blocks://tasks/report.j2"]
    assert store.resolve("blocks://alias/report").content == "Report."


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"x" * (MAX_BLOCK_BYTES + 1), "1 MiB"), (b"a\ncaf\xe9", r"bad\.j2:2: .*not UTF-8")],
    ids=["large", "latin-1"],
)
def test_an_unreadable_block_names_the_cause(root, content, cause):
    (root / "bad.j2").write_bytes(content)
    with pytest.raises(BlockError, match=cause):
        LocalDiskStore(root).resolve("blocks://bad")


@pytest.mark.parametrize("layout", ["folder", "namespace", "zip"])
def test_blocks_ship_inside_a_package(tmp_path, monkeypatch, layout):
    name = f"acme_{layout}"
    with zipfile.ZipFile(tmp_path / "acme.zip", "w") as archive:
        archive.writestr(f"{name}/__init__.py", "")
        archive.writestr(f"{name}/prompts/tasks/hello.j2", "Hello.")
        if layout != "namespace":
            archive.writestr(f"{name}/prompts/__init__.py", "")
        archive.extractall(tmp_path / "site")
    monkeypatch.syspath_prepend(tmp_path / ("acme.zip" if layout == "zip" else "site"))
    store = load_block_store(f"package:{name}.prompts")
    assert name not in sys.modules
    assert store.list() == ["blocks://tasks/hello.j2"]
    assert store.resolve("blocks://tasks/hello").content == "Hello."
    with pytest.raises(BlockNotFoundError, match=name):
        store.resolve("blocks://tasks/bye")


def test_a_package_that_cannot_hold_blocks_says_why():
    with pytest.raises(BlockStoreError, match="cannot be imported"):
        load_block_store("package:acme_absent.prompts").resolve("blocks://a")
    with pytest.raises(BlockStoreError, match="is a module"):
        load_block_store("package:textwrap").list()
    with pytest.raises(ConfigurationError, match="as it is imported"):
        load_block_store("package:acme/prompts")
