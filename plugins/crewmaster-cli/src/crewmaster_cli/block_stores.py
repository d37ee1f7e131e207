"""Block stores as the command line uses them: with their source text, and what else they can do."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from crewmaster import BlockNotFoundError, BlockStore, ConfigurationError, PromptBlock
from crewmaster.plugins import as_plugin, decode_text

SCHEME = "blocks://"


class Layers:
    """The stores of one setting. The first that has a block wins."""

    def __init__(self, setting: Any) -> None:
        settings = setting if isinstance(setting, list | tuple) else [setting]
        self.stores: list[BlockStore] = [as_plugin("block_stores", each) for each in settings]

    def uris(self) -> Sequence[str]:
        return sorted({uri for store in self.stores for uri in ability(store, "list")()})

    def versioned(self, uri: str) -> BlockStore:
        """The first store with versions of the block, or else the one that can best say why not."""
        able = [store for store in self.stores if hasattr(store, "history")]
        for store in able:
            with suppress(BlockNotFoundError):
                ability(store, "history")(uri)
                return store
        return (able or self.stores)[0]

    def hides(self, store: BlockStore, uri: str) -> bool:
        """Whether a layer before this store has the block."""
        for earlier in self.stores[: self.stores.index(store)]:
            with suppress(BlockNotFoundError):
                earlier.resolve(uri)
                return True
        return False

    def source(self, uri: str) -> str:
        """The block's text with its frontmatter, and with ``\\n`` line ends."""
        store, block = self._find(uri)
        if hasattr(store, "source"):
            return decode_text(store.source(uri), uri)
        if block.file and Path(block.file).is_file():
            return decode_text(Path(block.file).read_bytes(), block.file)
        return _rewritten(block)

    def source_or_none(self, uri: str) -> str | None:
        try:
            return self.source(uri)
        except BlockNotFoundError:
            return None

    def _find(self, uri: str) -> tuple[BlockStore, PromptBlock]:
        misses = []
        for store in self.stores:
            try:
                return store, store.resolve(uri)
            except BlockNotFoundError as miss:
                misses.append(miss.reason)
        raise BlockNotFoundError(" ".join(misses))


def as_uri(text: str) -> str:
    return text if text.startswith(SCHEME) else SCHEME + text


def ability(store: BlockStore, name: str) -> Callable[..., Any]:
    """One of a store's optional methods."""
    method: Callable[..., Any] | None = getattr(store, name, None)
    if method is None:
        advice = "Name the blocks." if name == "list" else "A SQL store can."
        raise ConfigurationError(f"{type(store).__name__} has no '{name}'. {advice}")
    return method


def _rewritten(block: PromptBlock) -> str:
    fields = block.model_dump(mode="json", include={"kind", "requires", "provides"})
    header = "".join(f"{key}: {json.dumps(value)}\n" for key, value in fields.items() if value)
    has_header = header or block.content.lstrip().startswith("---")
    return f"---\n{header}---\n{block.content}\n" if has_header else f"{block.content}\n"
