import pytest

SAVED = {
    "bom.yaml": b"\xef\xbb\xbftopic: caf\xc3\xa9\r\n",
    "wide.yaml": "---\ntopic: café\n".encode("utf-16"),
    "bom.JSON": b'\xef\xbb\xbf{"topic": "caf\xc3\xa9"}\r\n',
    "no-suffix": b'{\n\t"topic": "caf\\u00e9"\n}',
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_reads_alike_however_it_was_saved(cli, name):
    cli.write(name, SAVED[name])
    cli("run", "-i", f"brief={name}")
    assert cli.prompts[0] == "Outline café, calm."


@pytest.mark.parametrize("text", ["1.10", "2024", "True", "007", "no", "2024-01-02"])
def test_a_text_field_keeps_the_spelling_of_what_looks_like_a_number(cli, text):
    cli("run", "-i", "brief=-", typed=f"topic: {text}")
    assert cli.prompts[0] == f"Outline {text}, calm."


def test_an_attachment_is_found_beside_the_file_that_names_it(cli):
    cli.write("data/sea.png", b"\x89PNG\xff")
    cli.write("data/brief.yaml", "topic: x\npictures: [sea.png, 'https://example.com/a.jpg?s=1']")
    cli("run", "-i", "data/brief.yaml")
    local, remote = cli.driver.requests[0].attachments
    assert (local.data, local.media_type) == (b"\x89PNG\xff", "image/png")
    assert (remote.url, remote.media_type) == ("https://example.com/a.jpg?s=1", "image/jpeg")


def test_a_text_input_is_the_whole_file(cli):
    cli.append("story.py", "echo = Operation('echo', str, agent=writer, consumes=[str], task='Go')")
    cli.write("note.md", "# Title: x\r\n{{ y }}")
    cli.script(["ok"])
    assert cli("run", "--pipeline", "story:echo", "-i", "note.md").json == "ok"
    assert "# Title: x" in cli.prompts[0]


def test_a_misspelt_optional_field_is_pointed_out(cli):
    cli.write("brief.yaml", "topic: x\ntoen: loud")
    assert "'toen' is not a field of Brief" in cli("run", "-i", "brief.yaml").err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "Topic: x", "topic: Field required (found: Topic)"),
        ("a.yaml", "topic: a: b", "a.yaml:1: Invalid YAML"),
        ("a.yaml", " \n", "a.yaml is empty"),
        ("a.yaml", "- x", "the whole value"),
        ("a.yaml", b"topic: caf\xe9", "not UTF-8"),
        ("a.yaml", "topic: x\npictures: [gone.png]", "attachment gone.png cannot be read"),
        ("a.json", '{\n"topic": "x",,}', "a.json:2: Invalid JSON"),
        ("a.json", '{"topic": "x", "topic": "y"}', "'topic' is set twice"),
    ],
)
def test_a_bad_file_is_explained(cli, name, content, message):
    cli.write(name, content)
    ended = cli("run", "-i", name)
    assert ended.code == 2
    assert message in ended.err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"topic": "hi \\ud83d"}', "a.json: 'hi \\ud83d' ends in half of a character"),
        ("a.yaml", 'topic: "\\ud83d"', "a.yaml: '\\ud83d' ends in half of a character"),
        ("a.json", "[" * 201 + "]" * 201, "a.json is nested too deeply"),
        ("a.json", "[" * 900 + "]" * 900, "a.json is nested too deeply"),
        ("a.json", "[" * 99999, "a.json is nested too deeply"),
        ("a.yaml", "[" * 260 + "]" * 260, "nested too deeply"),
        ("a.json", "9" * 5000, "a.json: Invalid JSON"),
        ("a.csv", "topic\nx\n", "a.csv is a table, and the input is one Brief"),
        ("a.jsonl", '{"topic": "x"}\n{"topic": "y"}', "a.jsonl has several rows"),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_that_no_library_could_read_gets_a_message(cli, name, content, message):
    cli.write(name, content)
    ended = cli("run", "-i", name)
    assert (ended.code, message in ended.err) == (2, True), ended.err


SUMS = """
from decimal import Decimal
from pydantic import Field

class Bill(BaseModel):
    total: Decimal = Field(alias="sum")
    parts: dict[str, list[Decimal | None]]
    rates: dict[float, float]

def show(bill: Bill) -> str:
    return f"{bill.total} {bill.parts['a'][0]} {bill.rates}"

def topic_of(brief: Brief) -> str:
    return brief.topic

shown = Operation("show", function=show)
topics = Operation("topics", function=topic_of, for_each=Brief)
"""


@pytest.mark.parametrize(("name", "key"), [("a.json", '"1.50"'), ("a.yaml", "1.50")])
def test_a_decimal_keeps_every_digit(cli, name, key):
    cli.append("story.py", SUMS)
    rest = f'"parts": {{"a": [2.50]}}, "rates": {{{key}: 0.10}}'
    cli.write(name, f'{{"sum": 1.123456789012345678, {rest}}}')
    ended = cli("run", "--pipeline", "story:shown", "-i", name)
    assert ended.json == "1.123456789012345678 2.50 {1.5: 0.1}"


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", "Topic;Tone\ncafé;\n1.10;loud\n", []),
        ("a.jsonl", '{"topic": "café"}\n{"topic": 1.10}\n', []),
        ("a.csv", "topic\ncafé\n1.10\n".encode("cp1252"), ["--encoding", "cp1252"]),
        ("-", "topic\ncafé\n1.10\n", ["--read-as", "csv"]),
    ],
)
def test_a_list_input_is_read_from_a_table(cli, name, content, options):
    cli.append("story.py", SUMS)
    cli.write(name, content)
    ended = cli("run", "--pipeline", "story:topics", "-i", name, *options, typed=str(content))
    assert ended.json == ["café", "1.10"]


def test_invalid_rows_of_a_list_input_are_named_before_anything_runs(cli):
    cli.append("story.py", SUMS)
    cli.write("a.csv", "id,topic,tnoe\na,x,\nb,,loud\n")
    ended = cli("run", "--pipeline", "story:topics", "-i", "a.csv")
    assert (ended.code, ended.out) == (2, "")
    assert "a.csv has 1 invalid row:\n  Row b, a.csv:3: " in ended.err
    assert "'tnoe' is not a field of Brief" in ended.err


def test_escape_codes_in_a_stored_output_are_shown_as_text(cli):
    cli.script({"outline": {"chapters": ["x"]}, "text": {"body": "\x1b[2J\x9b2J"}})
    assert cli("run", "-i", "brief.yaml").json == {"body": "\x1b[2J\x9b2J"}
    assert "\\u001b[2J\\u009b2J" in cli("runs", "show", "last").out
