"""Reaches the text inside JSON data and attachments."""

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
    kind = attachment.media_type.partition(";")[0]
    is_text = kind.startswith(("text/", "message/")) or kind.endswith(("json", "yaml", "xml"))
    if attachment.data is None or not is_text:
        return None
    return attachment.data.decode(errors="surrogateescape")
