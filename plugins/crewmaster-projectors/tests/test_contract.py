from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from crewmaster.plugins import load_projector
from crewmaster.testing import ProjectorContract


class Brand(BaseModel):
    name: str
    tones: list[str]
    budget: int


@dataclass
class BrandData:
    name: str
    tones: list[str]
    budget: int


class TestModelProjector(ProjectorContract):
    @pytest.fixture(params=[Brand, BrandData, dict])
    def projection(self, request):
        brand = request.param(name="Acme", tones=["calm"], budget=9)
        return load_projector("model", request.param, exclude=["budget"]), brand


class TestFilesProjector(ProjectorContract):
    @pytest.fixture
    def projection(self, tmp_path):
        (tmp_path / "house style.yaml").write_text("tones: [calm]")
        (tmp_path / "notes.md").write_text("Avoid {{ jargon }}.")
        projector = load_projector(
            "files", "house style.yaml", advice="notes.md", base_dir=tmp_path
        )
        return projector, None
