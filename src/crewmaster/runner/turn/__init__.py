"""One agent answers one prompt: call the model, run its tools, validate, and ask again."""
