"""`Agent`: one agent with no blocks and no plan to write, on the ordinary turn."""
