from pathlib import Path

import pytest

from crewmaster.agents.context.store import ContextStore
from crewmaster.errors import ConfigurationError
from crewmaster.plugins import load_projector

DATA = {"name": "Café {{ x }}", "sizes": [1, 2]}
SAMPLES = {
    "json": ('{\n"name": "Café {{ x }}", "sizes": [1, 2]}\n', DATA),
    "YML": ("name: Café {{ x }}\nsizes: [1, 2]\n", DATA),
    "toml": ('name = "Café {{ x }}"\nsizes = [1, 2]\n', DATA),
    "md": ("Café\n  {{ x }}\n  \n", "Café\n  {{ x }}"),
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def project(*paths, **named):
    return ContextStore().resolve(load_projector("files", *paths, **named))


@pytest.mark.parametrize("suffix", SAMPLES)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_file_reads_the_same_however_it_was_saved(suffix, encoding, newline):
    text, expected = SAMPLES[suffix]
    Path(f"house style.{suffix}").write_text(text, encoding=encoding, newline=newline)
    assert project(f"house style.{suffix}") == {"house_style": expected}


def test_files_are_read_anew_from_the_folder_that_was_given(monkeypatch):
    Path("data").mkdir()
    projector = load_projector("files", name="note.txt", base_dir="data")
    assert list(projector.context_types()) == ["name"]
    monkeypatch.chdir("data")
    for text in ("first", "second"):
        Path("note.txt").write_text(text)
        assert ContextStore().resolve(projector) == {"name": text}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", b'{\n"a": }', r"a\.json:2: Invalid JSON"),
        ("a.json", b'{"a": 1, "a": 2}', "'a' is set twice"),
        ("a.yaml", b"a: 1\nb: c: d", r"a\.yaml:2: Invalid YAML"),
        ("a.toml", b"a = 1\nb =", r"a\.toml: Invalid TOML"),
        ("a.yaml", b"\n", r"a\.yaml is empty"),
        ("a.txt", b"caf\xe9", "not UTF-8"),
        pytest.param("a.txt", b"x" * (2**24 + 1), "over 16 MiB", id="large"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(name, content, cause):
    Path(name).write_bytes(content)
    with pytest.raises(ConfigurationError, match=cause):
        project(name)


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["absent.md"], r"absent\.md cannot be read"),
        (["a.json", "a.yaml"], r"both be ctx\.a"),
        ([], "takes paths"),
        ([["a.json"]], "takes paths"),
    ],
)
def test_bad_paths_are_explained(paths, cause):
    with pytest.raises(ConfigurationError, match=cause):
        project(*paths)
