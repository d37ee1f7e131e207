"""Prompt blocks: reading, checking and rendering them."""
