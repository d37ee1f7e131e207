"""The blocks of one plan: each is read once, so a run sees one snapshot of them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from crewmaster._definition import listed
from crewmaster.agents.prompts.block import SCHEME, BlockStore, PromptBlock, block_names
from crewmaster.errors import (
    BlockError,
    BlockNotFoundError,
    BlockStoreError,
    ContractViolationError,
    CrewMasterError,
)
from crewmaster.plugins.loading import as_plugin, verify


class LayeredStore:
    """Several stores as one. The first that has a block wins."""

    def __init__(self, layers: Sequence[BlockStore]) -> None:
        self.layers = tuple(layers)

    def resolve(self, uri: str) -> PromptBlock:
        misses = []
        for layer in self.layers:
            try:
                return layer.resolve(uri)
            except BlockNotFoundError as miss:  # an unreachable layer must not be passed over
                misses.append(miss.reason)
        raise BlockNotFoundError(" ".join(dict.fromkeys(misses)))

    def list(self) -> Sequence[str]:
        return sorted({uri for layer in self.layers for uri in getattr(layer, "list", tuple)()})


def as_block_store(setting: Any) -> BlockStore | None:
    """The store for an object, a path, a URL, or a list of those."""
    layers = listed(setting)
    for layer in layers:
        verify("block_stores", layer)
    stores = [as_plugin("block_stores", layer) for layer in layers]
    return LayeredStore(stores) if len(stores) > 1 else next(iter(stores), None)


class Library:
    """Remembers what a store said about each block, absence included."""

    def __init__(
        self, store: BlockStore | None, known: Mapping[str, PromptBlock | None] | None = None
    ) -> None:
        self._store = store
        self.known: dict[str, PromptBlock | None] = dict(known or {})
        self._defaults: dict[str, PromptBlock] = {}
        self._failures: dict[str, BlockError] = {}
        self._listing: Sequence[str] | None = None

    def offer(self, block: PromptBlock) -> None:
        """Add a block to fall back on if the store has none at its URI."""
        self._defaults[_key(block.id)] = block

    def resolve(self, uri: str) -> PromptBlock:
        key = _key(uri)
        if key not in self.known and key not in self._failures:
            self._read(key, uri if uri.startswith(SCHEME) else SCHEME + uri)
        if block := self.known.get(key):
            return block
        if key in self.known and key in self._defaults:
            return self._defaults[key]
        if key in self._failures:
            raise self._failures[key].with_traceback(None)
        advice = "" if self._store else " No block store is set: pass block_store, or set 'blocks'."
        raise BlockNotFoundError(f"There is no block '{uri}'.{advice}")

    def list(self) -> Sequence[str]:
        if self._listing is None:
            try:
                self._listing = list(getattr(self._store, "list", tuple)())
            except (CrewMasterError, NotImplementedError, OSError):
                self._listing = []  # listing is optional, and only serves to suggest or read ahead
        return self._listing

    @property
    def was_listed(self) -> bool:
        return self._listing is not None

    def is_current(self, store: BlockStore | None) -> bool:
        """Read each block again, and say whether all are as they were."""
        now = Library(store)
        now.read_ahead(block.id if block else key for key, block in self.known.items())
        return now.known == self.known

    def read_ahead(self, uris: Iterable[str]) -> None:
        """Take blocks into the snapshot that a template may pick while it renders."""
        for uri in uris:
            if (key := _key(uri)) not in self.known and key not in self._failures:
                self._read(key, uri)

    def _read(self, key: str, uri: str) -> None:
        if self._store is None:
            self.known[key] = None
            return
        try:
            block = self._store.resolve(uri)
        except (BlockNotFoundError, FileNotFoundError, KeyError) as error:
            self.known[key] = None
            if isinstance(error, BlockNotFoundError):
                self._failures[key] = error
        except BlockError as error:
            self._failures[key] = error
        except CrewMasterError:
            raise
        except Exception as error:
            store = type(self._store).__name__
            raise BlockStoreError(f"{store} could not read '{uri}': {error!r}") from error
        else:
            if not isinstance(block, PromptBlock):
                raise ContractViolationError(
                    f"{type(self._store).__name__}.resolve returned {type(block).__name__}. "
                    "Return PromptBlock.parse(uri, text), or raise BlockNotFoundError."
                )
            self.known[key] = block


def _key(uri: str) -> str:
    return SCHEME + block_names(uri)[0]
