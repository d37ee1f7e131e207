"""Calls that touch the world: models, through the call pipeline, and users' functions."""
