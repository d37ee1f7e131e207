"""How SQLAlchemy is set up, for either database."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

__all__ = ["Rows", "engine_for"]

Rows = Sequence[Mapping[str, Any]]


def engine_for(url: sa.URL, **connect_args: Any) -> sa.Engine:
    """Transactions are begun by hand, since the drivers cannot begin the kind that is needed."""
    return sa.create_engine(
        url,
        poolclass=sa.NullPool,
        isolation_level="AUTOCOMMIT",
        hide_parameters=True,
        connect_args=connect_args,
    )
