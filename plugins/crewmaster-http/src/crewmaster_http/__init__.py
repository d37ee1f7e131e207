"""The HTTP transport that CrewMaster's drivers share."""
