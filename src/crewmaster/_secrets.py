"""Keeps keys and passwords out of errors, logs and records."""

import os
import re

_SECRET_NAME = re.compile(r"(^|[_-])(api_?key|key|token|secret|password|authorization)$", re.I)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^\s/]*(?=@)")
_URL_PARAMETER = re.compile(
    r"([?&][\w-]*(?:key|token|secret|password|signature|sig)=)[^&\s]+", re.I
)
_SHORTEST = 8  # masking "test" or "1" would garble messages and hide nothing
_known: set[str] = set()


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def remember_secret(value: object) -> None:
    """Have `redact` mask this value from now on."""
    if isinstance(value, str) and len(value) >= _SHORTEST:
        _known.add(value)


def redact(text: str) -> str:
    """Mask remembered secrets, secret-looking environment values and credentials in URLs."""
    from_environment = {
        value
        for name, value in os.environ.items()
        if len(value) >= _SHORTEST and is_secret_name(name)
    }
    for secret in sorted(_known | from_environment, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _URL_PARAMETER.sub(r"\1***", _URL_PASSWORD.sub(r"\1***", text))
