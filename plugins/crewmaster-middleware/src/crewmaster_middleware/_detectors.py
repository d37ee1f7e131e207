"""Finds e-mail addresses, card numbers and phone numbers in text."""

import json
import re
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence

Span = tuple[int, int, str]
"""The start and end of a value in a text, and its kind, such as ``"email"``."""

Detector = Callable[[str], Iterable[Span]]

_LETTER = r"A-Za-z\u00c0-\u052f"  # Latin, Greek and Cyrillic: other scripts may run on unspaced
_WORD = rf"{_LETTER}0-9_"
_EMAIL = re.compile(
    rf"(?<![{_WORD}])[{_WORD}][{_WORD}.%+'-]{{0,127}}+@"
    rf"(?:[{_WORD}-]{{1,63}}+\.){{1,10}}(?:xn--[a-z0-9-]+|[{_LETTER}]{{2,63}})"
)
_CARD_STARTS = re.compile(r"(?<!\d)(?<!\d\.)[2-6]\d{3}")
_CARD_LAYOUTS = [
    re.compile(rf"(?:{layout})(?!\d)".replace("_", r"[ \u00a0.-]{1,3}"))
    for layout in (
        r"\d{13,19}",
        r"\d{4}(?:_\d{4}){3}",
        r"\d{4}_\d{6}_\d{4,5}",
        r"(?:\d{4}_){4}\d{3}",
    )
]
_PHONE_LIKE = re.compile(r"[+\uff0b(]{0,2}\d(?:[^\w\n]{0,3}+\d){6,}+")
_JSON_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?')
_JSON_ESCAPE = re.compile(
    r'\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt]'
)


def emails(text: str) -> Iterator[Span]:
    return matches(_EMAIL, "email", text if "@" in text else "")


def cards(text: str) -> Iterator[Span]:
    """Find numbers that are laid out as a card's are, and pass the Luhn check."""
    for start in _CARD_STARTS.finditer(text):
        for layout in _CARD_LAYOUTS:
            if (found := layout.match(text, start.start())) and _passes_luhn(found[0]):
                yield *found.span(), "card"


def phones(regions: Sequence[str], text: str) -> Iterator[Span]:
    """Find international numbers, and the national numbers of these regions."""
    import phonenumbers as library  # slow to import, and `guard` and `replay` do without it

    for stretch in _PHONE_LIKE.finditer(text):
        offset = max(0, stretch.start() - 1)
        piece = text[offset : stretch.end() + 4]  # a date or a price shows in its surroundings
        for region in regions or [library.UNKNOWN_REGION]:
            lenient = library.Leniency.POSSIBLE
            for found in library.PhoneNumberMatcher(piece, region, lenient, sys.maxsize):
                length = library.is_possible_number_with_reason(found.number)
                is_whole = length == library.ValidationResult.IS_POSSIBLE
                is_bare = re.fullmatch(r"\d+([.,]\d+)?", found.raw_string)  # an id or an amount?
                if library.is_valid_number(found.number) or (is_whole and not is_bare):
                    brackets = len(found.raw_string) - len(found.raw_string.lstrip("["))
                    yield offset + found.start + brackets, offset + found.end, "phone"


def matches(pattern: re.Pattern[str], kind: str, text: str) -> Iterator[Span]:
    return ((*found.span(), kind) for found in pattern.finditer(text))


def _passes_luhn(number: str) -> bool:
    digits = [int(each) for each in reversed(number) if each.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * each, 10)) for each in digits[1::2])) % 10 == 0


class Unescaped:
    r"""A text with the escapes in its JSON strings decoded, so that ``\n`` hides no value."""

    def __init__(self, raw: str) -> None:
        pieces, done = [], 0
        self._places: list[int] = []
        self._shifts = [0]
        for string in _JSON_STRING.finditer(raw if "\\" in raw else ""):
            for escape in _JSON_ESCAPE.finditer(raw, *string.span()):
                pieces += [raw[done : escape.start()], json.loads(f'"{escape[0]}"')]
                self._places.append(escape.start() - self._shifts[-1])
                self._shifts.append(self._shifts[-1] + len(escape[0]) - 1)
                done = escape.end()
        self.text = "".join([*pieces, raw[done:]])

    def raw_index(self, index: int) -> int:
        return index + self._shifts[bisect_left(self._places, index)]
