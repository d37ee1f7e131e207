"""Context projectors that need no class to be written."""

from collections.abc import Callable, Mapping
from typing import Any

from crewmaster.plugins import hookimpl
from crewmaster_projectors.files import FilesProjector
from crewmaster_projectors.model import ModelProjector

__all__ = ["FilesProjector", "ModelProjector"]


@hookimpl
def crewmaster_projectors() -> Mapping[str, Callable[..., Any]]:
    return {"model": ModelProjector, "files": FilesProjector}
