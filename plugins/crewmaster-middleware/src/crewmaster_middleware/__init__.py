"""CrewMaster middleware that redacts, guards, and records and replays model calls."""
