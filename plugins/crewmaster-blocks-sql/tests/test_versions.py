from concurrent.futures import ThreadPoolExecutor

import pytest

from crewmaster.errors import BlockError, BlockNotFoundError, ConfigurationError

URI = "blocks://tasks/report.j2"


@pytest.fixture
def three(store):
    store.push(URI, "one", label="production", message="First")
    store.push(URI, "two")
    store.push(URI, "three", label="staging")
    return store


@pytest.mark.parametrize(
    ("ending", "content"),
    [(".j2", "three"), ("@2", "two"), (".j2@production", "one"), (".j2@latest", "three")],
)
def test_a_uri_picks_a_version(three, ending, content):
    uri = f"blocks://tasks/report{ending}"
    block = three.resolve(uri)
    assert (block.id, block.content) == (uri, content)


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ("@4", "versions are 1 to 3"),
        ("@0", "no version 0"),
        ("@prodution", "Did you mean 'production'"),
        ("x", "no block"),
    ],
)
def test_what_is_missing_is_named(three, ending, reason):
    with pytest.raises(BlockNotFoundError, match=reason):
        three.resolve(URI + ending)


def test_the_source_comes_back_as_pushed_and_the_block_is_clean(store):
    text = "\ufeff---\r\nrequires: ctx.role\r\n---\r\nAñade 😀 '%s'; -- :x\r\n"
    store.push("blocks://a", text.encode())
    assert store.source("blocks://a.j2") == text
    block = store.resolve("blocks://a")
    assert (block.content, block.requires) == ("Añade 😀 '%s'; -- :x", ("ctx.role",))
    assert block.file == "blocks://a.j2@1"


def test_an_at_sign_may_be_part_of_a_name(store):
    uris = ["blocks://me@work.j2", "blocks://team@acme/a.j2"]
    for uri in uris:
        store.push(uri, uri)
    assert store.list() == uris
    assert [store.source(f"{uri}@1") for uri in uris] == uris


def test_unchanged_text_moves_the_label_and_makes_no_version(three):
    assert three.push("blocks://tasks/report", "three", label="production") == 3
    assert [(each.version, each.message, each.labels) for each in three.history(URI)] == [
        (3, "", ("production", "staging")),
        (2, "", ()),
        (1, "First", ()),
    ]


@pytest.mark.parametrize(
    ("uri", "text", "options", "reason"),
    [
        (URI, "---\nkind: task", {}, "never closes"),
        (URI, "\ud800", {}, "not text"),
        (URI, "x", {"message": "\0"}, "not text"),
        (URI, "x", {"label": "3"}, "cannot be a label"),
        (URI, "x", {"label": "latest"}, "cannot be a label"),
        (f"{URI}@2", "x", {}, "no '@'"),
        ("blocks://../x", "x", {}, "not a block URI"),
    ],
)
def test_a_bad_push_stores_nothing(three, uri, text, options, reason):
    with pytest.raises(ConfigurationError, match=reason):
        three.push(uri, text, **options)
    assert (three.list(), len(three.history(URI))) == ([URI], 3)


@pytest.mark.parametrize("setting", [{"label": "production"}, {"query": "?label=production"}])
def test_a_store_with_a_label_serves_no_drafts(three, open_store, setting):
    live = open_store(**setting)
    live.push("blocks://draft.j2", "draft")
    assert (live.list(), live.source(URI), live.source(f"{URI}@2")) == ([URI], "one", "two")
    with pytest.raises(BlockNotFoundError, match="no label 'production'"):
        live.resolve("blocks://draft.j2")
    three.set_label(URI, "production", 3)
    assert live.source(URI) == "three"
    assert live.rollback(URI) == 1


def test_a_label_rolls_back_through_the_places_where_it_was(three):
    for version in (3, 3, 2):
        three.set_label(URI, "production", version)
    assert three.rollback(URI, label="production") == 3
    assert three.rollback(f"{URI}@production") == 1
    with pytest.raises(BlockError, match="no place before version 1"):
        three.rollback(URI, label="production")
    with pytest.raises(BlockNotFoundError, match="no version 9"):
        three.set_label(URI, "production", 9)
    assert three.rollback(URI, label="staging", version=2) == 2
    assert [each.labels for each in three.history(URI)] == [(), ("staging",), ("production",)]


def test_rolling_back_with_no_label_adds_a_version(three):
    assert three.rollback(URI) == 4
    assert three.rollback(URI, version=1) == 5
    assert [three.source(f"{URI}@{n}") for n in (3, 4, 5)] == ["three", "two", "one"]


def test_concurrent_writers_to_a_new_database_lose_nothing(open_store):
    stores, texts = [open_store() for _ in range(6)], [f"text {n}" for n in range(30)]
    with ThreadPoolExecutor(6) as pool:
        versions = list(pool.map(lambda s, text: s.push(URI, text, label="a"), stores * 5, texts))
    assert sorted(versions) == list(range(1, 31))
    assert [stores[0].source(f"{URI}@{version}") for version in versions] == texts
    assert stores[0].history(URI)[0].labels == ("a",)
