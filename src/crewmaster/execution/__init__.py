"""The contracts between a run and the world: drivers, journals, observers and engines."""
