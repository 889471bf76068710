"""One module per command, and the batch runner."""
