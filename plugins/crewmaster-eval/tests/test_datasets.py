import json
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from crewmaster import ConfigurationError, Operation
from crewmaster_eval import CloseTo, Equals, PerformanceReview, load_dataset
from crewmaster_tables import ReadOptions

CLEAN = 'id,unit_name,expected\na,Café; large,1\nb,"two\nlines",2\n'
ROWS = [
    {"id": "a", "unit_name": "Café; large", "expected": "1"},
    {"id": "b", "unit_name": "two\nlines", "expected": "2"},
]
SEMICOLONS = 'id;unit_name;expected\na;"Café; large";1\nb;"two\nlines";2\n'
JSON_LINES = (
    '{"id": "a", "unit_name": "Café; large", "expected": "1"}\n'
    '{"id": "b", "unit_name": "two\\nlines", "expected": "2"}\n'
)
YAML = (
    '- {id: a, unit_name: "Café; large", expected: "1"}\n'
    '- {id: b, unit_name: "two\\nlines", expected: "2"}\n'
)


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CLEAN),
        ("bom.CSV", "\ufeff" + CLEAN),
        ("crlf.csv", CLEAN.replace("\n", "\r\n")),
        ("utf16.tsv", CLEAN.replace(",", "\t").encode("utf-16")),
        ("semicolons.csv", SEMICOLONS),
        ("hint.csv", "sep=;\n" + SEMICOLONS),
        ("empty-rows.csv", "\n,,\n" + CLEAN.replace("\nb", "\n\n , ,\nb") + ",,\n\n"),
        ("title.csv", "Cases, prices, and more, for March\n\n" + SEMICOLONS),
        ("padded-title.csv", "Cases,,\nExported,today,noon\n" + CLEAN),
        ("case.csv", CLEAN.replace("id,unit_name,expected", "ID, Unit Name ,EXPECTED,")),
        ("joined.csv", CLEAN.replace("\nb", "\nid,unit_name,expected\nb")),
        ("clean.jsonl", JSON_LINES),
        ("saved.jsonl", "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n").replace("unit_n", "UnitN")),
        ("array.json", "[" + JSON_LINES.replace("\n", ",", 1) + "]"),
        ("clean.yaml", YAML),
        ("keyed.yml", "\ufeffcases:\r\n" + YAML.replace("\n", "\r\n")),
    ],
    ids=lambda each: each if isinstance(each, str) and len(each) < 20 else "",
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(saved, name, content):
    assert [case.fields for case in load_dataset(saved(name, content))] == ROWS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "input,expected\nx,1\ny, z,2\n", r"a.csv:3: The row has 3 cells"),
        ("a.csv", 'input,expected\n"x,1\ny,2\n', r"a.csv:2: A quoted value is not closed"),
        ("a.csv", "input,Expected,expected\nx,1,2\n", "Two columns are called 'expected'"),
        ("a.csv", "id,expected\n1,x\n1,y\n", r"a.csv:3: The id '1' is taken by .*a.csv:2"),
        ("a.csv", "input,expected\né,1\n".encode("cp1252"), "a.csv:2: The file is not UTF-8"),
        ("a.csv", "input,expected\n", "has no cases"),
        (
            "a.csv",
            "input,expected,,\nhello, world,a,\n",
            "a.csv:2: 'a' is in column 3, which has no",
        ),
        ("a.csv", "Expected\ninput\nx\n", "a.csv:1: This line or line 2 could be the header"),
        ("a.csv", "Expected\nof May\n\ninput\nx\n", "This line or line 4 could be the header"),
        ("a.csv", b"PK\x03\x04", "is a workbook"),
        ("a.csv", "input;expected\n2,5;1\nx;2.000\n", "a.csv:3: '2.000' may be a fraction or 2000"),
        ("a.xlsx", "", "Save the dataset as"),
        ("a.jsonl", '{"a": 1}\n\n{"a": }\n', "a.jsonl:3: Invalid JSON"),
        ("a.jsonl", '{"a": 1, "a": 2}', "'a' is set twice"),
        ("a.jsonl", '"text"', "a.jsonl:1: A row must map names to values"),
        ("a.yaml", "a: 1", "must hold a list of cases"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(saved, name, content, cause):
    with pytest.raises(ConfigurationError, match=cause):
        load_dataset(saved(name, content))


class Order(BaseModel):
    code: str
    prices: list[float]
    discount: float = 0


def total(order: Order) -> float:
    return sum(order.prices) - order.discount + len(order.code)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Code;Prices;Discount;Expected\n107;[1, 2];0,5;5,5\n1;[1000];;1 001\n"),
        ("a.yaml", "- {code: 107, prices: [1, 2], discount: 0.5, expected: 5.5}"),
        ("a.jsonl", '{"order": {"Code": "107", "prices": [2.5]}, "expected": 5.5}'),
        ("a.csv", "input.code,input.prices,expected\n107,[2.5],5.5\n"),
    ],
)
async def test_columns_become_typed_inputs(saved, name, content):
    review = PerformanceReview(Operation("sum", function=total), saved(name, content), [CloseTo()])
    assert (await review.run()).score.value == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("code;prices;expected\nx;[1];1,234", r"a.csv:2: .*may be 1234 or 1.234"),
        ("code;prices;expected\nx;[1];1\nx;;1", r"a.csv:3: .*Order. 'prices': Field required"),
        ("code;prices;expcted\nx;[1];1", r"no value for 'expected'.*Did you mean 'expcted'"),
    ],
)
def test_a_bad_case_is_refused_before_anything_runs(saved, content, cause):
    with pytest.raises(ConfigurationError, match=cause):
        PerformanceReview(Operation("sum", function=total), saved("a.csv", content))


class Release(BaseModel):
    version: str
    phones: list[str]
    price: float


def announce(release: Release) -> str:
    assert (release.phones, release.price) == (["+34600", "2.50"], 9.5)
    return release.version


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.yaml",
            "- {id: 1.10, version: 1.10, phones: [+34600, 2.50], price: 9.50, expected: 1.10}",
        ),
        (
            "a.json",
            '{"id": 1.10, "version": 1.10, "phones": ["+34600", 2.50], "price": 9.50, '
            '"expected": 1.10}',
        ),
    ],
)
async def test_a_number_that_is_meant_as_text_keeps_its_spelling(saved, name, content):
    file = saved(name, content)
    scorers = [Equals(), Equals(value="1.10", name="exact")]
    result = await PerformanceReview(Operation("say", function=announce), file, scorers).run()
    (case,) = load_dataset(file)
    assert (result.score.value, case.id, case.fields["price"]) == (1, "1.10", 9.5)


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("Ticket\n\ntext\nx\ny\n", ["x", "y"]),
        (",text\n0,x\n1,y\n", ["x", "y"]),
        (' text \n"    f(""a"")\n"\n\t y \n', ['    f("a")\n', "y"]),
    ],
    ids=["title-like-a-column", "row-numbers", "quoted-indent"],
)
def test_a_table_gives_the_cells_that_were_meant(saved, content, texts):
    cases = load_dataset(saved("a.csv", content), columns=["ticket", "text"])
    assert [case.fields for case in cases] == [{"text": text} for text in texts]


class Rating(BaseModel):
    stars: Literal[1, 2, 3] = 3
    price: Decimal = Decimal(1)


def worth(rating: Rating) -> Decimal:
    return rating.stars * rating.price


async def test_cells_become_choices_and_decimals_and_empty_ones_defaults(saved):
    file = saved("a.csv", "stars;price;expected\n;;3\n2;2,5;5\n1;0,10;0,1\n")
    assert (await PerformanceReview(Operation("w", function=worth), file).run()).score.value == 1


def test_an_input_that_no_column_gives_is_refused_although_it_has_defaults(saved):
    with pytest.raises(ConfigurationError, match=r"No column gives the input Rating.*stars, price"):
        PerformanceReview(Operation("w", function=worth), saved("a.csv", "mark,expected\n1,3\n"))


def test_a_table_that_pandas_wrote_is_read(saved):
    (case,) = load_dataset(saved("a.csv", ",question,99%,99.9%\n0,Why?,1,2\n"))
    assert [case.value(name) for name in ("question", "99%", "99.9%")] == ["Why?", "1", "2"]


def test_cases_may_be_under_a_key_in_json(saved):
    file = saved("a.json", '{"cases": [{"input": "x"}, {"input": "y"}]}')
    assert [case.fields for case in load_dataset(file)] == [{"input": "x"}, {"input": "y"}]


def test_an_id_with_escape_codes_is_shown_as_text(saved):
    with pytest.raises(ConfigurationError, match=r"The id '\\u001b\[2J' is taken"):
        load_dataset(saved("a.csv", "id,expected\n\x1b[2J,x\n\x1b[2J,y\n"))


class Ticket(BaseModel):
    text: str = Field(alias="body")
    urgent: bool = False
    team: str = "unknown"


def team_of(ticket: Ticket) -> str:
    return ticket.team


def shout(ticket: Ticket) -> str:
    return ticket.text.upper()


@pytest.mark.parametrize(
    "case",
    [
        {"body": "x", "urgnet": "yes", "expected": "X"},
        {"input": {"body": "x", "urgnet": True}, "expected": "X"},
    ],
)
async def test_an_alias_is_read_and_a_misspelt_column_gets_a_warning(case, caplog):
    review = PerformanceReview(Operation("shout", function=shout), [case])
    assert (await review.run()).score.value == 1
    assert (
        "'urgnet' is not a field of Ticket, and is ignored. Did you mean 'urgent'?" in caplog.text
    )


@pytest.mark.parametrize("prefix", ["", "ticket."])
async def test_a_scorers_column_is_withheld_from_the_input_and_shown_in_the_json(saved, prefix):
    file = saved("a.csv", f"{prefix}text,{prefix}team\nx,billing\n")
    scorers = [Equals(column=f"{prefix}team")]
    result = await PerformanceReview(Operation("t", function=team_of), file, scorers).run()
    (case,) = json.loads(result.to_json())["variants"]["default"]["cases"]
    assert (case["output"], case["expected"]) == ("unknown", "billing")
    assert case["expected_by_scorer"] == {"equals": "billing"}


async def test_a_scorers_column_that_the_input_needs_gets_a_warning():
    scorers = [Equals(column="text", ignore_case=True)]
    review = PerformanceReview(Operation("shout", function=shout), [{"text": "x"}], scorers)
    assert "'text', and Ticket needs it too" in review.warnings[0]
    assert (await review.run()).score.value == 1


def is_said(ticket: Ticket) -> bool:
    return ticket.text != "skip"


async def test_a_for_each_operation_is_scored_a_row_to_a_case(saved):
    each = Operation("shout", function=shout, for_each=Ticket, when=is_said)
    file = saved("a.csv", "text,expected\na,A\nb,no\nskip,SKIP\n")
    outcomes = (await PerformanceReview(each, file).run()).baseline.outcomes
    assert [(o.trial.output, o.score) for o in outcomes] == [("A", 1), ("B", 0), (None, 0)]
    assert "skipped" in outcomes[2].error


def refuse(ticket: Ticket) -> str:
    raise LookupError(f"no {ticket.text}")


async def test_an_item_whose_failure_is_collected_is_its_cases_error():
    each = Operation("refuse", function=refuse, for_each=Ticket, on_error="collect")
    (outcome,) = (
        await PerformanceReview(each, [{"text": "a", "expected": "A"}]).run()
    ).baseline.outcomes
    assert (outcome.score, "no a" in outcome.error) == (0, True)


@pytest.mark.parametrize("column", ["input", "ticket_list"])
async def test_a_for_each_operation_still_takes_a_list_to_a_case(column):
    each = Operation("shout", function=shout, for_each=Ticket)
    cases = [{column: [{"text": "a"}, {"text": "b"}], "expected": ["A", "B"]}]
    assert (await PerformanceReview(each, cases).run()).score.value == 1


def test_a_review_takes_options_for_reading(saved):
    file = saved("a.csv", "text,expected\né,É\n".encode("cp1252"))
    read = ReadOptions(encoding="cp1252")
    assert (
        PerformanceReview(Operation("s", function=shout), file, read=read).cases[0].expected == "É"
    )
