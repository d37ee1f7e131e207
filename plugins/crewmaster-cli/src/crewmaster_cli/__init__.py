"""The ``crewmaster`` command."""
