"""Training examples that are derived from photos."""
