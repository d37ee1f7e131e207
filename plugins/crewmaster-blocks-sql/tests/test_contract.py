import pytest

from crewmaster.testing import BlockStoreContract


class TestSqlBlockStore(BlockStoreContract):
    @pytest.fixture
    def block_store(self, store):
        for name, content in self.FILES.items():
            store.push(f"blocks://{name}", content)
        return store
