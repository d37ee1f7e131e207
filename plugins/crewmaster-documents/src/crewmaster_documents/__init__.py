"""Reads, splits and reduces documents in CrewMaster pipelines."""
