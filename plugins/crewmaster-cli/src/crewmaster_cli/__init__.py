"""The ``crewmaster`` command."""

from crewmaster_cli.dispatch import main

__all__ = ["main"]
