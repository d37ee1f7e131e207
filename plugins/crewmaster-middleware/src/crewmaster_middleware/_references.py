"""Imports the functions and operations that a configuration file names."""

import os
import pkgutil
import sys
from typing import Any

from crewmaster import ConfigurationError

Folder = str | os.PathLike[str] | None


def resolved(setting: Any, config_dir: Folder) -> Any:
    """Import ``module:attribute``, looking beside the file first. Anything else is returned."""
    if not isinstance(setting, str):
        return setting
    if ":" not in setting:
        raise ConfigurationError(f"'{setting}' must have the form module:attribute.")
    if (folder := os.path.abspath(config_dir or ".")) not in sys.path:
        sys.path.insert(0, folder)
    try:
        return pkgutil.resolve_name(setting)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ConfigurationError(f"'{setting}' cannot be imported. {cause}") from error
