"""One module per tab, and their shared components."""
