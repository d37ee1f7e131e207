"""The sandboxed renderer of prompt blocks, and the checker that reads them without data."""
