"""The contract for protocols, by which several agents produce one result."""
