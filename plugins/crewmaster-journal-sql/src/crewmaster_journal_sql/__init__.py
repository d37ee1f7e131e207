"""The journal that ``sqlite:``, ``postgresql:`` and ``postgres:`` URLs name."""

from collections.abc import Callable, Mapping

from crewmaster.execution.journal import Journal
from crewmaster.plugins import hookimpl
from crewmaster_journal_sql._journal import SqlJournal

__all__ = ["SqlJournal"]


@hookimpl
def crewmaster_journals() -> Mapping[str, Callable[..., Journal]]:
    return {"sqlite": SqlJournal, "postgresql": SqlJournal, "postgres": SqlJournal}
