"""The block stores for ``s3:``, ``gs:``, ``http:``, ``https:`` and ``fsspec+SCHEME:`` URLs."""

from collections.abc import Callable, Mapping
from typing import Any

from crewmaster.agents.prompts.block import BlockStore
from crewmaster.plugins import hookimpl
from crewmaster_blocks_fsspec._files import FsspecBlockStore
from crewmaster_blocks_fsspec._web import HttpBlockStore

__all__ = ["FsspecBlockStore", "HttpBlockStore"]


def _any_scheme(url: str, **options: Any) -> BlockStore:
    web = url.lower().startswith(("fsspec+http:", "fsspec+https:"))
    return (HttpBlockStore if web else FsspecBlockStore)(url, **options)


@hookimpl
def crewmaster_block_stores() -> Mapping[str, Callable[..., BlockStore]]:
    return {
        "s3": FsspecBlockStore,
        "gs": FsspecBlockStore,
        "http": HttpBlockStore,
        "https": HttpBlockStore,
        "fsspec": _any_scheme,
    }
