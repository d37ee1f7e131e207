"""The block store that ``sqlite:``, ``postgresql:`` and ``postgres:`` URLs name."""

from collections.abc import Callable, Mapping

from crewmaster.agents.prompts.block import BlockStore
from crewmaster.plugins import hookimpl
from crewmaster_blocks_sql._store import BlockVersion, SqlBlockStore

__all__ = ["BlockVersion", "SqlBlockStore"]


@hookimpl
def crewmaster_block_stores() -> Mapping[str, Callable[..., BlockStore]]:
    return {"sqlite": SqlBlockStore, "postgresql": SqlBlockStore, "postgres": SqlBlockStore}
