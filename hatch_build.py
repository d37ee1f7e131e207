"""Writes the kernel's extras, so that one pip command installs plugins that no index has.

From a checkout an extra is a file URL under ``plugins/``. With ``CREWMASTER_RELEASE=1`` it is a
version range, as an index requires.
"""

import os
import runpy
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


class PluginExtras(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        root = Path(self.root)
        extras = runpy.run_path(str(root / "src/crewmaster/plugins/catalog.py"))["EXTRAS"]
        from_index = os.environ.get("CREWMASTER_RELEASE") == "1" or not (root / "plugins").is_dir()

        def requirement(name: str) -> str:
            if from_index:
                return f"{name}~={metadata['version']}"
            return f"{name} @ {(root / 'plugins' / name.partition('[')[0]).as_uri()}"

        metadata["optional-dependencies"] = {
            extra: [requirement(name) for name in names] for extra, names in extras.items()
        }
