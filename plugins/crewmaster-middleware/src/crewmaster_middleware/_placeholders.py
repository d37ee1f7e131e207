"""The placeholders of one model call: puts them in place of values, and the values back."""

import hmac
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain

from crewmaster_middleware._detectors import Detector, Span, Unescaped

PLACEHOLDER = re.compile(r"\[[A-Z][A-Z0-9_]{0,39}_[0-9a-f]{1,12}\]")
_UNFINISHED = re.compile(r"\[[A-Za-z0-9_]{0,53}\Z")
_TOKEN = re.compile(r"[A-Za-z0-9]+|.", re.DOTALL)

_Found = tuple[int, int, str, str]
"""A start, an end, a kind and the value, whose JSON escapes are decoded."""


class Placeholders:
    """Built anew from each request, so it holds no value that the request does not.

    Give it the messages in order: what it makes of one never depends on a later one.
    """

    def __init__(self, detect: Detector, key: bytes | None) -> None:
        self._detect, self._key = detect, key
        self.values: dict[str, str] = {}
        """The original of each placeholder."""
        self._by_value: dict[str, str] = {}
        self._lookalikes: set[str] = set()
        self._counts = Counter[str]()
        self._kinds: dict[str, str] = {}
        self._lengths: dict[str, set[int]] = defaultdict(set)
        """The lengths of the known values, by their first token."""

    def hide(self, text: str) -> str:
        """Return the text with placeholders. A lookalike of one in use gets one of its own."""
        view = Unescaped(text)
        found = [
            (view.raw_index(start), view.raw_index(end), kind, value)
            for start, end, kind, value in self._find(view.text)
        ]
        if view.text != text:  # a backslash between quotes may be no escape at all
            found += _clear_of(found, self._find(text, remember=False), len(text))
        pieces, done = [], 0
        for start, end, kind, value in sorted(found):
            pieces += [text[done:start], self._placeholder(kind, value)]
            done = end
        return "".join([*pieces, text[done:]])

    def restore(self, text: str, *, in_json: bool = False) -> str:
        """Return the text with the originals. Unknown placeholders stay as they are."""

        def original(found: re.Match[str]) -> str:
            value = self.values.get(found[0], found[0])
            return _escaped(value) if in_json else value

        return PLACEHOLDER.sub(original, text)

    def used_in(self, text: str) -> dict[str, str]:
        return {
            each: self.values[each] for each in PLACEHOLDER.findall(text) if each in self.values
        }

    def _find(self, text: str, *, remember: bool = True) -> list[_Found]:
        """Return what to hide, in order. Values that overlap are hidden as one."""
        spans = [span for span in self._detect(text) if span[0] < span[1]]
        for start, end, kind in spans if remember else ():
            self._remember(text[start:end], kind)
        for lookalike in PLACEHOLDER.finditer(text):
            if lookalike[0] in self.values:
                spans.append((*lookalike.span(), "text"))
            else:
                self._lookalikes.add(lookalike[0])
        merged: list[Span] = []
        for start, end, kind in sorted(
            chain(spans, self._known(text)), key=lambda s: (s[0], -s[1])
        ):
            if merged and start < merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1]), merged[-1][2]
            else:
                merged.append((start, end, kind))
        return [(start, end, kind, text[start:end]) for start, end, kind in merged]

    def _remember(self, value: str, kind: str) -> None:
        self._kinds.setdefault(value, kind)
        self._lengths[next(_TOKEN.finditer(value))[0]].add(len(value))

    def _known(self, text: str) -> Iterator[Span]:
        """Find known values where the detector would not, as when a reply repeats a name."""
        for token in _TOKEN.finditer(text if self._kinds else ""):
            for length in self._lengths.get(token[0], ()):
                start, end = token.start(), token.start() + length
                edge = text[end - 1 : end + 1]
                is_inside_a_word = len(edge) == 2 and edge.isascii() and edge.isalnum()
                if end <= len(text) and text[start:end] in self._kinds and not is_inside_a_word:
                    yield start, end, self._kinds[text[start:end]]

    def _placeholder(self, kind: str, value: str) -> str:
        if value not in self._by_value:
            taken = self.values, self._lookalikes
            name = next(n for n in self._names(kind, value) if not any(n in each for each in taken))
            self._by_value[value], self.values[name] = name, value
        return self._by_value[value]

    def _names(self, kind: str, value: str) -> Iterator[str]:
        label = re.sub(r"^[^A-Z]+", "", re.sub(r"[^A-Z0-9]+", "_", kind.upper()))[:40] or "VALUE"
        if self._key:
            code = hmac.digest(self._key, value.encode(errors="surrogatepass"), "sha256")
            yield f"[{label}_{code.hex()[:10]}]"
        while True:
            self._counts[label] += 1
            yield f"[{label}_{self._counts[label]}]"


class StreamRestorer:
    """Restores a streamed text, and holds back what may be the start of a placeholder."""

    def __init__(self, placeholders: Placeholders) -> None:
        self._placeholders, self._held, self._has_stopped = placeholders, "", False

    def __call__(self, delta: str) -> str:
        if self._has_stopped:
            return ""
        text = self._held + delta
        cut = found.start() if (found := _UNFINISHED.search(text)) else len(text)
        text, self._held = text[:cut], text[cut:]
        # Only the whole reply shows whether a value needs escaping. The kernel sends the rest.
        values = self._placeholders.used_in(text).values()
        self._has_stopped = any(_escaped(value) != value for value in values)
        return "" if self._has_stopped else self._placeholders.restore(text)


def _escaped(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)[1:-1]


def _clear_of(taken: list[_Found], candidates: list[_Found], size: int) -> list[_Found]:
    """Return the candidates that overlap nothing that is taken."""
    covered = bytearray(size)
    for start, end, *_ in taken:
        covered[start:end] = b"\1" * (end - start)
    return [each for each in candidates if not any(covered[each[0] : each[1]])]
