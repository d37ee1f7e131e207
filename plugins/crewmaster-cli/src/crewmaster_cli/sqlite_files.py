"""The file behind a SQLite setting, for commands that must not create it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_URL = re.compile(r"sqlite(?:\+\w+)?:///([^?]+)", re.IGNORECASE)


def absent_file(setting: Any) -> Path | None:
    """The SQLite file that a journal or block store names, if it is not there yet."""
    url = setting.get("use") if isinstance(setting, Mapping) else setting
    if not (isinstance(url, str) and (found := _URL.match(url))):
        return None
    file = os.path.abspath(os.path.expanduser(found[1]))
    return None if os.path.exists(file) else Path(file)
