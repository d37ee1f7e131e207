"""A column, a row or a file that resembles something else is read as what it is."""

from dataclasses import dataclass
from pathlib import Path

import pytest
from pydantic import BaseModel

from crewmaster import ConfigurationError
from crewmaster_tables import ReadOptions, Table, TableWriter


class Ticket(BaseModel):
    text: str


class Priced(Ticket):
    amount: float = 0


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def values(name, content, kind=Ticket):
    Path(name).write_text(content)
    with Table(name, kind) as table:
        return [row.value for row in table]


@pytest.mark.parametrize("heading", ["Ticket", "input"])
def test_a_fields_column_beats_one_named_after_the_type(heading):
    assert values("a.csv", f"{heading},text\nT-1,Hello\nT-2,\n") == [Ticket(text="Hello"), None]
    assert values("a.jsonl", f'{{"{heading}": "T-1", "text": "Hello"}}') == [Ticket(text="Hello")]


def test_a_column_named_after_a_type_with_several_fields_fails_no_row():
    assert values("a.csv", "priced,text,amount\nyes,Hi,3\n", Priced) == [
        Priced(text="Hi", amount=3)
    ]


def test_a_column_still_holds_the_whole_value():
    assert values("a.csv", "id,ticket\n1,Hello\n") == [Ticket(text="Hello")]
    assert values("a.csv", 'text,ticket\nno,"{""text"": ""yes""}"\n') == [Ticket(text="yes")]
    assert values("a.jsonl", '{"input": "a"}\n{"text": "b"}', Ticket) == [
        Ticket(text="a"),
        Ticket(text="b"),
    ]


def test_a_value_that_equals_the_only_heading_is_a_row():
    assert values("a.csv", "word\none\nword\ntwo\n", str) == ["one", "word", "two"]


@pytest.mark.parametrize(
    ("pattern", "output", "is_refused"),
    [
        ("in/*", "in/out.csv", True),
        ("in/**", "in/deep/out.csv", True),
        ("**/*", "out.csv", True),
        ("in/*", "in/deep/out.csv", False),
        ("in/*", "out.csv", False),
        ("in/*.txt", "in/out.csv", False),
    ],
)
def test_an_output_that_the_next_pass_would_read_is_refused(pattern, output, is_refused):
    Path("in/deep").mkdir(parents=True)
    Path("in/a.txt").write_text("Hello")
    with Table(pattern, str) as table:
        if is_refused:
            with pytest.raises(ConfigurationError, match="part of the input"):
                TableWriter(output, table, str)
        else:
            TableWriter(output, table, str).finish()
    assert Path(output).exists() is not is_refused


def test_a_files_own_reader_is_given_the_encoding():
    @dataclass
    class Note:
        text: str

        @classmethod
        def from_path(cls, path, *, encoding="utf-8"):
            return cls(path.read_text(encoding))

    Path("a.txt").write_text("café", "cp1252")
    with Table("*.txt", Note, ReadOptions(encoding="cp1252")) as table:
        assert [row.value for row in table] == [Note("café")]


@pytest.mark.parametrize(
    ("output", "result"), [("out.parquet", 2**70), ("out.xlsx", "x" * 40_000)], ids=["int", "text"]
)
def test_a_value_that_the_format_cannot_hold_names_one_that_can(output, result):
    Path("a.csv").write_text("text\nHello\n")

    def write():
        with Table("a.csv") as table, TableWriter(output, table, type(result)) as writer:
            writer.write(next(iter(table)), result)
            writer.finish()

    with pytest.raises(ConfigurationError, match=r"'result'.*Write \.csv or \.jsonl"):
        write()
    assert str(result) in next(Path().glob("out.partial.*")).read_text()
