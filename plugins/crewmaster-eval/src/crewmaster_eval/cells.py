"""Reads what people type in a cell or a heading."""

import json
import math
import re
from decimal import Decimal
from typing import Any

_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_COMMA_GROUPS = re.compile(r"[-+]?\d{1,3}(,\d{3})+(\.\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+]?(\d+|\d{1,3}(\.\d{3})+),\d+")
_GROUP_MARK = re.compile(r"(?<=\d)[\s'](?=\d{3}(?!\d))")
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Spelt:
    """A number that prints as it was written: ``1.10`` and ``+34600`` may be meant as text."""

    spelling: str

    def __str__(self) -> str:
        return self.spelling


class _SpeltInt(Spelt, int):
    pass


class _SpeltFloat(Spelt, float):
    pass


def spelt_number(text: str) -> int | float:
    value = int(text) if text.lstrip("+-").isdigit() else float(text)
    if str(value) == text:
        return value
    spelt = _SpeltInt(value) if isinstance(value, int) else _SpeltFloat(value)
    spelt.spelling = text
    return spelt


def column_name(heading: object) -> str:
    """`Expected Label`, `expectedLabel` and `EXPECTED-LABEL` are all `expected_label`."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", str(heading)).casefold()
    return re.sub(r"[^\w.]+", "_", words).strip("_.")


def number(value: Any) -> int | float:
    """Raises `ValueError` for anything that is not plainly one number."""
    if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
        return value
    text = _digits(value)
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def exact_number(value: Any) -> Decimal:
    """As `number`, with every digit kept."""
    return Decimal(_digits(value))


def _digits(value: Any) -> str:
    text = _GROUP_MARK.sub("", str(value).strip().replace("−", "-"))
    if _AMBIGUOUS.fullmatch(text):
        readings = f"{text.replace(',', '')} or {text.replace(',', '.')}"
        raise ValueError(f"{value!r} may be {readings}. Write one of those.")
    if _COMMA_GROUPS.fullmatch(text):
        text = text.replace(",", "")
    elif _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(".", "").replace(",", ".")
    if not _PLAIN.fullmatch(text):
        raise ValueError(f"{value!r} is not a number.")
    return text


def truth(value: Any) -> bool:
    try:
        return _TRUTHS[str(value).strip().lower()]
    except KeyError:
        raise ValueError(f"{value!r} is neither true nor false.") from None


def structured(value: Any) -> Any:
    """The list or object that a cell holds as JSON; anything else as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return json.loads(value, parse_float=spelt_number)
        except ValueError:
            return value
    return value
