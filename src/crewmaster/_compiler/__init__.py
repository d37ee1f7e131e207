"""The steps from definitions to a checked plan. `operations.plans` runs them in order."""
