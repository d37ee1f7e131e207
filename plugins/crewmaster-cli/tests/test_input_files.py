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
