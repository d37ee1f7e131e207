"""URIs that name a version or a label: ``blocks://tasks/report.j2@3``."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from crewmaster.agents.prompts.block import block_names
from crewmaster.errors import BlockError, ConfigurationError

__all__ = ["LATEST", "Reference", "check_label", "check_storable"]

LATEST = "latest"

_LABEL = r"[A-Za-z][A-Za-z0-9_.-]{0,63}(?<!\.j2)"
_SELECTOR = re.compile(rf"@(?:([0-9]{{1,9}})|({_LABEL}))\Z")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class Reference:
    names: Sequence[str]
    """The names that the block may have, in order."""
    version: int | None = None
    label: str | None = None

    @classmethod
    def parse(cls, uri: str) -> "Reference":
        check_storable(uri, "The URI")
        found = _SELECTOR.search(uri)
        if not found:
            return cls(block_names(uri))
        return cls(block_names(uri[: found.start()]), int(found[1]) if found[1] else None, found[2])


def check_label(label: object) -> None:
    if not isinstance(label, str) or label == LATEST or not re.fullmatch(_LABEL, label):
        raise ConfigurationError(
            f"{label!r} cannot be a label. Start with a letter and use up to 64 letters, digits, "
            f"'_', '.' and '-'. '{LATEST}' and the ending '.j2' are reserved."
        )


def check_storable(text: str, what: str) -> None:
    if found := _UNSTORABLE.search(text):
        raise BlockError(f"{what} holds {found[0]!a}, which is not text. Remove it.")
