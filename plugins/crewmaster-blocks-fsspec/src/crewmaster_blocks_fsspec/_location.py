"""A store's URL, and how to speak of it and of its failures without giving away a secret."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from crewmaster.agents.prompts.block import PromptBlock, block_names
from crewmaster.errors import (
    BlockNotFoundError,
    BlockStoreError,
    ConfigurationError,
    CrewMasterError,
)

__all__ = ["Location"]

_URL = re.compile(r"(?:fsspec\+)?([a-z][\w.+-]*)(://.*)", re.IGNORECASE | re.DOTALL)
_CREDENTIALS = re.compile(r"(?<=://)([^/]*|[^/:]*:(?!:|[0-9]+/)(?:(?!://).)*)@")
_PACKAGES = {"s3": "s3fs", "gs": "gcsfs", "http": "aiohttp", "https": "aiohttp"}


class Location:
    def __init__(self, url: str, timeout: float) -> None:
        parts = _URL.fullmatch(url)
        if not parts or parts[1].lower() == "fsspec":
            raise ConfigurationError(
                "Write the block store's URL as s3://BUCKET/FOLDER, gs://BUCKET/FOLDER, "
                "https://HOST/FOLDER or fsspec+SCHEME://PATH."
            )
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise ConfigurationError(f"timeout must be seconds above 0, and is {timeout!r}.")
        self.scheme, self.timeout = parts[1].lower(), timeout
        self.url = self.scheme + parts[2]
        self.credentials = _CREDENTIALS.findall(self.url)
        self.shown, _, query = _CREDENTIALS.sub("", self.url).partition("?")
        self._secrets = [query, *(each.split(":", 1)[-1] for each in self.credentials)]

    def find(self, uri: str, read: Callable[[str], bytes | None]) -> tuple[PromptBlock, str]:
        """The first file that the URI may mean, as a block and as it was saved."""
        for name in block_names(uri):
            with self.reaching():
                content = read(name)
            if content is not None:
                block = PromptBlock.parse(uri, content, file=f"{self.shown.rstrip('/')}/{name}")
                return block, content.decode()
        raise BlockNotFoundError(f"There is no block '{uri}' in {self.shown}.")

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Backends raise errors of every kind, often with the whole URL, so none is chained."""
        try:
            yield
        except CrewMasterError:
            raise
        except ImportError as error:
            package = _PACKAGES.get(self.scheme)
            fix = f"It needs {package}: pip install {package}" if package else str(error)
            raise self.failure(fix) from None
        except TimeoutError:
            raise self.failure(f"It gave no answer in {self.timeout:g} s.") from None
        except Exception as error:
            reason = str(error)
            for secret in filter(None, self._secrets):
                reason = reason.replace(secret, "***").replace(unquote(secret), "***")
            advice = "Check its URL and credentials."
            raise self.failure(f"{type(error).__name__}: {reason.rstrip('.')}. {advice}") from None

    def failure(self, reason: str) -> BlockStoreError:
        return BlockStoreError(f"The block store {self.shown} cannot be used. {reason}")
