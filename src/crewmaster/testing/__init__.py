"""For tests: a driver that needs no model."""

from crewmaster.testing.scripted import ScriptedDriver

__all__ = ["ScriptedDriver"]
