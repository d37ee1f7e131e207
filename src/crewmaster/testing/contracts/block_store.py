"""The suite for block stores."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

import pytest

from crewmaster.agents.prompts.block import BlockStore
from crewmaster.agents.prompts.engine import PromptEngine
from crewmaster.errors import BlockError, BlockNotFoundError


class BlockStoreContract:
    """Give it a fixture `block_store`: a store that holds exactly `self.FILES`."""

    FILES: ClassVar[Mapping[str, bytes]] = {
        "plain.j2": b"Hello.",
        "agents/critic.j2": b"---\nkind: identity\nrequires: ctx.role\nprovides: self\n---\n"
        b"You are {{ ctx.role }}.",
        "saved/on windows.j2": "\ufeff---\r\nkind: task\r\n---\r\nAño\r\n< & 日本\r\n".encode(),
        "tasks/outer.j2": b"{% include 'blocks://plain.j2' %} Bye.",
    }
    """Each block's bytes, by its name in the store."""

    def test_a_block_has_the_uri_that_was_asked_for(self, block_store: BlockStore) -> None:
        block = block_store.resolve("blocks://plain.j2")
        assert (block.id, block.content) == ("blocks://plain.j2", "Hello.")

    def test_frontmatter_is_read_and_kept_out_of_the_content(self, block_store: BlockStore) -> None:
        block = block_store.resolve("blocks://agents/critic.j2")
        assert (block.kind, block.requires, block.provides) == (
            "identity",
            ("ctx.role",),
            ("self",),
        )
        assert (block.content, block.first_line) == ("You are {{ ctx.role }}.", 6)

    def test_a_file_saved_on_windows_reads_like_a_clean_one(self, block_store: BlockStore) -> None:
        block = block_store.resolve("blocks://saved/on windows.j2")
        assert (block.kind, block.content) == ("task", "Año\n< & 日本")

    def test_the_suffix_may_be_left_out(self, block_store: BlockStore) -> None:
        assert block_store.resolve("blocks://plain").content == "Hello."

    @pytest.mark.parametrize("name", ["absent.j2", "agents", "plain.j2/below", "pl*n.j2", "pla_n"])
    def test_a_missing_block_is_reported_as_that(self, block_store: BlockStore, name: str) -> None:
        with pytest.raises(BlockNotFoundError):
            block_store.resolve(f"blocks://{name}")

    @pytest.mark.parametrize("name", ["../plain.j2", "agents/../plain.j2", "/plain.j2", ""])
    def test_a_path_that_could_lead_out_is_refused(
        self, block_store: BlockStore, name: str
    ) -> None:
        with pytest.raises(BlockError):
            block_store.resolve(f"blocks://{name}")

    def test_a_listing_if_any_is_whole_and_sorted(self, block_store: Any) -> None:
        expected = sorted(f"blocks://{name}" for name in self.FILES)
        assert list(getattr(block_store, "list", lambda: expected)()) == expected

    def test_any_thread_may_read(self, block_store: BlockStore) -> None:
        with ThreadPoolExecutor(4) as pool:
            blocks = pool.map(block_store.resolve, ["blocks://plain.j2"] * 8)
        assert {block.content for block in blocks} == {"Hello."}

    def test_its_blocks_compose(self, block_store: BlockStore) -> None:
        uris = ["blocks://agents/critic.j2", "blocks://tasks/outer.j2"]
        prompt = PromptEngine(block_store).compose(uris, {"ctx": {"role": "a critic"}})
        assert prompt == "You are a critic.\n\nHello. Bye."
