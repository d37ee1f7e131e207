"""Picks the database that a URL names."""

import sqlalchemy as sa

from crewmaster.errors import ConfigurationError
from crewmaster_journal_sql._postgresql import Postgresql
from crewmaster_journal_sql._sqlite import Sqlite

__all__ = ["Backend", "backend_for"]

Backend = Sqlite | Postgresql


def backend_for(location: str, timeout: float) -> Backend:
    """Checks the URL, and touches nothing. No message repeats it: it may hold a password."""
    try:
        url = sa.make_url(location)
        kind = url.get_backend_name().lower()
        if kind == "sqlite":
            return Sqlite(url, timeout)
        stray_at = "@" in f"{url.host}{url.database}"
        if kind in ("postgresql", "postgres") and not stray_at:
            return Postgresql(url, timeout)
    except ConfigurationError:
        raise
    except (sa.exc.ArgumentError, ValueError):
        pass
    raise ConfigurationError(
        "The journal's URL must be sqlite:///PATH or postgresql://USER@HOST/DATABASE, with any "
        "password as USER:PASSWORD. Write an '@' in a user name or password as %40."
    )
