"""Exports everything that a journal holds about one scope, as JSON."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from crewmaster import JournalError
from crewmaster.execution.journal import Journal, RunInfo
from crewmaster_host._conversation import PREFIX, Stored

__all__ = ["export_scope"]


async def export_scope(journal: Journal, scope: str) -> dict[str, Any]:
    conversations, documents = [], {}
    for name, document in (await journal.documents(scope)).items():
        if name.startswith(PREFIX):
            with suppress(JournalError):  # one that cannot be read goes out as it is stored
                conversations.append(Stored.read(document).view())
                continue
        documents[name] = document.value
    conversations.sort(key=lambda each: each.session_id)
    runs = [run for run in await journal.runs(scope) if not run.run_id.startswith(PREFIX)]
    return {
        "scope": scope,
        "conversations": [each.model_dump(mode="json") for each in conversations],
        "runs": [await _run(journal, run) for run in reversed(runs)],
        "documents": documents,
    }


async def _run(journal: Journal, run: RunInfo) -> dict[str, Any]:
    documents = await journal.documents(f"run:{run.run_id}")
    return asdict(run) | {
        "records": [asdict(record) for record in await journal.records(run.run_id)],
        "documents": {name: each.value for name, each in documents.items()},
    }
