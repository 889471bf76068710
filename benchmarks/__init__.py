"""Quality and speed, measured by `python -m benchmarks`."""
