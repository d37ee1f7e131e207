"""Runs a CrewMaster operation over each row of a table or each file of a folder."""
