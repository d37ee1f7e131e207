"""Most templates are only text and paths. Those are read here, at a tenth of Jinja's cost."""

import re
from dataclasses import dataclass
from functools import lru_cache

_PATH = re.compile(r"\{\{ *((?:ctx|deps|cfg)(?:\.[A-Za-z]\w*)+) *\}\}", re.ASCII)
_MORE_THAN_TEXT = re.compile(r"\{[{%#]|\{\Z|\r")


@dataclass(frozen=True, slots=True)
class PlainTemplate:
    texts: tuple[str, ...]
    """What stands before each path, and after the last."""
    paths: tuple[tuple[str, ...], ...]


@lru_cache(maxsize=2048)
def plain_template(content: str) -> PlainTemplate | None:
    """None if the template holds anything but text and ``{{ deps.such.paths }}``."""
    pieces = _PATH.split(content)
    if any(map(_MORE_THAN_TEXT.search, pieces[::2])):
        return None
    return PlainTemplate(tuple(pieces[::2]), tuple(tuple(p.split(".")) for p in pieces[1::2]))
