"""Agents, their context and their prompts."""
