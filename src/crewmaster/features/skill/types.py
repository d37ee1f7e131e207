"""Removed names of the legacy API."""

from crewmaster.migration.removal import removed_names as _removed_names

globals().update(_removed_names(__name__))
