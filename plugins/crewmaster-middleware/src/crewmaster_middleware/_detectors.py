"""Finds e-mail addresses, card numbers and phone numbers in text."""

import json
import re
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

Span = tuple[int, int, str]
"""The start and end of a value in a text, and its kind, such as ``"email"``."""

Detector = Callable[[str], Iterable[Span]]

# Latin, Greek and Cyrillic: other scripts may run on unspaced.
_LETTER = r"A-Za-z\u00c0-\u052f\u1e00-\u1fff"
_WORD = rf"{_LETTER}0-9_"
_EMAIL = re.compile(
    rf"(?<![{_WORD}])[{_WORD}][{_WORD}.%+'-]{{0,127}}(?:@|%40)"
    rf"(?:[{_WORD}-]{{1,63}}+\.){{1,10}}(?:xn--[a-z0-9-]+|[{_LETTER}]{{2,63}})"
)
_PLAIN_GAPS = str.maketrans(
    dict.fromkeys("\u00a0\u2002\u2003\u2007\u2009\u200a\u202f\u3000", " ")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
)
"""The spaces and dashes that word processors and web pages put between digits."""
_CARD_STARTS = re.compile(r"(?<!\d)(?<!\d\.)[2-6]\d{3}")
_CARD_LAYOUTS = [
    re.compile(rf"(?:{layout})(?!\d)".replace("_", r"[ \r\n.-]{1,3}"))
    for layout in (
        r"\d{13,19}",
        r"\d{4}(?:_\d{4}){3}",
        r"\d{4}_\d{6}_\d{4,5}",
        r"(?:\d{4}_){4}\d{3}",
    )
]
_PHONE_LIKE = re.compile(r"[+\uff0b(]{0,2}\d(?:[^\w\n]{0,3}+\d){6,}+")
_BEFORE_A_PHONE = re.compile(r"\[*(?:1[.)] +)?")  # a list's first item is no country code
_MOST_TO_TRIM = 60
_STRING = re.compile(r""" "(?:[^"\\\n]++|\\.)*+"? | (?<![\w\\])'(?:[^'\\\n]++|\\.)*+' """, re.X)
"""A string as JSON or Python writes it."""
JSON_ESCAPE = re.compile(
    r'\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt]'
)


def emails(text: str) -> Iterator[Span]:
    return matches(_EMAIL, "email", text if "@" in text or "%40" in text else "")


def cards(text: str) -> Iterator[Span]:
    """Find numbers that are laid out as a card's are, and pass the Luhn check."""
    text = text.translate(_PLAIN_GAPS)
    for start in _CARD_STARTS.finditer(text):
        for layout in _CARD_LAYOUTS:
            found = layout.match(text, start.start())
            if found and found[0].count("\n") < 2 and _passes_luhn(found[0]):  # more is a column
                yield *found.span(), "card"


def phones(regions: Sequence[str], text: str) -> Iterator[Span]:
    """Find international numbers, and the national numbers of these regions."""
    text, regions = text.translate(_PLAIN_GAPS), regions or ["ZZ"]  # the library's "no region"
    for stretch in _PHONE_LIKE.finditer(text):
        offset = max(0, stretch.start() - 1)
        piece = text[offset : stretch.end() + 4]  # a date or a price shows in its surroundings
        found = [(offset + start, offset + end) for start, end in _matched_phones(regions, piece)]
        for start, end in found or _phone_among_numbers(regions, stretch):
            before = _BEFORE_A_PHONE.match(text, start)
            yield before.end() if before else start, end, "phone"


def _matched_phones(regions: Sequence[str], text: str) -> Iterator[tuple[int, int]]:
    import phonenumbers as library  # slow to import, and `guard` and `replay` do without it

    for region in regions:
        for found in library.PhoneNumberMatcher(
            text, region, library.Leniency.POSSIBLE, sys.maxsize
        ):
            length = library.is_possible_number_with_reason(found.number)
            is_whole = length == library.ValidationResult.IS_POSSIBLE
            is_bare = re.fullmatch(r"\d+([.,]\d+)?", found.raw_string)  # an id or an amount?
            if library.is_valid_number(found.number) or (is_whole and not is_bare):
                yield found.start, found.end


def _phone_among_numbers(regions: Sequence[str], stretch: re.Match[str]) -> list[tuple[int, int]]:
    """Find a valid number that the matcher missed since a date or a count stands beside it."""
    import phonenumbers as library

    text = stretch[0]
    words = [*re.finditer(r"[^\s,;]+", text)] if len(text) <= _MOST_TO_TRIM else []
    spans = [(first.start(), last.end()) for first in words[:3] for last in words[:-4:-1]]
    for start, end in spans[1:]:
        part = text[start:end]
        for region in regions if re.fullmatch(r"[+(\d][-.()\d ]{6,}\d", part) else ():
            with suppress(library.NumberParseException):
                if library.is_valid_number(library.parse(part, region)):
                    return [(stretch.start() + start, stretch.start() + end)]
    return []


def matches(pattern: re.Pattern[str], kind: str, text: str) -> Iterator[Span]:
    return ((*found.span(), kind) for found in pattern.finditer(text))


def _passes_luhn(number: str) -> bool:
    digits = [int(each) for each in reversed(number) if each.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * each, 10)) for each in digits[1::2])) % 10 == 0


class Unescaped:
    r"""A text with the escapes in its quoted strings decoded, so that ``\n`` hides no value."""

    def __init__(self, raw: str) -> None:
        pieces, done = [], 0
        self._places: list[int] = []
        self._shifts = [0]
        for string in _STRING.finditer(raw if "\\" in raw else ""):
            for escape in JSON_ESCAPE.finditer(raw, *string.span()):
                pieces += [raw[done : escape.start()], json.loads(f'"{escape[0]}"')]
                self._places.append(escape.start() - self._shifts[-1])
                self._shifts.append(self._shifts[-1] + len(escape[0]) - 1)
                done = escape.end()
        self.text = "".join([*pieces, raw[done:]])

    def raw_index(self, index: int) -> int:
        return index + self._shifts[bisect_left(self._places, index)]
