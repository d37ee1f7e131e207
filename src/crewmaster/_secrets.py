"""Keeps keys and passwords out of errors, logs and records."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

_SECRET_NAME = re.compile(r"(^|[_-])(api_?key|key|token|secret|authorization)$|pass(wor)?d$", re.I)
_CREDENTIAL = re.compile(r"(^|[_-])(api[_-]?key|secret|password|authorization)$", re.I)
_HEADERS = re.compile(r"(^|[_-])headers$", re.I)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^\s/]*(?=@)")
_URL_PARAMETER = re.compile(
    r"([?&][\w-]*(?:key|token|secret|password|signature|sig)=)[^&\s]+", re.I
)
_SHORTEST = 8  # masking "test" or "1" would garble messages and hide nothing
_known: set[str] = set()
_headers: set[str] = set()
"""Masked in messages. They may be as plain as "application/json", so data may hold them."""


@lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def remember_secret(value: object) -> None:
    """Have `redact` mask this value from now on."""
    if isinstance(value, str) and len(value) >= _SHORTEST:
        _known.add(value)


def remember_options(options: Mapping[str, Any]) -> None:
    """Have `redact` mask the secrets among a plugin's options or a call's hints.

    Any header may carry a credential, so every header's value counts.
    """
    for name, value in options.items():
        if _HEADERS.search(name) and isinstance(value, Mapping):
            _headers.update(v for v in value.values() if isinstance(v, str) and len(v) >= _SHORTEST)
        elif is_secret_name(name):
            remember_secret(value)


def redact(text: str) -> str:
    """Mask remembered secrets, secret-looking environment values and credentials in URLs."""
    for secret in sorted(secrets_now() | _headers, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _URL_PARAMETER.sub(r"\1***", _URL_PASSWORD.sub(r"\1***", text))


def redact_data(data: Any) -> Any:
    """`redact` for every text in JSON data. A header, or an ``api_key``, is masked whole."""
    if isinstance(data, dict):
        return {key: _masked(key, item) for key, item in data.items()}
    if isinstance(data, list):
        return [*map(redact_data, data)]
    return redact(data) if isinstance(data, str) else data


def _masked(name: str, value: Any) -> Any:
    if _HEADERS.search(name) and isinstance(value, dict):
        return dict.fromkeys(value, "***")
    return "***" if isinstance(value, str) and _CREDENTIAL.search(name) else redact_data(value)


def secrets_now() -> set[str]:
    names = filter(is_secret_name, os.environ)
    return _known | {value for name in names if len(value := os.environ[name]) >= _SHORTEST}
