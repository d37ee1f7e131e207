"""Reaches the text inside JSON data and attachments."""

import codecs
from collections.abc import Callable
from typing import Any

from crewmaster import Attachment


def map_text(data: Any, change: Callable[[str], str], *, integers: bool = False) -> Any:
    """Return JSON data with every string changed, keys included.

    With `integers`, those are offered as text too, and stay numbers unless they change.
    """
    if isinstance(data, dict):
        return {change(k): map_text(v, change, integers=integers) for k, v in data.items()}
    if isinstance(data, list):
        return [map_text(item, change, integers=integers) for item in data]
    if integers and type(data) is int:
        return data if (text := change(str(data))) == str(data) else text
    return change(data) if isinstance(data, str) else data


def text_in(attachment: Attachment) -> str | None:
    """Return a text file's content, or None for an image, a PDF or a URL."""
    kind = attachment.media_type.partition(";")[0].strip().lower()
    is_text = kind.startswith(("text/", "message/")) or kind.endswith(("json", "yaml", "xml"))
    if attachment.data is None or not is_text:
        return None
    return attachment.data.decode(*_encoding_of(attachment.data))


def with_text(attachment: Attachment, text: str) -> Attachment:
    """Return a text file with other content, in the encoding that it had."""
    data = text.encode(*_encoding_of(attachment.data or b""))
    return attachment.model_copy(update={"data": data})


def _encoding_of(data: bytes) -> tuple[str, str]:
    """Return the codec and its error handler. Drivers read UTF-16 too, as Windows saves it."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return ("utf-16", "replace") if is_wide else ("utf-8", "surrogateescape")
