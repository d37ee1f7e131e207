"""Tools that agents call, and the contract for registries of them."""
