"""Conversations with one agent or with several, on the ordinary turn."""
