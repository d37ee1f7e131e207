"""Loading plugins by name, and the few things that most plugins need.

Any plugin object may have ``async aclose()``. It releases what the object holds, and the object
opens it again if it is used later, because objects loaded from strings are shared by the process.
"""

from typing import TYPE_CHECKING

from crewmaster._lazy import lazy_exports

if TYPE_CHECKING:
    from crewmaster._definition import Definition, Many
    from crewmaster._loops import PerLoop, in_thread
    from crewmaster._names import did_you_mean, type_name
    from crewmaster._secrets import redact, remember_secret
    from crewmaster._values import plain, readable
    from crewmaster._yaml import decode_text, read_yaml
    from crewmaster.plugins.catalog import install_command
    from crewmaster.plugins.discovery import PluginInfo, find, installed, register
    from crewmaster.plugins.hooks import hookimpl
    from crewmaster.plugins.loading import (
        as_plugin,
        load_block_store,
        load_driver,
        load_journal,
        load_projector,
        load_protocol,
        load_tool_registry,
        unregister,
    )

__all__ = [
    "Definition",
    "Many",
    "PerLoop",
    "PluginInfo",
    "as_plugin",
    "decode_text",
    "did_you_mean",
    "find",
    "hookimpl",
    "in_thread",
    "install_command",
    "installed",
    "load_block_store",
    "load_driver",
    "load_journal",
    "load_projector",
    "load_protocol",
    "load_tool_registry",
    "plain",
    "read_yaml",
    "readable",
    "redact",
    "register",
    "remember_secret",
    "type_name",
    "unregister",
]

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "_definition": "Definition Many",
            "_loops": "PerLoop in_thread",
            "_names": "did_you_mean type_name",
            "_secrets": "redact remember_secret",
            "_values": "plain readable",
            "_yaml": "decode_text read_yaml",
            "plugins.catalog": "install_command",
            "plugins.discovery": "PluginInfo find installed register",
            "plugins.hooks": "hookimpl",
            "plugins.loading": "as_plugin load_block_store load_driver load_journal "
            "load_projector load_protocol load_tool_registry unregister",
        },
    )
