"""Everything that a journal holds about one scope, as JSON."""

from dataclasses import asdict
from typing import Any

from crewmaster.execution.journal import Journal, RunInfo
from crewmaster_host._conversation import PREFIX, Stored

__all__ = ["export_scope"]


async def export_scope(journal: Journal, scope: str) -> dict[str, Any]:
    documents = await journal.documents(scope)
    conversations = [
        Stored.read(each).view() for name, each in documents.items() if name.startswith(PREFIX)
    ]
    conversations.sort(key=lambda each: each.session_id)
    runs = [run for run in await journal.runs(scope) if not run.run_id.startswith(PREFIX)]
    return {
        "scope": scope,
        "conversations": [each.model_dump(mode="json") for each in conversations],
        "runs": [await _run(journal, run) for run in reversed(runs)],
        "documents": {n: each.value for n, each in documents.items() if not n.startswith(PREFIX)},
    }


async def _run(journal: Journal, run: RunInfo) -> dict[str, Any]:
    documents = await journal.documents(f"run:{run.run_id}")
    return asdict(run) | {
        "records": [asdict(record) for record in await journal.records(run.run_id)],
        "documents": {name: each.value for name, each in documents.items()},
    }
