import uuid
import zipfile

import pytest

from crewmaster.plugins import load_block_store
from crewmaster.testing import BlockStoreContract


class TestDiskStores(BlockStoreContract):
    @pytest.fixture(params=["folder", "package", "zipped package"])
    def block_store(self, request, tmp_path, monkeypatch):
        package = f"acme_{uuid.uuid4().hex}"
        with zipfile.ZipFile(tmp_path / "site.zip", "w") as archive:
            archive.writestr(f"{package}/__init__.py", "")
            for name, content in self.FILES.items():
                archive.writestr(f"{package}/{name}", content)
            archive.extractall(tmp_path / "site")
        if request.param == "folder":
            return load_block_store(tmp_path / "site" / package)
        monkeypatch.syspath_prepend(tmp_path / ("site.zip" if "zip" in request.param else "site"))
        return load_block_store(f"package:{package}")
