import socket

import pytest

from crewmaster.errors import BlockNotFoundError, BlockStoreError, ConfigurationError
from crewmaster.plugins import load_block_store
from crewmaster_blocks_sql import _schema

URI = "blocks://a.j2"


def test_a_missing_or_damaged_file_is_not_a_missing_block(tmp_path):
    file = tmp_path / "blocks.db"
    store = load_block_store(f"sqlite:///{file}")
    with pytest.raises(BlockStoreError, match="no such file"):
        store.resolve(URI)
    assert not file.exists()
    file.write_text("This is a letter. " * 20)
    with pytest.raises(BlockStoreError, match="not a database"):
        store.resolve(URI)


def test_an_unreachable_server_is_named_without_its_password():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        store = load_block_store(f"postgresql://app:pw%40d@{address}/db?label=production")
        with pytest.raises(BlockStoreError, match=f"{address}.*refused") as caught:
            store.resolve(URI)
    assert "pw" not in f"{caught.value} {caught.value.__cause__} {store!r}"


@pytest.mark.parametrize(
    "bad", ["sqlite://", "sqlite:///a.db?lable=x", "postgresql://app:x@hunter2@127.0.0.1/db"]
)
def test_a_malformed_url_is_refused(bad):
    with pytest.raises(ConfigurationError, match="sqlite:///PATH") as caught:
        load_block_store(bad)
    assert "hunter2" not in str(caught.value)


def test_a_database_with_other_tables_is_an_empty_store(store, sql, tmp_path):
    (tmp_path / "new").mkdir()
    sql("CREATE TABLE other (n INTEGER)")
    assert store.list() == []
    with pytest.raises(BlockNotFoundError):
        store.resolve(URI)


def test_a_newer_schema_is_neither_read_nor_written(store, sql):
    store.push(URI, "a")
    sql("UPDATE crewmaster_blocks_schema SET version = 99")
    for use in (store.list, lambda: store.push(URI, "b")):
        with pytest.raises(BlockStoreError, match=r"version 99.*Upgrade"):
            use()
    assert sql("SELECT source FROM crewmaster_blocks_versions") == ["a"]


def test_an_older_schema_is_migrated_once(store, sql, monkeypatch):
    store.push(URI, "a")

    def shout(db):
        db.exec_driver_sql("UPDATE crewmaster_blocks_versions SET source = source || '!'")

    monkeypatch.setattr(_schema, "MIGRATIONS", [*_schema.MIGRATIONS, shout])
    assert [store.source(URI), store.source(URI)] == ["a!", "a!"]


@pytest.mark.servers
@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
def test_a_dropped_connection_is_replaced(store, sql):
    store.push(URI, "a")
    assert True in sql(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid != pg_backend_pid()"
    )
    assert store.source(URI) == "a"
