"""Keeps a run's command-line settings beside it, so that `resume` goes on with the same ones."""

import json
import re
from collections.abc import Mapping
from typing import Any

from crewmaster import ConfigurationError
from crewmaster.execution.journal import Journal
from crewmaster.plugins import redact
from crewmaster_cli.settings import is_setting

_DOCUMENT = "command-line"
_CREDENTIAL = re.compile(r"(?<![a-z])(apikey|key|token|secret|password|authorization)\b", re.I)
_SETTLED = ("journal", "run_id", "answers", "cfg", "scope", "retry_failed")


async def remember(journal: Journal, run_id: str, changes: Mapping[str, Any]) -> None:
    """Of a setting that may hold a credential, only the key is kept."""
    own = {
        key: value
        for key, value in changes.items()
        if is_setting(key) and key.partition(".")[0] not in _SETTLED
    }
    if own:
        withheld = [key for key, value in own.items() if _is_sensitive(json.dumps({key: value}))]
        kept = [[key, value] for key, value in own.items() if key not in withheld]
        before = await journal.read(f"run:{run_id}", _DOCUMENT)
        document = {"settings": kept, "withheld": withheld}
        await journal.write(f"run:{run_id}", _DOCUMENT, document, before.version if before else 0)


async def recall(journal: Journal, run_id: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The earlier settings that today's `changes` leave standing."""
    document = await journal.read(f"run:{run_id}", _DOCUMENT)
    if document is None:
        return {}

    def stands(key: str) -> bool:
        return not any(f"{key}.".startswith(f"{newer}.") for newer in changes)

    if again := [key for key in document.value["withheld"] if stands(key)]:
        options = " ".join(f"--set {key}=..." for key in again)
        raise ConfigurationError(
            f"Run {run_id} began with a credential, which is not stored. Give it again: {options}"
        )
    return {key: value for key, value in document.value["settings"] if stands(key)}


def _is_sensitive(text: str) -> bool:
    return redact(text) != text or _CREDENTIAL.search(text) is not None
