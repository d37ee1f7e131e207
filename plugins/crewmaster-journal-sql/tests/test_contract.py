from crewmaster.testing import JournalContract


class TestSqlJournal(JournalContract):
    """The `journal` fixture of conftest.py gives one for each database."""
