"""Prompt blocks from a folder or a Python package."""

from collections.abc import Callable, Mapping

from crewmaster.agents.prompts.block import BlockStore
from crewmaster.plugins import hookimpl
from crewmaster_blocks_disk.folder import LocalDiskStore
from crewmaster_blocks_disk.package import PackageStore

__all__ = ["LocalDiskStore", "PackageStore"]


@hookimpl
def crewmaster_block_stores() -> Mapping[str, Callable[..., BlockStore]]:
    return {"file": LocalDiskStore, "package": PackageStore}
