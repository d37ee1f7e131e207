"""Extracts the text of each kind of file. A library is imported when its format is first read."""

import io
import zipfile
from collections.abc import Callable

from crewmaster import CrewMasterError

MAX_BYTES = 200 * 2**20
_NOT_CONTENT = ("script", "style", "template", "title", "svg")


class DocumentError(CrewMasterError, ValueError):
    """A file that gives no text: it is missing, damaged, scanned, locked or of another format."""

    code = "document"


def pdf_pages(content: bytes) -> list[str]:
    """Return each page's text. Raises `DocumentError` if the file is locked or scanned."""
    import pypdf

    reader = pypdf.PdfReader(io.BytesIO(content))
    if reader.is_encrypted and not reader.decrypt(""):
        raise DocumentError("The PDF has a password. Save a copy without it.")
    pages = [page.extract_text().strip() for page in reader.pages]
    if pages and not any(pages):
        raise DocumentError(
            "The PDF has no text, so it is probably scanned. Run OCR on it, or send it to a model "
            "as an Attachment."
        )
    return pages


def html_text(content: bytes | str) -> str:
    """Return a page as Markdown, without its scripts, styles, images and links' addresses."""
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(content, "html.parser")
    for element in page.find_all(_NOT_CONTENT):
        element.extract()
    converter = MarkdownConverter(
        heading_style="atx",
        strip=["a", "img", "b", "strong", "i", "em"],  # their marks would break a quotation
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
        wrap=True,
        wrap_width=None,
    )
    return str(converter.convert_soup(page)).strip()


def word_text(content: bytes) -> str:
    """Return a Word file as Markdown, with its tables and footnotes."""
    import mammoth  # type: ignore[import-untyped]

    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise DocumentError("The file has a password, or is an old .doc. Save it as a plain .docx.")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(each.file_size for each in archive.infolist()) > MAX_BYTES:
            raise DocumentError(f"The file unpacks to more than {MAX_BYTES >> 20} MB.")
    return html_text(mammoth.convert_to_html(io.BytesIO(content), convert_image=lambda _: []).value)


MARKUP: dict[str, Callable[[bytes], str]] = {
    **dict.fromkeys((".html", ".htm", ".xhtml"), html_text),
    ".docx": word_text,
}
PLAIN_TEXT = (".txt", ".text", ".md", ".markdown", ".rst", ".log", "")
