import io
import subprocess
import sys
import zipfile

import docx
import pypdf
import pytest
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from crewmaster import AgentConfig, ConfigurationError, ExecutionConfig, Operation, run
from crewmaster.execution.memory_journal import MemoryJournal
from crewmaster.testing import ScriptedDriver
from crewmaster_documents import Document, DocumentError, formats, split


def names(**entries):
    return DictionaryObject(
        {
            NameObject(f"/{k}"): NameObject(v) if isinstance(v, str) else v
            for k, v in entries.items()
        }
    )


def pdf(*pages, password=None):
    """A page that is None has a picture and no text."""
    writer, font = pypdf.PdfWriter(), names(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
    for text in pages:
        page, stream = writer.add_blank_page(600, 800), DecodedStreamObject()
        page[NameObject("/Resources")] = names(Font=names(F=font))
        picture = "BI /W 1 /H 1 /CS /G /BPC 8 ID x EI"
        stream.set_data((f"BT /F 12 Tf 20 700 Td ({text}) Tj ET" if text else picture).encode())
        page.replace_contents(stream)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="RC4-128")
    writer.write(content := io.BytesIO())
    return content.getvalue()


def word():
    document = docx.Document()
    document.add_heading("Lease")
    document.add_paragraph("Rent is ").add_run("due_now").bold = True
    table = document.add_table(2, 1)
    table.cell(0, 0).text, table.cell(1, 0).text = "Café", "5 * 2"
    document.save(content := io.BytesIO())
    return content.getvalue()


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save_and_read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Document.from_path(name, **options)

    return save_and_read


TEXT = "# Lease\n\nRent is due_now\n\n| Café |\n| --- |\n| 5 * 2 |"
HTML = """<html><head><meta charset="%s"><title>Tab</title><style>p {}</style></head><body>
<h1>Lease</h1><script>alert(1)</script><!-- draft --><p><a href="/r">Rent</a>
  is <b>due_now</b></p><table><tr><td>Café</td></tr><tr><td>5 * 2</td></tr></table>"""
SAME = {
    "a.md": TEXT,
    "windows.TXT": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "wide.txt": TEXT.encode("utf-16"),
    "a.html": HTML % "utf-8",
    "legacy.htm": (HTML % "windows-1252").encode("cp1252"),
    "a.docx": word(),
}


@pytest.mark.parametrize("name", SAME)
def test_every_format_gives_the_same_text(read, name):
    assert read(name, SAME[name]) == Document(path=name, text=TEXT)


def test_a_legacy_encoding_can_be_named(read):
    assert read("a.txt", TEXT.encode("cp1252"), encoding="cp1252").text == TEXT


REFUSED = {
    "scan.pdf": (pdf(None, None), "probably scanned"),
    "locked.pdf": (pdf("x", password="secret"), "has a password"),
    "cut.pdf": (pdf("x")[:200], "damaged"),
    "cut.docx": (word()[:2000], "damaged"),
    "old.docx": (b"\xd0\xcf\x11\xe0", "password, or is an old .doc"),
    "legacy.txt": (TEXT.encode("cp1252"), "5: The file is not UTF-8"),
    "empty.pdf": ("", "holds no text"),
    "app.html": ("<script>draw()</script>", "holds no text"),
    "a.png": (b"\x89PNG", ".png is not read"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_without_text_is_refused_with_its_cause(read, name):
    content, cause = REFUSED[name]
    with pytest.raises(DocumentError, match=f"^{name}:.*{cause}"):
        read(name, content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(DocumentError, match=r"gone.pdf: It cannot be read"):
        Document.from_path(tmp_path / "gone.pdf")


def test_a_word_file_that_unpacks_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(formats, "MAX_BYTES", 2**20)
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", " " * 2**21)
    with pytest.raises(DocumentError, match="unpacks to more than 1 MB"):
        read("a.docx", content.getvalue())


def test_chunks_know_their_page_and_a_scanned_page_gets_a_warning(read, caplog):
    document = read("a.pdf", pdf("One two. Three four.", None, "Five.", password=""))
    chunks = split(document, 3)
    assert [(chunk.source, chunk.text) for chunk in chunks] == [
        ("a.pdf, page 1", "One two."),
        ("a.pdf, page 1", "Three four."),
        ("a.pdf, page 3", "Five."),
    ]
    assert all(document.text[chunk.start : chunk.end] == chunk.text for chunk in chunks)
    assert "a.pdf: No text on page 2" in caplog.text


def words(text):
    return len(text.split())


@pytest.mark.parametrize("overlap", [0, 3])
def test_chunks_keep_to_the_limit_and_cover_the_text(overlap):
    text = "\n\n".join(f"Año {n} 日本 👩‍🔬 ends. " * (n % 7) + "word " * n for n in range(40))
    chunks = split(Document(path="a.txt", text=text), 10, overlap=overlap, count_tokens=words)
    assert all(words(c.text) <= 10 and text[c.start : c.end] == c.text for c in chunks)
    covered = [at for chunk in chunks for at in range(chunk.start, chunk.end)]
    assert {*covered} >= {at for at, character in enumerate(text) if not character.isspace()}
    assert (len(covered) > len({*covered})) == bool(overlap)
    assert {chunk.page for chunk in chunks} == {None}


def test_the_work_on_text_without_breaks_grows_with_its_length():
    def counted_for(length):
        seen = []
        document = Document(path="a.md", text="x" * length)
        chunks = split(document, 20, count_tokens=lambda text: seen.append(len(text)) or len(text))
        assert "".join(chunk.text for chunk in chunks) == document.text
        return sum(seen)

    assert counted_for(16_000) < 5 * counted_for(4_000)


def test_an_overlap_as_large_as_a_chunk_is_refused():
    with pytest.raises(ConfigurationError, match="must be more than overlap"):
        split(Document(path="a.txt", text="x"), 5, overlap=5)


async def test_a_documents_content_counts_for_reuse(read):
    summary = Operation("summary", str, agent=AgentConfig("a"), task="Sum up.", consumes=[Document])
    model = ScriptedDriver(lambda _: "ok")
    config = ExecutionConfig(runtime=model, journal=MemoryJournal(), reuse=True)
    for text, calls in [("one", 1), ("one", 1), ("two", 2)]:
        await run(summary, inputs=[read("a.txt", text)], config=config)
        assert len(model.requests) == calls


def test_importing_loads_no_parser():
    heavy = "{'pypdf', 'bs4', 'mammoth', 'semantic_text_splitter'}"
    code = f"import sys, crewmaster_documents; assert not {heavy} & {{*sys.modules}}"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
