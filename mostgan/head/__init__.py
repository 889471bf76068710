"""The linear head prior, and fitting it to landmarks."""
