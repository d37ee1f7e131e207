"""Domain data, and its projection into the `ctx` of templates."""
