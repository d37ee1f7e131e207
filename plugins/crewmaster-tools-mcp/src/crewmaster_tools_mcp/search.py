"""Finds tools by their words, with the BM25 and the English stemmer of SQLite's FTS5."""

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing

from crewmaster.tools.models import ToolSchema

__all__ = ["best_matches"]

_FILLER = re.compile(
    "a|an|the|this|that|these|those|some|any|all|i|me|my|we|us|our|you|your|it|its|they|them|their"
    "|am|is|are|was|were|be|been|do|does|did|has|have|had|can|will|would|should|s|t|not|no|so"
    "|and|or|but|if|as|at|by|for|from|in|into|of|on|out|to|up|with|about|there"
    "|how|what|when|where|which|who|why|get|need|please|something|tool|use|want"
)
_CAMEL_HUMP = re.compile("(?<=[a-z])(?=[A-Z])")


def best_matches(text: str, tools: Sequence[ToolSchema], k: int) -> list[ToolSchema]:
    """Return at most `k` of the tools that share a word with the text, best first."""
    words = dict.fromkeys(re.findall(r"[^\W_]+", _CAMEL_HUMP.sub(" ", text).lower()))
    # Quoted, a word such as NOT or NEAR is no operator.
    query = " OR ".join(f'"{word}"' for word in words if not _FILLER.fullmatch(word))
    if not query:
        return []
    described = (_CAMEL_HUMP.sub(" ", f"{each.name} {each.description}") for each in tools)
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE tools USING fts5(words, tokenize=porter)")
        db.executemany("INSERT INTO tools (rowid, words) VALUES (?, ?)", enumerate(described))
        rows = db.execute("SELECT rowid FROM tools(?) ORDER BY rank, rowid LIMIT ?", [query, k])
        return [tools[position] for (position,) in rows]
